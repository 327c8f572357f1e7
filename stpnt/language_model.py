"""A language model: an embedding, a stack and a head."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stpnt import boundaries, twins
from stpnt.boundaries import checked_starts, fill_padding
from stpnt.dropout import Dropout
from stpnt.ops import examples, head_loss
from stpnt.ops.attention import at_least_float32
from stpnt.ops.linear import linear
from stpnt.protocols import State, Trace

EMBEDDING_STD = 0.02


class LanguageModel(nn.Module):
    """A language model is an embedding, a stack and a head.

    Call it as `logits, state, trace = model(tokens, state)`, where the tokens are [B,T] and the
    logits are [B,T,vocab_size]. With `tie_embeddings`, the head shares the embedding's weights.
    With `max_length`, it learns absolute positions, and refuses to read past that many tokens.
    `word_dropout` removes a word from all of a batch's input (Gal and Ghahramani 2016), and with
    `locked_dropout` a row loses the same units at every step. With `sampled_words`, `loss` in
    training mode is an estimate from a sample of the vocabulary.

    `mask` and `starts` are boolean, [B,T]. Where `mask` is false the token is padding, which
    changes no state and has no loss. Where `starts` is true a document begins: all state is as if
    empty, and positions count from 0 again.

    The losses and sampling restate `forward` and `logits`, so as not to hold every logit at once.
    They do so only while `has_plain_head` finds that they agree.
    """

    def __init__(
        self,
        stack: nn.Module,
        vocab_size: int,
        width: int,
        tie_embeddings: bool = True,
        max_length: int | None = None,
        input_dropout: float = 0,
        word_dropout: float = 0,
        output_dropout: float = 0,
        locked_dropout: bool = False,
        sampled_words: int | None = None,
    ) -> None:
        super().__init__()

        def table(rows: int) -> nn.Parameter:
            return nn.Parameter(EMBEDDING_STD * torch.randn(rows, width))

        self.stack, self.max_length, self.sampled_words = stack, max_length, sampled_words
        self.embedding = table(vocab_size)
        self.positions = table(max_length) if max_length else None
        self.untied_head = None if tie_embeddings else table(vocab_size)
        self.head_bias = nn.Parameter(torch.zeros(vocab_size))
        self.input_dropout = Dropout(input_dropout, locked_dropout)
        self.word_dropout = nn.Dropout(word_dropout)
        self.output_dropout: nn.Module = Dropout(output_dropout, locked_dropout)

    @property
    def head(self) -> Tensor:
        """The output weights [vocab_size, width], which are the embedding if the two are tied."""
        return self.embedding if self.untied_head is None else self.untied_head

    def forward(
        self, tokens: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        hidden, state, trace = boundaries.call(self.features, tokens, state, mask, starts)
        return self.logits(hidden), state, trace

    def features(
        self, tokens: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        """Return what the head reads, [B,T,width], with the state and the trace."""
        starts = checked_starts(tokens, mask, starts)
        tokens, state = fill_padding(tokens, mask), dict(state or {})
        x = F.embedding(tokens, self.embedding)
        if self.training and self.word_dropout.p:
            x = x * self.word_dropout(x.new_ones(len(self.embedding), 1))[tokens]
        if self.positions is not None:
            counts = self._counts(tokens, state.get("position"), mask, starts)
            x = x + F.embedding((counts - 1).clamp(min=0), self.positions)  # padding may come first
            state["position"] = counts[:, -1].clone()
        x = self.input_dropout(x * x.shape[-1] ** 0.5)
        hidden, state["stack"], trace = boundaries.call(
            self.stack, x, state.get("stack"), mask, starts
        )
        return self.output_dropout(hidden), state, trace

    def logits(self, hidden: Tensor) -> Tensor:
        """Apply the head to the output of `features`."""
        return linear(hidden, self.head, self.head_bias)

    def has_plain_head(self) -> bool:
        """Whether `forward` is `features` and then one linear map, as it is until it is edited."""
        if "forward" in self.__dict__ or "logits" in self.__dict__:
            return False
        return is_plain_head(type(self), self.head)

    def loss(
        self, tokens: Tensor, targets: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        """Return the mean loss in nats, the state and the trace, without holding all the logits.

        With a `mask`, the mean is over the real tokens, and the backward pass does hold the logits.
        """
        if not self.has_plain_head():
            flags = boundaries.given(mask, starts)
            losses, state, trace = self.token_losses(tokens, targets, state, **flags)
            return mean_of_real(losses, mask), state, trace
        hidden, state, trace = boundaries.call(self.features, tokens, state, mask, starts)
        targets = fill_padding(targets, mask)
        head = self._head_for(targets, self.sampled_words if self.training else None)
        if mask is None:
            return head_loss.mean_loss(hidden.flatten(0, 1), *head), state, trace
        losses = head_loss.token_losses(hidden.flatten(0, 1), *head).view(targets.shape)
        return mean_of_real(losses, mask), state, trace

    def token_losses(
        self, tokens: Tensor, targets: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        """Return the loss of each target in nats, [B,T], with the state and the trace."""
        starts = checked_starts(tokens, mask, starts)
        targets = fill_padding(targets, mask)
        if not self.has_plain_head():
            logits, state, trace = boundaries.call(self.forward, tokens, state, mask, starts)
            rows = at_least_float32(logits).flatten(0, 1)
            losses = head_loss.of_logits(rows, targets.flatten())
        else:
            hidden, state, trace = boundaries.call(self.features, tokens, state, mask, starts)
            rows = hidden.flatten(0, 1)
            losses = head_loss.token_losses(rows, self.head, self.head_bias, targets.flatten())
        return fill_padding(losses.view(targets.shape), mask), state, trace

    def _head_for(self, targets: Tensor, samples: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """The head's weights and bias and the flat targets, cut down to a sample if asked."""
        head = self.head, self.head_bias, targets.flatten()
        return head_loss.sample_words(*head, samples) if samples else head

    def _counts(
        self, tokens: Tensor, before: Tensor | None, mask: Tensor | None, starts: Tensor | None
    ) -> Tensor:
        """How many tokens of its document a row has read after each of these, [B,T]."""
        assert self.max_length is not None
        counts = (torch.ones_like(tokens) if mask is None else mask).cumsum(1)
        if before is not None:
            counts = counts + before[:, None]
        if starts is not None:
            counts = counts - ((counts - 1) * starts).cummax(1).values
        may_overflow = before is not None or tokens.shape[1] > self.max_length
        if may_overflow and (end := int(counts.max())) > self.max_length:
            raise ValueError(
                f"this model has absolute positions for {self.max_length} tokens, "
                f"and cannot read {end} without a reset"
            )
        return counts


