"""Loss by position in the context, which shows how much of a long context a model uses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stpnt.protocols import Scores

GROUPS = 64  # of positions: 1, 2, 3 to 4, 5 to 8 and so on

_LOSS_AT = re.compile(r"loss_(?P<at>at_(?P<first>\d+)_to_(?P<last>\d+))")


class PositionCounter:
    """The position of a token is how many tokens the model had read since its state was empty.

    That is so every `window` tokens, and just before it reads the token `reset_at`.
    """

    def __init__(
        self, tokens: NDArray[np.integer], first: int, window: int | None, reset_at: int | None
    ) -> None:
        self.next, self.window = first, window
        ends = np.zeros(0, np.int64) if reset_at is None else np.flatnonzero(tokens == reset_at)
        self.document_starts = np.append(0, ends + 1)

    def take(self, count: int) -> NDArray[np.int64]:
        """The positions of the next tokens."""
        places = np.arange(self.next, self.next + count)
        self.next += count
        begun = self.document_starts[np.searchsorted(self.document_starts, places, "right") - 1]
        if self.window:
            begun = np.maximum(begun, places - places % self.window)
        return places - begun + 1


@dataclass
class PositionTotals:
    """Sums over groups of positions that double in size."""

    loss: NDArray[np.float64] = field(default_factory=lambda: np.zeros(GROUPS))
    tokens: NDArray[np.int64] = field(default_factory=lambda: np.zeros(GROUPS, np.int64))
    last: int = 0

    def add(self, positions: NDArray[np.int64], losses: NDArray[np.float64]) -> None:
        groups = np.ceil(np.log2(positions)).astype(np.int64)
        self.loss += np.bincount(groups, losses, GROUPS)
        self.tokens += np.bincount(groups, minlength=GROUPS)
        self.last = max(self.last, int(positions.max()))


def position_scores(parts: Sequence[PositionTotals]) -> Scores:
    """Such as `loss_at_5_to_8` and `tokens_at_5_to_8`, so that every score is a plain number."""
    loss = np.sum([part.loss for part in parts], 0)
    tokens = np.sum([part.tokens for part in parts], 0)
    last = max(part.last for part in parts)
    scores: Scores = {}
    for group in np.flatnonzero(tokens).tolist():
        span = f"{2**group // 2 + 1}_to_{min(2**group, last)}"
        scores[f"loss_at_{span}"] = float(loss[group] / tokens[group])
        scores[f"tokens_at_{span}"] = int(tokens[group])
    return scores


class PositionGroup(NamedTuple):
    first: int
    last: int
    tokens: int
    loss: float

    @property
    def label(self) -> str:
        return f"{self.first}" if self.first == self.last else f"{self.first} to {self.last}"


def position_groups(scores: Scores) -> list[PositionGroup]:
    """The groups that `position_scores` put among these scores, in order."""
    spans = filter(None, map(_LOSS_AT.fullmatch, scores))
    return sorted(
        PositionGroup(int(x["first"]), int(x["last"]), scores[f"tokens_{x['at']}"], scores[x[0]])
        for x in spans
    )
