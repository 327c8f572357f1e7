"""Language models that can copy: with a plastic cache of their own, or a neural cache added."""

from typing import Any

import torch
from torch import Tensor, nn

from stpnt import boundaries
from stpnt.boundaries import fill_padding
from stpnt.cache import NeuralCache, PlasticCache
from stpnt.cache_lookup import Lookup
from stpnt.language_model import LanguageModel, is_plain_head, mean_of_real
from stpnt.ops import head_loss
from stpnt.ops.attention import at_least_float32
from stpnt.protocols import State, Trace


class CachedModel(LanguageModel):
    """A `LanguageModel` with a `PlasticCache`, so that it can copy recent tokens.

    Its logits are the log-probabilities of the mixture. The cache reads the stack's output before
    `output_dropout`, which therefore weakens only the head. Its state is `state["cache"]`, and the
    names of its trace begin with `cache.`. The other arguments are those of `LanguageModel`.
    """

    def __init__(self, *arguments: Any, cache: PlasticCache, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cache = cache
        self.head_dropout, self.output_dropout = self.output_dropout, nn.Identity()

    def forward(
        self, tokens: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        hidden, lookup, state, trace = self._read(tokens, state, mask, starts)
        logits, copying = lookup.mix_logits(self.logits(hidden))
        return logits, state, trace | _named("cache", copying)

    def has_plain_head(self) -> bool:
        return False

    def loss(
        self, tokens: Tensor, targets: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        samples = self.sampled_words if self.training else None
        losses, state, trace = self._losses(tokens, targets, state, mask, starts, samples)
        return mean_of_real(losses, mask), state, trace

    def token_losses(
        self, tokens: Tensor, targets: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        return self._losses(tokens, targets, state, mask, starts, None)

    def _losses(
        self, tokens: Tensor, targets: Tensor, state: State,
        mask: Tensor | None, starts: Tensor | None, samples: int | None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        hidden, lookup, state, trace = self._read(tokens, state, mask, starts)
        targets = fill_padding(targets, mask)
        if self._has_linear_logits():
            alone = head_loss.token_losses(hidden.flatten(0, 1), *self._head_for(targets, samples))
        else:
            logits = at_least_float32(self.logits(hidden))
            alone = head_loss.of_logits(logits.flatten(0, 1), targets.flatten())
        losses, copying = lookup.mix_losses(alone.view(targets.shape), targets)
        return fill_padding(losses, mask), state, trace | _named("cache", copying)

    def _has_linear_logits(self) -> bool:
        """Whether `logits` is one linear map, which the loss restates a block at a time."""
        is_inherited = type(self).logits is LanguageModel.logits and "logits" not in self.__dict__
        return is_inherited and is_plain_head(LanguageModel, self.head)

    def _read(
        self, tokens: Tensor, state: State, mask: Tensor | None, starts: Tensor | None
    ) -> tuple[Tensor, Lookup, State, Trace]:
        """What the head reads and what the cache finds, with the state and the trace."""
        hidden, state, trace = boundaries.call(self.features, tokens, state, mask, starts)
        lookup, state["cache"], gates = self.cache(hidden, tokens, state.get("cache"), mask, starts)
        return self.head_dropout(hidden), lookup, state, trace | _named("cache", gates)


class WithNeuralCache(nn.Module):
    """Score text with any `LanguageModel` and a `NeuralCache` of `size` tokens on its stack.

    The cache's two settings are fitted with `stpnt.fit_cache`.
    """

    def __init__(self, model: LanguageModel, size: int) -> None:
        super().__init__()
        self.model, self.cache = model, NeuralCache(size).to(model.head.device)
        self.train(model.training)

    @property
    def head(self) -> Tensor:
        """The model's output weights."""
        return self.model.head

    def token_losses(
        self, tokens: Tensor, targets: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        """Return the loss of each target in nats, [B,T], with the state and the trace."""
        own, slots = state or (None, None)
        hidden: list[Tensor] = []  # a hook finds it in the same pass, whatever the model's head is
        with self.model.stack.register_forward_hook(lambda _, __, out: hidden.append(out[0])):
            flags = boundaries.given(mask, starts)
            alone, own, trace = self.model.token_losses(tokens, targets, own, **flags)
        lookup, slots, _ = self.cache(torch.cat(hidden, 1), tokens, slots, mask, starts)
        losses, copying = lookup.mix_losses(alone, fill_padding(targets, mask))
        return fill_padding(losses, mask), (own, slots), trace | _named("neural_cache", copying)


def _named(part: str, trace: Trace) -> Trace:
    return {f"{part}.{name}": value for name, value in trace.items()}
