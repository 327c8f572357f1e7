"""Caches: they remember recent tokens one by one, so that a language model can copy them."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from stpnt import boundaries
from stpnt.cache_lookup import Lookup, Queries, Slots
from stpnt.layers.gates import LearnedDecay
from stpnt.layers.lookback import Lookback
from stpnt.ops.attention import at_least_float32
from stpnt.ops.linear import Linear
from stpnt.protocols import Gate, State, Trace
from stpnt.state import state_bytes

FIRST_SHARPNESS, FIRST_MIX = 16.0, 0.2  # about what a neural cache is fitted to on WikiText-2
GATE_WINDOW = 16  # a gate's windows start around this many tokens, and are stretched to the cache
LEAST_LOG_DECAY = -30.0  # all is forgotten by then, and sums of log λ stay precise


class Cache(nn.Module):
    """What both caches share: the last `size` tokens, each under the hidden state before it.

    `lookup, state, trace = cache(hidden, tokens, state)` stores the tokens [B,T], and the `Lookup`
    mixes what the cache would copy into a model's predictions. A document's first token has no
    hidden state before it, and is not stored.

    `sharpening` multiplies every score, and `lift` is added to the log odds of copying. They are
    not learned but fitted on held-out text, and apply in evaluation mode only.
    """

    SHARPENINGS: tuple[float, ...]
    """Those that are tried in fitting."""
    sharpening: Tensor
    lift: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        if size < 1:
            raise ValueError(f"a cache must hold at least 1 token, not {size}")
        self.size, self.is_fitting = size, False
        self.register_buffer("sharpening", torch.ones(()))
        self.register_buffer("lift", torch.zeros(()))

    def gates(
        self, hidden: Tensor, state: State, mask: Tensor | None, starts: Tensor | None
    ) -> tuple[Tensor, Tensor, Trace]:
        """log λ and log γ [B,T,H], and the trace. It may update `state`."""
        raise NotImplementedError

    def keys(self, previous: Tensor, current: Tensor) -> Tensor:
        """Unit vectors [B,T,width], from the unit hidden states before and after each token."""
        raise NotImplementedError

    def queries(self, current: Tensor, faded: Tensor) -> Queries:
        raise NotImplementedError

    def evidence(self, log_totals: Tensor) -> Tensor:
        """What each head's log Σ exp(score), [B,T,H], adds to its log odds."""
        raise NotImplementedError

    def forward(
        self, hidden: Tensor, tokens: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Lookup, State, Trace]:  # fmt: skip
        starts = boundaries.checked_starts(tokens, mask, starts)
        hidden, state = at_least_float32(boundaries.fill_padding(hidden, mask)), dict(state or {})
        log_decay, log_gain, trace = self.gates(hidden, state, mask, starts)
        if "slots" not in state:
            state |= self._empty(hidden, heads=log_decay.shape[-1])

        back, one_back = (Lookback(tokens, kept, mask, starts) for kept in (self.size, 1))
        current = back.pack(F.normalize(hidden, dim=-1))
        recent = torch.cat([state["previous"], current], 1)  # [B,1+T,width]
        goes_on = one_back.documents[:, 1:] == one_back.documents[:, :-1]
        faded = back.pack(boundaries.fill_padding(log_decay, mask)).cumsum(1)
        new = {
            "keys": self.keys(recent[:, :-1], current).to(current.dtype),
            "tokens": back.pack(boundaries.fill_padding(tokens, mask)).long(),
            "is_filled": goes_on & (recent[:, :-1] != 0).any(-1),
            "log_weights": back.pack(log_gain) - faded,
        }
        held = {name: torch.cat([state["slots"][name], x], 1) for name, x in new.items()}
        slots = Slots(**held, documents=back.documents)

        held["log_weights"] = slots.log_weights + faded[:, -1:]
        state["slots"] = {name: back.last(x) for name, x in held.items()}
        state["previous"] = one_back.last(recent)
        return Lookup(self, self.queries(current, faded), slots, back), state, trace

    @torch.no_grad()
    def state_bytes(self, width: int) -> int:
        """The size of what one row remembers, where the hidden states are `width` wide."""
        hidden = self.lift.new_zeros(1, 1, width)
        return state_bytes(self(hidden, hidden[..., 0].long())[1])

    def _empty(self, hidden: Tensor, heads: int) -> dict[str, State]:
        B, _, width = hidden.shape
        slots = {
            "keys": hidden.new_zeros(B, self.size, width),
            "tokens": hidden.new_zeros(B, self.size, dtype=torch.long),
            "is_filled": hidden.new_zeros(B, self.size, dtype=torch.bool),
            "log_weights": hidden.new_zeros(B, self.size, heads),
        }
        return {"previous": hidden.new_zeros(B, 1, width), "slots": slots}


