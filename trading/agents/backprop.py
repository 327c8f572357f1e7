"""The gradient of `DQNAgent.loss` for a plain MLP, by hand: autograd is much of a small step."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trading.agents.network import ACTIVATIONS

# From the gradient after an activation, its input and its output.
DERIVATIVES: dict[str, Any] = {
    "relu": lambda dy, x, y: torch.ops.aten.threshold_backward.default(dy, x, 0),
    "gelu": lambda dy, x, y: torch.ops.aten.gelu_backward.default(dy, x),
    "tanh": lambda dy, x, y: torch.ops.aten.tanh_backward.default(dy, y),
}


class Backprop:
    """`parameters` are each layer's weight and bias, and `gradient` is flat, in that order."""

    def __init__(self, parameters: Sequence[Tensor], gradient: Tensor, activation: str) -> None:
        parts = gradient.split([parameter.numel() for parameter in parameters])
        pairs = [(x.detach(), dx.view_as(x)) for x, dx in zip(parameters, parts, strict=True)]
        self.layers = list(zip(pairs[::2], pairs[1::2], strict=True))
        self.activation, self.derivative = ACTIVATIONS[activation], DERIVATIVES[activation]

    def fill_gradient(self, x: Tensor, taken: Tensor, wanted: Tensor, delta: float) -> None:
        """Of the mean Huber loss. x is [B,inputs], `wanted` [B,1], `taken` [B,heads] places."""
        inputs, drives = [], [x]
        for depth, ((weight, _), (bias, _)) in enumerate(self.layers):
            inputs.append(self.activation(drives[-1]) if depth else x)
            drives.append(F.linear(inputs[-1], weight, bias))
        values = drives[-1].gather(1, taken)
        errors = (values.sum(1, True) if taken.shape[1] > 1 else values) - wanted
        errors = errors.clamp_(-delta, delta).div_(len(x)).expand_as(taken)
        dy = drives[-1].zero_().scatter_(1, taken, errors)
        for depth, ((weight, dweight), (_, dbias)) in reversed(list(enumerate(self.layers))):
            torch.mm(dy.T, inputs[depth], out=dweight)
            torch.sum(dy, 0, out=dbias)
            if depth:
                dy = self.derivative(dy @ weight, drives[depth], inputs[depth])
