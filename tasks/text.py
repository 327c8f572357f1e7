"""Next-token prediction on a stream of text."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stpnt import Batch, LanguageModel, State, Trace
from stpnt.protocols import Scores, Split
from stpnt.tracing import ponder_steps
from tasks.positions import PositionCounter, PositionTotals, position_scores
from tasks.tokenizer import Tokenizer

type Tokens = NDArray[np.integer]

COUNTING_BLOCK = 2**20
MOST_COUNTED = 2**27
MOST_ON_DEVICE = 2**28  # tokens: 1 GiB
TRACING_BLOCK = 4096
LONGEST_ROW = 2**14  # cuDNN's LSTM refuses 2**16 steps


@dataclass(frozen=True)
class Reading:
    """How a stream is fed to a model: `batch_size` windows of `length` tokens at a time."""

    length: int
    batch_size: int
    carry_state: bool
    reset_at: int | None = None
    """The end-of-text token, if each document is to be read from an empty state."""
    stride: int | None = None
    """Without carried state: how far each window starts after the last, if less than `length`."""

    def __post_init__(self) -> None:
        if self.stride and (self.carry_state or self.stride > self.length):
            raise ValueError("a stride needs carry_state=False, and cannot exceed the length")

    @property
    def overlap(self) -> int:
        """The tokens that a window reads again as context, and does not score."""
        return self.length - (self.stride or self.length)

    @property
    def repeats_positions(self) -> bool:
        """Whether each position in the context is scored all through the text, and not once."""
        return not self.overlap and (not self.carry_state or self.reset_at is not None)

    def starts(self, inputs: Tensor) -> dict[str, Tensor]:
        """A model's keyword arguments. The end-of-text token is the next document's first input."""
        return {} if self.reset_at is None else {"starts": inputs == self.reset_at}

    @property
    def tokens_per_call(self) -> int:
        size = self.length * self.batch_size
        return min(size, LONGEST_ROW) if self.carry_state else size


@dataclass
class Totals:
    """Sums over the tokens that were scored."""

    loss: float = 0.0
    tokens: int = 0
    ponder_steps: float = 0.0
    by_position: PositionTotals = field(default_factory=PositionTotals)


class TextTask:
    def __init__(
        self,
        splits: Mapping[str, Tokens],
        tokenizer: Tokenizer,
        training: Reading,
        evaluation: Reading,
        seed: int,
    ) -> None:
        self.splits, self.tokenizer, self.seed = splits, tokenizer, seed
        self.training, self.evaluation = training, evaluation
        # Arrays, or tensors after `keep_on`.
        self.stream: Any = splits.get("train")
        self.put: Callable[[Tokens], Any] = np.asarray
        self.epoch: tuple[int, Any, Any] | None = None

    def keep_on(self, device: torch.device) -> None:
        """Cut the batches there, so that a step copies nothing from the host."""
        if len(self.stream) <= MOST_ON_DEVICE:
            self.put = functools.partial(torch.tensor, device=device)
            self.stream, self.epoch = self.put(self.splits["train"].astype(np.int32)), None

    @property
    def steps_per_epoch(self) -> int:
        return len(self.splits["train"]) // (self.training.length * self.training.batch_size)

    def batch(self, step: int) -> Batch:
        size, reading = len(self.stream), self.training
        epoch, position = divmod(step, self.steps_per_epoch)
        if not self.epoch or self.epoch[0] != epoch:
            starts = _window_starts(size, reading, self.seed, epoch)
            self.epoch = epoch, self.put(starts), self.put(np.arange(reading.length + 1))
        _, starts, offsets = self.epoch
        windows = torch.as_tensor(self.stream[(starts[:, position, None] + offsets) % size]).long()
        return Batch(windows[:, :-1], windows[:, 1:], reading.carry_state and position > 0)

    def loss(
        self, model: nn.Module, inputs: Tensor, targets: Tensor, state: State
    ) -> tuple[Tensor, State, Trace]:
        starts = self.training.starts(inputs)
        return cast(LanguageModel, model).loss(inputs, targets, state, **starts)

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        return score(
            cast(LanguageModel, model), self.splits[split], self.tokenizer, self.evaluation
        )

    def log_frequencies(self) -> Tensor:
        """Of the training tokens, each counted once more: where a model's output bias starts."""
        # Documents are shuffled, so the first of a huge corpus stand for the rest.
        most = None if self.tokenizer.end_of_text is None else MOST_COUNTED
        counts = 1 + count_tokens(self.splits["train"][:most], self.tokenizer.vocab_size)
        return torch.from_numpy(np.log(counts / counts.sum())).float()


