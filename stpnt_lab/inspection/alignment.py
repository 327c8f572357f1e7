"""Cutting one text into the pieces that several tokenizers agree on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tasks.tokenizer import Tokenizer


@dataclass(frozen=True)
class Alignment:
    pieces: list[str]
    bounds: list[Any]
    """For each run: the first token of each piece, and then the number of tokens."""
    is_known: Any
    """For each piece. `<unk>` is easier to predict than a word, so its loss does not compare."""
    has_same_tokens: bool

    @classmethod
    def of_same_tokens(cls, tokens: list[str], runs: int) -> "Alignment":
        bounds = [np.arange(len(tokens) + 1)] * runs
        return cls(tokens, bounds, np.ones(len(tokens), bool), has_same_tokens=True)

    @classmethod
    def of_text(cls, text: str, tokenizers: Sequence[Tokenizer]) -> "Alignment":
        """A piece ends wherever a token of every tokenizer ends. Line ends must be "\\n"."""
        ends = [np.maximum.accumulate(tokenizer.token_ends(text)) for tokenizer in tokenizers]
        # White space at the end may be a token to one tokenizer, and nothing to another.
        last = min(own[-1] for own in ends)
        shared = reduce(np.intersect1d, ends)
        cuts = [0, *shared[(shared > 0) & (shared < last)], len(text)]
        bounds = [np.append(0, np.searchsorted(own, cuts[1:], side="right")) for own in ends]
        is_known = np.ones(len(cuts) - 1, bool)
        for tokenizer, own in zip(tokenizers, bounds, strict=True):
            is_unknown = np.array(tokenizer.encode(text)) == tokenizer.unknown
            is_known &= ~np.logical_or.reduceat(is_unknown, own[:-1])
        pieces = [text[start:end] for start, end in pairwise(cuts)]
        return cls(pieces, bounds, is_known, has_same_tokens=False)

    def summed(self, run: int, values: Any) -> Any:
        """From a value for each of a run's tokens to one for each piece."""
        return np.add.reduceat(values.astype(np.float64), self.bounds[run][:-1])

    def spread(self, run: int, values: Any) -> Any:
        """From a value for each piece to one for each of a run's tokens."""
        return np.repeat(values, np.diff(self.bounds[run]))