class NeuralCache(Cache):
    """The neural cache of Grave et al. (2017), on unit vectors. It has nothing to train.

    A slot's score is θ times the cosine of its hidden state and the current one, and the softmax
    of the scores is mixed into the prediction in a fixed share.
    """

    SHARPENINGS = tuple(2 ** (n / 3) for n in range(-12, 10))

    def gates(
        self, hidden: Tensor, state: State, mask: Tensor | None, starts: Tensor | None
    ) -> tuple[Tensor, Tensor, Trace]:
        zeros = torch.zeros_like(hidden[..., :1])
        return zeros, zeros, {}

    def keys(self, previous: Tensor, current: Tensor) -> Tensor:
        return previous

    def queries(self, current: Tensor, faded: Tensor) -> Queries:
        zeros = torch.zeros_like(faded)
        return Queries(current[:, :, None], zeros + FIRST_SHARPNESS, faded, zeros)

    def evidence(self, log_totals: Tensor) -> Tensor:
        return torch.zeros_like(log_totals)


class PlasticCache(Cache):
    """A learned copy head, whose gate decides how strongly a token is written and how it fades.

    With (λ, γ) from `gate`, each of the `heads` gives the token in slot i, at time t, the score

        θ_t (q_t · k_i - 1) + log γ_i + log λ_{i+1} + ... + log λ_t

    The unit query q_t and the sharpness θ_t come from the current hidden state. The unit key k_i
    comes from the hidden states before and after token i, and all heads share it. One softmax over
    the heads and a sentinel (Merity et al. 2016) divides the prediction between them and the model.
    Every projection starts at zero and is added to its input, so training starts from a neural
    cache. The gate must give one λ for each head. Its first windows are stretched to suit `size`.

    The trace holds `decay` λ and `gain` γ, both [B,T,H].
    """

    SHARPENINGS = tuple(2 ** (n / 6) for n in range(-5, 4))

    def __init__(self, width: int, size: int, heads: int, gate: Gate) -> None:
        super().__init__(size)
        self.heads, self.gate = heads, gate
        self.query = Linear(width, heads * width, bias=False)
        self.key = Linear(2 * width, width, bias=False)
        nn.init.zeros_(self.query.weight)
        nn.init.zeros_(self.key.weight)
        self.controls = nn.Parameter(torch.zeros(2 * heads, width))  # of θ, then of the log odds
        octaves = 0.5 - (torch.arange(heads) + 0.5) / heads  # the head that fades first is sharpest
        self.log_sharpness = nn.Parameter(math.log(FIRST_SHARPNESS) + math.log(2) * octaves)
        first_odds = FIRST_MIX / (1 - FIRST_MIX) / heads
        self.log_odds = nn.Parameter(torch.full((heads,), math.log(first_odds)))
        self.trust = nn.Parameter(torch.zeros(heads))  # 0 is Grave's fixed mix, 1 Merity's softmax
        for part in self.modules():
            if isinstance(part, LearnedDecay):
                part.stretch(max(1, size / GATE_WINDOW))

    def gates(
        self, hidden: Tensor, state: State, mask: Tensor | None, starts: Tensor | None
    ) -> tuple[Tensor, Tensor, Trace]:
        x = F.rms_norm(hidden, hidden.shape[-1:], eps=1e-6)
        log_decay, gain, after = boundaries.call_gate(self.gate, x, state.get("gate"), mask, starts)
        if after is not None:
            state["gate"] = after
        log_decay, gain = (at_least_float32(y).flatten(2) for y in (log_decay, gain))
        if not log_decay.shape[-1] == gain.shape[-1] == self.heads:
            raise ValueError(f"a cache's gate must give one λ and one γ for its {self.heads} heads")
        log_gain = gain.clamp(min=math.exp(LEAST_LOG_DECAY)).log()
        trace = {"decay": log_decay.exp(), "gain": gain}
        return log_decay.clamp(min=LEAST_LOG_DECAY), log_gain, trace

    def keys(self, previous: Tensor, current: Tensor) -> Tensor:
        return F.normalize(previous + self.key(torch.cat([previous, current], -1)), dim=-1)

    def queries(self, current: Tensor, faded: Tensor) -> Queries:
        changes = rearrange(self.query(current), "b t (h k) -> b t h k", h=self.heads)
        sharper, likelier = at_least_float32(F.linear(current, self.controls)).chunk(2, -1)
        vectors = F.normalize(current[:, :, None] + changes, dim=-1)
        sharpness = (self.log_sharpness + sharper).exp()
        return Queries(vectors, sharpness, faded, self.log_odds + likelier)

    def evidence(self, log_totals: Tensor) -> Tensor:
        return self.trust * log_totals