def _window_starts(size: int, reading: Reading, seed: int, epoch: int) -> Tokens:
    """[batch_size, steps]: windows that tile the text, as a ring, from a new offset an epoch."""
    random = np.random.default_rng([seed, epoch])
    windows = size // (reading.length * reading.batch_size) * reading.batch_size
    if reading.carry_state:
        # Only a small shift: a large one would have each row reread what another has just read.
        shift = random.integers(reading.length * reading.batch_size) if epoch else 0
        order, offset = np.arange(windows), np.random.default_rng([seed, 0]).integers(size) + shift
    else:
        order, offset = random.permutation(windows), random.integers(size)
    return (offset + order * reading.length).reshape(reading.batch_size, -1)


def count_tokens(tokens: Tokens, vocab_size: int) -> NDArray[np.int64]:
    counts = np.zeros(vocab_size, np.int64)
    for first in range(0, len(tokens), COUNTING_BLOCK):
        counts += np.bincount(tokens[first : first + COUNTING_BLOCK], minlength=vocab_size)
    return counts


def unknown_share(tokens: Tokens, tokenizer: Tokenizer) -> float:
    if tokenizer.unknown is None:
        return 0.0
    return float(count_tokens(tokens, tokenizer.vocab_size)[tokenizer.unknown] / len(tokens))


@torch.no_grad()
def read(
    model: LanguageModel, tokens: Tokens, start: int, reading: Reading, state: State = None
) -> Iterator[tuple[Tensor, Trace]]:
    """Yield the loss of every token once, in order, with the trace of the step that predicted it.

    The first token is predicted from `start`. Carried state runs through the text as one stream, in
    one row, so the batch size sets only how much is read in a call. With a stride, the first window
    scores all its tokens, and each later one only those that are new.
    """
    overlap = reading.overlap
    advance = reading.tokens_per_call - overlap * reading.batch_size
    starts_end = max(len(tokens) - overlap, min(len(tokens), 1))  # a short text has one window
    for first in range(0, starts_end, advance):
        block = tokens[first : first + overlap + advance]
        before = tokens[first - 1] if first else start
        stream = torch.from_numpy(np.append(before, block)).to(model.head.device, torch.long)
        inputs, targets, is_new = _windows(stream, reading, is_first=not first)
        losses, carried, trace = model.token_losses(
            inputs, targets, state, **reading.starts(inputs)
        )
        state = carried if reading.carry_state else None
        yield (
            losses.flatten()[is_new],
            {name: value.flatten(0, 1)[is_new] for name, value in trace.items()},
        )


def _windows(
    stream: Tensor, reading: Reading, is_first: bool
) -> tuple[Tensor, Tensor, Tensor | slice]:
    """Inputs and targets [windows, length], and which of the flattened targets are to be scored."""
    size = len(stream) - 1
    length = size if reading.carry_state else min(reading.length, size)
    stride = reading.length - reading.overlap if length < size else length
    stream = torch.nn.functional.pad(stream, (0, (length - size) % stride))
    inputs, targets = (x.unfold(0, length, stride).contiguous() for x in (stream[:-1], stream[1:]))
    if not reading.overlap:
        return inputs, targets, slice(size)
    is_new = torch.arange(len(stream) - 1).unfold(0, length, stride) < size
    is_new[int(is_first) :, : reading.overlap] = False
    return inputs, targets, is_new.flatten().nonzero()[:, 0].to(stream.device)


