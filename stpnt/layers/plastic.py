"""The attention layer of the Linear Transformer and of every STPNt. Only the gate differs."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from stpnt.layers.conv import ShortConv
from stpnt.ops.attention import Backend, at_least_float32, plastic_attention
from stpnt.protocols import Gate, State, Trace

Norm = Literal["normaliser", "rms"]

EPSILON = 1e-6


def head_size(width: int, heads: int) -> int:
    if width % heads:
        raise ValueError(f"the width, {width}, is not a multiple of the number of heads, {heads}")
    return width // heads


class PlasticAttention(nn.Module):
    """For each head, with φ = elu + 1 and (λ_t, γ_t) from the gate:

        S_t = λ_t S_{t-1} + γ_t φ(k_t) v_tᵀ        z_t = λ_t z_{t-1} + γ_t φ(k_t)
        y_t = φ(q_t)ᵀ S_t / (φ(q_t)ᵀ z_t + ε)      or, with norm="rms", rms_norm(φ(q_t)ᵀ S_t)

    The trace holds `decay` λ [B,T,H] (or [B,T,H,K] by channel), `gain` γ [B,T,H], and
    `write`, shaped as λ is: γ φ(k) summed over what shares a λ, the weight that the token gets.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        gate: Gate,
        norm: Norm = "rms",
        conv: int = 4,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        if norm not in ("normaliser", "rms"):
            raise ValueError(f"norm must be 'normaliser' or 'rms', not {norm!r}")
        self.heads, self.head_size = heads, head_size(width, heads)
        self.gate, self.norm, self.backend = gate, norm, backend
        self.conv = ShortConv(width, conv) if conv else None
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        state = dict(state or {})
        log_decay, gain, gate_state = self.gate(x, state.get("gate"))
        log_decay, gain = self._by_head(x, log_decay, gain)  # [B,T,H,1 or K], [B,T,H,1]
        if gate_state is not None:
            state["gate"] = gate_state
        if self.conv is not None:
            x, state["conv"] = self.conv(x, state.get("conv"))

        qkv = at_least_float32(self.qkv(x))  # in bf16, elu(-7) + 1 is exactly 0
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).unbind(2)  # each [B,T,H,K]
        q, k = F.elu(q) + 1, (F.elu(k) + 1) * gain
        if self.norm == "normaliser":
            v = F.pad(v, (0, 1), value=1.0)  # z is the last column of S
        y, state["memory"] = plastic_attention(
            q, k, v, log_decay, state.get("memory"), self.backend
        )
        if self.norm == "normaliser":
            y = y[..., :-1] / (y[..., -1:] + EPSILON)
        else:
            y = F.rms_norm(y, (self.head_size,), eps=EPSILON)

        trace = {"decay": log_decay.exp().squeeze(-1), "gain": gain.squeeze(-1)}
        trace["write"] = k.detach() if log_decay.shape[-1] > 1 else k.detach().sum(-1)
        return self.out(y.flatten(2)), state, trace

    def _by_head(self, x: Tensor, log_decay: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        """A gate may leave out a last dimension of 1. Anything else would broadcast in silence."""
        B, T, H, K = *x.shape[:2], self.heads, self.head_size
        decays, gains = (y[..., None] if y.ndim == 3 else y for y in (log_decay, gain))
        if gains.shape != (B, T, H, 1) or decays.shape not in (gains.shape, (B, T, H, K)):
            raise ValueError(
                f"a gate must give log_decay {[B, T, H]} or {[B, T, H, K]} and gain {[B, T, H]}, "
                f"not {list(log_decay.shape)} and {list(gain.shape)}"
            )
        return at_least_float32(decays), at_least_float32(gains)
