"""The RNN with fast weights, a baseline whose memory decays at a fixed rate."""

from typing import Literal

import torch
from torch import Tensor, nn

from stpnt import twins
from stpnt.layers.recurrent import readout
from stpnt.ops import examples, fast_weights
from stpnt.ops.attention import Backend
from stpnt.protocols import State, Trace

MAX_FUSED_UNITS = 256


class FastWeights(nn.Module):
    """An RNN with fast weights (Ba et al. 2016) keeps a decaying memory A of its hidden states.

    With b = W h_{t-1} + C x_t, and s = relu(b) at first:

        s ← relu(layer_norm(b + A s)), `inner_steps` times
        h_t = s        A ← λ A + η h_t h_tᵀ

    λ is `retention` and η is `write_rate`. Neither is learned.
    """

    def __init__(
        self,
        width: int,
        hidden: int | None = None,
        retention: float = 0.95,
        write_rate: float = 0.5,
        inner_steps: Literal[1, 2, 3, 4] = 1,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        units = hidden or width
        self.retention, self.write_rate, self.inner_steps = retention, write_rate, inner_steps
        self.fused = backend in ("auto", "cpu") and units <= MAX_FUSED_UNITS
        self.input = nn.Linear(width, units)
        self.weight = nn.Parameter(0.05 * torch.eye(units))
        self.norm = nn.LayerNorm(units)
        self.out = readout(hidden, width)

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        if state is None:
            state = [part.new_zeros(len(x), *part.shape) for part in (self.weight[0], self.weight)]
        drive = self.input(x).to(self.weight.dtype)  # undoes autocast
        h, fast = state
        inputs = drive, self.weight, h, fast
        scan = reference = fast_weights.fast_weights_reference
        if x.is_cpu and self.fused and self._suits_the_kernel():
            from stpnt.ops.fast_weights_cpu import fast_weights_fused  # loads Numba

            sizes = (len(self.weight),)
            if twins.is_usable(fast_weights_fused, reference, examples.fast_weights, sizes, inputs):
                scan = fast_weights_fused  # type: ignore[assignment]  # the norm is a LayerNorm
        h, fast = scan(*inputs, self.norm, self.retention, self.write_rate, self.inner_steps)
        return self.out(h), (h[:, -1], fast), {}

    def _suits_the_kernel(self) -> bool:
        """It has one inner step and a plain layer norm, and gives λ and η no gradient."""
        norm, rates = self.norm, (self.retention, self.write_rate)
        is_plain = type(norm) is nn.LayerNorm and norm.bias is not None
        has_hooks = bool(norm._forward_hooks or norm._forward_pre_hooks)
        are_fixed = not any(isinstance(rate, Tensor) for rate in rates)
        return self.inner_steps == 1 and is_plain and are_fixed and not has_hooks