def trace_stream(
    model: LanguageModel, stream: Tokens, reset_every: int | None, reset_at: int | None = None
) -> tuple[Tensor, Trace]:
    """On the CPU: the loss of each token but the first, and the trace of reading each token."""
    length = reset_every or 1
    reading = Reading(length, max(1, TRACING_BLOCK // length), reset_every is None, reset_at)
    blocks = read(model, np.roll(stream, -1), int(stream[0]), reading)
    losses, traces = zip(*blocks, strict=True)
    trace = {name: torch.cat([part[name].cpu() for part in traces]) for name in traces[0]}
    return torch.cat(losses)[:-1].cpu(), trace


def score(model: LanguageModel, tokens: Tokens, tokenizer: Tokenizer, reading: Reading) -> Scores:
    return scores_from([totals_of(model, tokens, tokenizer, reading)], tokens, tokenizer)


def totals_of(
    model: LanguageModel, tokens: Tokens, tokenizer: Tokenizer, reading: Reading,
    part: int = 0, parts: int = 1,
) -> Totals:  # fmt: skip
    """Of one of `parts` nearly equal stretches. Together they give the whole text's scores."""
    stride = reading.length - reading.overlap
    windows = max(1, math.ceil((len(tokens) - reading.overlap) / stride))
    first, end = (windows * n // parts * stride for n in (part, part + 1))
    totals = Totals()
    if first == end:
        return totals
    start = int(tokens[first - 1]) if first else tokenizer.start
    state = _state_after(model, tokens[:first], tokenizer, reading)
    window = None if reading.carry_state else reading.length
    positions = PositionCounter(tokens, first, window, reading.reset_at)
    scored_before = reading.overlap if first else 0  # by the stretch before this one
    for losses, trace in read(model, tokens[first : end + reading.overlap], start, reading, state):
        own = losses[scored_before:].cpu().double()
        totals.loss += float(own.sum())
        totals.tokens += len(own)
        if reading.repeats_positions:
            totals.by_position.add(positions.take(len(own)), own.numpy())
        if (steps := ponder_steps(trace)) is not None:
            totals.ponder_steps += float(steps[scored_before:].double().sum())
        scored_before = 0
    return totals


@torch.no_grad()
def _state_after(
    model: LanguageModel, tokens: Tokens, tokenizer: Tokenizer, reading: Reading
) -> State:
    """What predicting `tokens` would leave, without the head, which is most of that work."""
    if not reading.carry_state or not len(tokens):
        return None
    state, inputs = None, np.append(tokenizer.start, tokens[:-1])
    if len(starts := np.flatnonzero(inputs == reading.reset_at)):
        inputs = inputs[starts[-1] :]  # earlier documents leave nothing
    advance = model.features if model.has_plain_head() else model
    for block in torch.from_numpy(inputs).split(reading.tokens_per_call):
        state = advance(block[None].to(model.head.device, torch.long), state)[1]
    return state


def scores_from(parts: Sequence[Totals], tokens: Tokens, tokenizer: Tokenizer) -> Scores:
    scored = sum(part.tokens for part in parts)
    loss = sum(part.loss for part in parts) / scored
    scores: Scores = {
        "loss": loss,
        "perplexity": float(torch.tensor(loss, dtype=torch.float64).exp()),  # inf, not an error
        "bits_per_token": loss / math.log(2),
        "tokens": scored,
        "unknown_share": unknown_share(tokens, tokenizer),
    }
    if pondered := sum(part.ponder_steps for part in parts):
        scores["ponder_steps"] = pondered / scored
    return scores | position_scores([part.by_position for part in parts])
