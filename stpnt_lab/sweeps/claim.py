"""A sweep file's claim that one cell of its grid is better than another."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pydantic import Field

from stpnt_lab.config.fields import Section


class Claim(Section):
    """Each side names a row, or gives levels by their axes. `at` gives the levels of both."""

    better: Any
    than: Any
    at: dict[str, Any] = Field(default_factory=dict)
    score: str = "test"
    carried: Literal["better", "both"] | None = None
    """The sides that are judged by their scores from `evaluate.carried`."""

    def sides(self, axes: Mapping[str, Collection[str]]) -> list[dict[str, Any]]:
        """The levels of `better` and of `than`. An axis with one level need not be named."""
        implied = {axis: next(iter(levels)) for axis, levels in axes.items() if len(levels) == 1}
        rows = next(iter(axes))
        return [
            implied | self.at | (side if isinstance(side, dict) else {rows: side})
            for side in (self.better, self.than)
        ]
