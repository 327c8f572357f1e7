"""What `stpnt inspect` reads, and a model's traces of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stpnt import State, Trace, detailed_traces
from stpnt_lab.experiments.base import InspectOptions
from stpnt_lab.hardware import evaluating
from stpnt_lab.messages import UserError
from stpnt_lab.text_files import file_tokens
from tasks.text import TRACING_BLOCK, Tokens, trace_stream
from tasks.tokenizer import Tokenizer

MAX_TOKENS, MAX_FILE_BYTES = 1_000_000, 2**25


@dataclass(frozen=True)
class Passage:
    tokens: list[str]
    stream: NDArray[Any]
    """The model's input: ids, after those that lead a text, or else vectors [steps, channels]."""
    reset_every: int | None
    reset_at: int | None = None
    """A token that is read from an empty state."""

    @classmethod
    def of_tokens(
        cls, ids: Tokens, tokenizer: Tokenizer, reset_every: int | None, reset_at: int | None = None
    ) -> "Passage":
        stream = np.concatenate([np.array(tokenizer.lead, np.int64), ids])
        return cls(tokenizer.spell(ids.tolist()), stream, reset_every, reset_at)

    @property
    def lead(self) -> int:
        return len(self.stream) - len(self.tokens)

    @property
    def resets(self) -> list[int]:
        """The places in the stream that are read from an empty state, in order."""
        places = set(range(0, len(self.stream), self.reset_every or len(self.stream)))
        if self.reset_at is not None:
            places.update(np.flatnonzero(self.stream == self.reset_at).tolist())
        return sorted(places)

    def observe(self, model: Any) -> tuple[Any, Trace]:
        """The loss of each token, or None for vectors, and the trace of the whole stream."""
        with evaluating(model):
            if self.stream.ndim == 1:
                losses, trace = trace_stream(model, self.stream, self.reset_every, self.reset_at)
                return losses.numpy(), trace
            examples = self._on_device(model).unflatten(0, (-1, self.reset_every or 1))
            rows = max(1, TRACING_BLOCK // examples.shape[1])
            traces = [model(part)[2] for part in examples.split(rows)]
        return None, {n: torch.cat([t[n].flatten(0, 1).cpu() for t in traces]) for n in traces[0]}

    def in_detail(self, model: Any, span: range) -> Trace:
        """The trace of some tokens, with its heavy entries."""
        traces = []
        with evaluating(model):
            for x, state in self.pieces(model, span.start + self.lead, span.stop + self.lead):
                with detailed_traces():
                    traces.append(model.features(x, state)[2])
        return {name: torch.cat([t[name][0].cpu() for t in traces]) for name in traces[0]}

    def pieces(self, model: Any, start: int, stop: int) -> Iterator[tuple[Tensor, State]]:
        """Part of the stream, cut at each reset: every piece [1,T,...] and the state before it."""
        resets = self.resets
        begin = max(reset for reset in resets if reset <= start)
        stream, state = self._on_device(model)[None], None
        for first, end in pairwise([*range(begin, start, TRACING_BLOCK), start]):
            state = model.features(stream[:, first:end], state)[1]
        for first, end in pairwise([start, *(x for x in resets if start < x < stop), stop]):
            yield stream[:, first:end], state
            state = None

    def _on_device(self, model: Any) -> Tensor:
        return torch.from_numpy(self.stream).to(next(model.parameters()).device)


def check_options(options: InspectOptions) -> None:
    if not 1 <= options.tokens <= MAX_TOKENS:
        raise UserError(f"inspect reads 1 to {MAX_TOKENS:,} tokens")
    if options.text is not None and options.file is not None:
        raise UserError("give a text or a file, not both")
    if options.ticker:
        raise UserError("a ticker is for a trading run")


def given_tokens(
    tokenizer: Tokenizer, options: InspectOptions, read: Callable[[Path], Tokens] | None = None
) -> Tokens | None:
    """Of the text or the file, if there is one. Without `read`, a file is plain text."""
    check_options(options)
    text, file = options.text, Path(options.file or "")
    if text is None and options.file is None:
        return None
    if (len(text) if text is not None else file.stat().st_size) > MAX_FILE_BYTES:
        raise UserError(f"inspect reads up to {MAX_TOKENS:,} tokens, from up to 32 MiB of text")
    try:
        if text is not None:
            ids: Tokens = np.array(tokenizer.encode(text), np.int64)
        else:
            ids = read(file) if read else file_tokens(file, tokenizer, None)
    except Exception as error:
        if tokenizer.lead or isinstance(error, UserError | OSError):
            raise
        raise UserError(f"the task's only symbols are {tokenizer.vocabulary()[:300]}") from error
    if not 0 < len(ids) <= MAX_TOKENS:
        raise UserError(f"inspect reads 1 to {MAX_TOKENS:,} tokens, and this text has {len(ids):,}")
    return ids
