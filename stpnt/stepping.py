"""Reading one token at a time, quickly: for sampling, and for an agent that acts."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stpnt import layers
from stpnt import state as states
from stpnt.dropout import Dropout
from stpnt.layers.conv import ShortConv
from stpnt.layers.gates import LearnedDecay
from stpnt.layers.plastic import EPSILON
from stpnt.layers.recurrent import LSTMCore
from stpnt.ops.linear import Linear
from stpnt.protocols import State, Trace
from stpnt.stack import MLP, NORM_EPSILON, Block, Stack

GATES = (layers.NoGate, layers.ConstantGate, layers.ContextGate, layers.LSTMGate)
PARTS = (
    *GATES, Block, layers.PlasticAttention, LearnedDecay, LSTMCore, ShortConv, MLP, Dropout,
    Linear, nn.RMSNorm,
)  # fmt: skip
# In the kernel's order, each with its number of dimensions.
WEIGHTS = {
    "norm.weight": 1, "layer.gate.lstm.weight_ih": 2, "layer.gate.lstm.weight_hh": 2,
    "layer.gate.lstm.bias": 1, "layer.gate.projection": 2, "layer.gate.log_decay.bias": 2,
    "layer.gate.gain_bias": 1, "layer.conv.taps": 2, "layer.qkv.weight": 2,
    "layer.output_gate.weight": 2, "layer.out.weight": 2, "mlp.norm.weight": 1,
    "mlp.up.weight": 2, "mlp.down.weight": 2,
}  # fmt: skip
MOST_WORK = 2**20  # rows times width²: beyond it, torch's matrix products and threads win


def stepping(model: Any) -> Any:
    """A view of `model`, with the same weights, whose single steps run fused where they can.

    Such a step gives no trace, and overwrites the state that the step before returned. Where
    gradients or dropout are on, the model takes its ordinary path.
    """
    stack = getattr(model, "stack", None)
    if type(stack) is not Stack or not all(map(_has_kernel, stack.blocks)):
        return model
    view = copy.copy(model)
    view._modules = model._modules | {"stack": _Stepper(stack)}
    return view


def _has_kernel(block: Any) -> bool:
    if type(block) is not Block or type(layer := block.layer) is not layers.PlasticAttention:
        return False
    # The kernel would pass over a part that was replaced, pruned or hooked.
    if any(
        type(x) not in PARTS or x._forward_hooks or x._forward_pre_hooks for x in block.modules()
    ):
        return False
    if any(name not in WEIGHTS for name, _ in block.named_parameters()):
        return False
    weight, is_usual = layer.qkv.weight, layer.rule == "add" and not layer.rotate
    is_usual &= layer.features != "unit" and layer.backend in ("auto", "cpu")
    return (
        is_usual and type(layer.gate) in GATES and weight.is_cpu and weight.dtype == torch.float32
    )


class _Stepper(nn.Module):
    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.stack = stack
        self.dropouts = [x for x in stack.modules() if isinstance(x, Dropout) and x.p]
        self.state: State = None
        self.steps: list[Callable[[Any], None]] = []

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        B, T, width = x.shape
        trains = torch.is_grad_enabled() or any(dropout.training for dropout in self.dropouts)
        if state is None or T != 1 or B * width**2 > MOST_WORK or trains:
            result: tuple[Tensor, State, Trace] = self.stack(x, state)
            return result
        if state is not self.state:
            self.state = states.detach(state)
            self.steps = list(map(_bind, self.stack.blocks, self.state))
        if (B, width) != (len(self.state[0]["memory"]), *self.stack.norm.normalized_shape):  # type: ignore[misc]
            raise ValueError(f"an input of shape {list(x.shape)} does not fit this stack and state")
        rows = x.numpy()[:, 0].astype(np.float32, order="C")
        for step in self.steps:
            step(rows)
        return self.stack.norm(torch.from_numpy(rows[:, None])), self.state, {}


def _bind(block: Any, state: dict[str, Any]) -> Callable[[Any], None]:
    import numba

    from stpnt.ops.step import Weights, block_step

    def array(x: Tensor | None, *empty: int) -> Any:
        return np.zeros(empty, np.float32) if x is None else x.detach().numpy()

    own, layer, rows = dict(block.named_parameters()), block.layer, len(state["memory"])
    arrays = [array(own.get(name), *[0] * rank) for name, rank in WEIGHTS.items()]
    is_bounded = getattr(getattr(layer.gate, "log_decay", None), "bounded", True)
    weights = Weights(*arrays, is_bounded, layer.features == "elu", EPSILON, NORM_EPSILON)  # type: ignore[call-arg]
    h, c = (array(x, rows, 0) for x in state.get("gate", (None, None)))
    bound = weights, h, c, array(state.get("conv"), rows, 0, 0), array(state["memory"])
    # Called without Numba's look at the types, which for a tuple would outlast the step.
    return partial(block_step.compile((*map(numba.typeof, bound), numba.float32[:, ::1])), *bound)
