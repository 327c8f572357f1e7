"""The gates: how much of the past stays (λ) and how strongly a token is written (γ).

`stpnt.ops.step` restates them for single tokens, and is used only while it agrees.
"""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from stpnt import boundaries
from stpnt.layers.recurrent import LSTMCore
from stpnt.ops.attention import Backend, at_least_float32
from stpnt.protocols import State

Decay = Literal["head", "channel"]
Plasticity = Literal["bounded", "free"]

SHORTEST_WINDOW, LONGEST_WINDOW = 2, 64
UNIT_GAIN = math.log(math.e - 1)  # softplus gives 1 here


class NoGate(nn.Module):
    """This gate sets λ = γ = 1, which makes the layer the Linear Transformer."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        zeros = at_least_float32(x.new_zeros(*x.shape[:2], self.heads))
        return zeros, zeros + 1, None


class LearnedDecay(nn.Module):
    """log λ from a learned bias and an offset: logsigmoid(bias + offset), or the bare sum if free.

    The windows 1 / (1 - λ) start evenly spread, on a log scale, over the heads and their channels.
    """

    def __init__(self, width: int, heads: int, decay: Decay, plasticity: Plasticity) -> None:
        super().__init__()
        channels = width // heads if decay == "channel" else 1
        spread = (torch.arange(heads * channels).view(heads, channels) + 0.5) / (heads * channels)
        start = 1 - 1 / (SHORTEST_WINDOW * (LONGEST_WINDOW / SHORTEST_WINDOW) ** spread)
        self.bounded = plasticity == "bounded"
        self.bias = nn.Parameter(start.logit() if self.bounded else start.log())

    @torch.no_grad()
    def stretch(self, factor: float) -> None:
        """Make the windows about `factor` times as long."""
        self.bias.copy_(self.bias + math.log(factor) if self.bounded else self.bias / factor)

    def forward(self, offset: Tensor | float = 0.0) -> Tensor:
        return F.logsigmoid(self.bias + offset) if self.bounded else self.bias + offset


class ConstantGate(nn.Module):
    """This gate learns a constant λ. Its γ is 1, since a constant cancels in either norm."""

    def __init__(
        self, width: int, heads: int, decay: Decay = "head", plasticity: Plasticity = "bounded"
    ) -> None:
        super().__init__()
        self.log_decay = LearnedDecay(width, heads, decay, plasticity)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        log_decay = self.log_decay().expand(*x.shape[:2], -1, -1)
        return log_decay, log_decay.new_ones(log_decay.shape[:3]), None


class ContextGate(nn.Module):
    """This gate computes λ = σ(W x + b) and γ = softplus(U x + c) from the current token alone."""

    def __init__(
        self, width: int, heads: int, decay: Decay = "head", plasticity: Plasticity = "bounded"
    ) -> None:
        super().__init__()
        self.log_decay = LearnedDecay(width, heads, decay, plasticity)
        self.gain_bias = nn.Parameter(torch.full((heads,), UNIT_GAIN))
        self.projection = self._projection(width)

    def _projection(self, features: int) -> nn.Parameter:
        """Zero, so that it starts as the constant gate, with its spread of windows."""
        heads, channels = self.log_decay.bias.shape
        return nn.Parameter(torch.zeros(heads * (channels + 1), features))

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        offsets = at_least_float32(F.linear(x, self.projection))
        offsets = rearrange(offsets, "b t (h n) -> b t h n", h=len(self.gain_bias))  # γ, then λ
        gain = F.softplus(offsets[..., 0] + self.gain_bias)
        return self.log_decay(offsets[..., 1:]), gain, None


class LSTMGate(ContextGate):
    """This gate applies `ContextGate`'s projections to the output of a small LSTM."""

    def __init__(
        self,
        width: int,
        heads: int,
        decay: Decay = "head",
        plasticity: Plasticity = "bounded",
        cell_size: int = 16,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(width, heads, decay, plasticity)
        self.lstm = LSTMCore(width, cell_size, backend=backend)
        self.projection = self._projection(cell_size)

    def forward(
        self, x: Tensor, state: State,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, State]:  # fmt: skip
        summary, state = boundaries.call(self.lstm, x, state, mask, starts)
        log_decay, gain, _ = super().forward(summary, None)
        return log_decay, gain, state


class RetentionGate(NoGate):
    """In RetNet's gate (Sun et al. 2023), head h has the fixed λ = 1 - 2^(-5-h), and γ = 1."""

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        zeros, ones, _ = super().forward(x, state)
        heads = torch.arange(self.heads, device=x.device, dtype=zeros.dtype)
        return zeros + torch.log1p(-(2 ** (-5 - heads))), ones, None


class GLAGate(nn.Module):
    """In GLA's gate (Yang et al. 2024), λ = σ(W₂ W₁ x + b)^(1/16) by key channel, and γ = 1."""

    def __init__(self, width: int, heads: int, rank: int = 16) -> None:
        super().__init__()
        self.heads = heads
        self.down, self.up = nn.Linear(width, rank, bias=False), nn.Linear(rank, width)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        logits = at_least_float32(self.up(self.down(x)))
        logits = rearrange(logits, "b t (h k) -> b t h k", h=self.heads)
        return F.logsigmoid(logits) / 16, logits.new_ones(logits.shape[:3]), None