def mean_of_real(losses: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return losses.mean()
    return fill_padding(losses, mask).sum() / mask.sum().clamp(min=1)


def is_plain_head(kind: type[LanguageModel], head: Tensor) -> bool:
    return twins.is_usable(_plain_head, _forward_and_logits, _head_example, (kind,), (head,))


def _head_example(draw: twins.Draw, scale: float, kind: type[LanguageModel]) -> tuple[Any, ...]:
    hidden, weight, bias, _ = examples.head(draw, scale)
    return kind, hidden[None], weight, bias


def _plain_head(kind: type[LanguageModel], hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.stack([F.linear(hidden, weight, bias)] * 2)  # in training, and in evaluation


def _forward_and_logits(
    kind: type[LanguageModel], hidden: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """On a model that has a head and nothing else, so an edit that needs more is noticed too."""
    model = kind.__new__(kind)
    nn.Module.__init__(model)
    parts = {"embedding": weight, "untied_head": None, "head_bias": bias}
    vars(model).update(parts, features=lambda *_, **__: (hidden, None, {}))
    tokens = hidden.new_zeros(hidden.shape[:2], dtype=torch.long)
    return torch.stack([model.train(mode).forward(tokens)[0] for mode in (True, False)])


class OneHotModel(LanguageModel):
    """A language model with no embedding and no head.

    Its stack reads one-hot tokens, and the stack's output is the logits.
    """

    def __init__(self, stack: nn.Module, vocab_size: int) -> None:
        nn.Module.__init__(self)
        self.stack, self.max_length, self.untied_head, self.sampled_words = stack, None, None, None
        self.register_buffer("embedding", torch.eye(vocab_size), persistent=False)
        self.register_buffer("head_bias", torch.zeros(vocab_size), persistent=False)

    def features(
        self, tokens: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        starts = checked_starts(tokens, mask, starts)
        x = F.embedding(fill_padding(tokens, mask), self.embedding)
        return boundaries.call(self.stack, x, state, mask, starts)

    def logits(self, hidden: Tensor) -> Tensor:
        return hidden

    def has_plain_head(self) -> bool:
        return False
