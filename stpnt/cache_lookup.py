"""Reading a cache: scoring its slots, and mixing what it would copy into a model's prediction."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from einops import einsum
from torch import Tensor

from stpnt.layers.lookback import Lookback
from stpnt.ops.attention import at_least_float32
from stpnt.ops.head_loss import IMPOSSIBLE
from stpnt.protocols import Trace

QUERY_BLOCK = 256


class CacheSettings(Protocol):
    """This much of a `Cache`."""

    SHARPENINGS: tuple[float, ...]
    size: int
    sharpening: Tensor
    lift: Tensor
    training: bool
    is_fitting: bool

    def evidence(self, log_totals: Tensor) -> Tensor: ...


class Slots(NamedTuple):
    """The `size` slots of the state and then the T new ones, oldest first: [B,size+T,...]."""

    keys: Tensor
    tokens: Tensor
    is_filled: Tensor
    log_weights: Tensor
    """For each head: log γ, less the sum of log λ since this call began."""
    documents: Tensor


class Queries(NamedTuple):
    """How each head asks at each token: [B,T,H,...]."""

    vectors: Tensor
    sharpness: Tensor
    faded: Tensor
    """The sum of log λ since this call began."""
    log_odds: Tensor
    """Of this head against the sentinel, before it has seen what it finds."""


class _Block(NamedTuple):
    """Some tokens, and the slots that any of them can see."""

    times: slice
    tokens: Tensor  # [B,slots]
    scores: Tensor  # [B,t,H,slots]
    head_shares: Tensor  # [B,t,H], which sum to 1
    log_odds: Tensor  # [B,t], of copying

    def weights(self, sharpening: Tensor | float) -> Tensor:
        """The share of each slot in what is copied, [B,t,slots]."""
        return ((self.scores * sharpening).softmax(-1) * self.head_shares[..., None]).sum(2)


@dataclass(frozen=True)
class Lookup:
    """What a cache would copy at each token of one call. Padding is packed at the end of a row."""

    cache: CacheSettings
    queries: Queries
    slots: Slots
    back: Lookback

    def mix_losses(self, losses: Tensor, targets: Tensor) -> tuple[Tensor, Trace]:
        """The losses [B,T] with the cache, from those of the model alone.

        In evaluation mode the trace holds `share`, the probability of copying, and `distance`, how
        many tokens ago the likeliest slot was written. While the cache `is_fitting`, it also holds
        all that the loss depends on, for each of its `SHARPENINGS`.
        """
        cache, targets = self.cache, self.back.pack(targets)
        pieces = []
        for block in self._blocks():
            is_target = block.tokens[:, None] == targets[:, block.times, None]
            weights = block.weights(1 if cache.training else cache.sharpening)
            piece = {"copied": (weights * is_target).sum(-1), "log_odds": block.log_odds}
            if cache.is_fitting:
                tried = [(block.weights(x) * is_target).sum(-1) for x in cache.SHARPENINGS]
                piece["trials"] = torch.stack(tried, -1)
            pieces.append(piece | self._trace(block, weights))
        trace = self._joined(pieces)
        copied, log_odds = trace.pop("copied"), trace.pop("log_odds")
        if cache.is_fitting:
            trace |= {"log_odds": log_odds, "model_loss": losses}
        return -mixed(-losses, copied, self._lifted(log_odds)), trace

    def mix_logits(self, logits: Tensor) -> tuple[Tensor, Trace]:
        """Log-probabilities [B,T,vocab_size] with the cache, from the logits of the model alone."""
        logits, pieces = self.back.pack(logits), []
        for block in self._blocks():
            weights = block.weights(1 if self.cache.training else self.cache.sharpening)
            copied = weights.new_zeros(*weights.shape[:2], logits.shape[-1])
            copied = copied.scatter_add(2, block.tokens[:, None].expand_as(weights), weights)
            log_chances = at_least_float32(logits[:, block.times]).log_softmax(-1)
            together = mixed(log_chances, copied, self._lifted(block.log_odds)[..., None])
            pieces.append({"logits": together} | self._trace(block, weights))
        trace = self._joined(pieces)
        return trace.pop("logits"), trace

    def _blocks(self) -> Iterator[_Block]:
        """A few queries at a time, so that time and memory grow linearly with the length."""
        size, length = self.cache.size, self.queries.vectors.shape[1]
        for start in range(0, length, QUERY_BLOCK):
            end = min(start + QUERY_BLOCK, length)
            times, seen = slice(start, end), slice(start + 1, end + size)
            queries = Queries(*(x[:, times] for x in self.queries))
            slots = Slots(*(x[:, seen] for x in self.slots))

            written_at = torch.arange(start + 1 - size, end, device=slots.keys.device)
            age = written_at[size - 1 :, None] - written_at
            same_document = slots.documents[:, size - 1 :, None] == slots.documents[:, None]
            visible = (age >= 0) & (age < size) & same_document & slots.is_filled[:, None]

            cosines = einsum(queries.vectors, slots.keys, "b t h k, b s k -> b t h s")
            scores = queries.sharpness[..., None] * (at_least_float32(cosines) - 1)
            scores = scores + (slots.log_weights.mT[:, None] + queries.faded[..., None])
            scores = scores.masked_fill(~visible[:, :, None], IMPOSSIBLE)

            is_empty = ~visible.any(-1)
            log_totals = scores.logsumexp(-1).masked_fill(is_empty[..., None], 0)
            by_head = queries.log_odds + self.cache.evidence(log_totals)
            log_odds = by_head.logsumexp(-1).masked_fill(is_empty, IMPOSSIBLE)
            yield _Block(times, slots.tokens, scores, by_head.softmax(-1), log_odds)

    def _lifted(self, log_odds: Tensor) -> Tensor:
        return log_odds if self.cache.training else log_odds + self.cache.lift

    def _trace(self, block: _Block, weights: Tensor) -> Trace:
        if self.cache.training:
            return {}
        share = self._lifted(block.log_odds).sigmoid()
        own_slots = torch.arange(self.cache.size - 1, weights.shape[-1], device=weights.device)
        return {"share": share, "distance": (own_slots - weights.argmax(-1)) * (share > 0)}

    def _joined(self, pieces: list[Trace]) -> Trace:
        return {
            name: self.back.unpack(torch.cat([piece[name] for piece in pieces], 1))
            for name in pieces[0]
        }


def mixed(log_chances: Tensor, copied: Tensor, log_odds: Tensor) -> Tensor:
    """log((1 - σ) exp(log_chances) + σ copied), where σ = sigmoid(log_odds)."""
    least = torch.finfo(copied.dtype).tiny
    log_copied = copied.clamp(min=least).log().masked_fill(copied < least, IMPOSSIBLE)
    return F.logsigmoid(-log_odds) + torch.logaddexp(log_chances, log_odds + log_copied)
