"""Means over seeds with their intervals, and writing a table in each format."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stpnt_lab.files import write
from stpnt_lab.pages import write_csv
from stpnt_lab.reports.latex import latex_table
from stpnt_lab.runs.results import Metric

LEVEL = 0.95
INTERVALS = "Means over n seeds, with Student's 95% intervals."
CUT = "An interval in brackets was cut off where the score ends."
SHARES = ("accuracy", "bit_error", "majority_rate")

type Places = frozenset[tuple[int, int]]
"""Of cells in a table, as (row, column)."""


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    shown: pd.DataFrame
    """Text, as a reader sees it."""
    numbers: pd.DataFrame
    """The same at full precision, for the CSV file."""
    best: Places = frozenset()
    """The cells of `shown` whose values are set in bold."""

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            escaped = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(c.split())) for c in cells)
            return f"| {' | '.join(escaped)} |\n"

        header, *rows = self._cells()
        return "".join([line(header), line(["---"] * len(header)), *map(line, rows)])

    def latex(self, subject: str = "") -> str:
        """`subject` goes into the label, so that one paper can take tables from several reports."""
        caption = [f"{self.title}.", self.caption, "The best is in bold." if self.best else ""]
        label = f"{subject}-{self.name}"
        return latex_table(self._cells(), self.best, " ".join(filter(None, caption)), label)

    def _cells(self) -> list[list[str]]:
        return [list(map(str, row)) for row in (self.shown.columns, *self.shown.to_numpy())]

    def save(self, folder: Path, subject: str = "") -> None:
        write(folder / f"{self.name}.md", self.markdown())
        write(folder / f"{self.name}.tex", self.latex(subject))
        write_csv(folder / f"{self.name}.csv", self.numbers)


def best_of(values: pd.Series, groups: pd.Series, digits: int) -> pd.Series:
    """Whether each is the highest of its group, as printed. A value with no rival is not."""
    printed = values.astype(float).map(lambda x: round(x, digits))
    by_group = printed.groupby(groups.to_numpy())
    return (printed == by_group.transform("max")) & (by_group.transform("count") > 1)


def places_in(shown: pd.DataFrame, cells: pd.DataFrame) -> Places:
    """Where the `row` and `column` of each of `cells` stand in a `spread`."""
    rows, columns = list(shown.iloc[:, 0]), list(shown.columns[1:])
    pairs = cells[["row", "column"]].to_numpy()
    return frozenset((rows.index(row), 1 + columns.index(column)) for row, column in pairs)


def half_interval(values: pd.Series) -> float:
    """Half the width of Student's 95% interval for the mean. One value has none."""
    if (n := values.count()) < 2:
        return math.nan
    from scipy.special import stdtrit  # slow to import, and scipy.stats far slower

    return float(stdtrit(n - 1, (1 + LEVEL) / 2) * values.std() / math.sqrt(n))


def highest_of(metric: Metric) -> float:
    """A share that a table turns into percent ends at 100. Other scores have no known limit."""
    return 100 if metric.scale == 100 and metric.key.endswith(SHARES) else math.inf


def ends_of(mean: float, half: float, highest: float, is_gap: bool = False) -> tuple[float, float]:
    """An interval without the values that a share, or a gap between two, cannot take."""
    lowest = -highest if is_gap or math.isinf(highest) else 0
    return max(mean - half, lowest), min(mean + half, highest)


def largest_difference(low: float, high: float, highest: float, digits: int) -> str | None:
    """The size beyond which an interval around 0 rules a difference out.

    None if it rules out nothing, or if the seeds did not vary, so that it has no width to go by.
    """
    size = max(-low, high)
    if not (low <= 0 <= high and 0 < size < highest):
        return None
    return f"{max(size, 10**-digits):.{digits}f}"


def summarise(runs: pd.DataFrame, by: list[str], value: str) -> pd.DataFrame:
    """For each group: `mean`, `interval`, `seeds`, and in words the runs that gave no value."""

    def summary(group: pd.DataFrame) -> dict[str, object]:
        values = group[value].astype(float)
        absent = group["status"][values.isna()].replace("finished", "without a value")
        return {
            "mean": values.mean(),
            "interval": half_interval(values),
            "seeds": values.count(),
            "absent": ", ".join(f"{n} {status}" for status, n in absent.value_counts().items()),
        }

    rows = [dict(zip(by, key, strict=True)) | summary(g) for key, g in runs.groupby(by, sort=False)]
    return pd.DataFrame(rows, columns=[*by, "mean", "interval", "seeds", "absent"])


def with_ends(
    summary: pd.DataFrame, highest: float | Mapping[str, float], digits: int, is_gap: bool
) -> pd.DataFrame:
    """With each interval's `low` and `high`, and for an unclear gap its `no_larger_than`."""
    rows = []
    for cell in summary.to_dict("records"):
        top = highest.get(cell["column"], math.inf) if isinstance(highest, Mapping) else highest
        low, high = ends_of(cell["mean"], cell["interval"], top, is_gap)
        cell |= {"low": low, "high": high}
        if is_gap:  # a run without a score may hide any difference
            size = largest_difference(low, high, top, digits)
            cell["no_larger_than"] = None if cell["absent"] else size
        rows.append(cell)
    return pd.DataFrame(rows) if rows else summary


def with_intervals(caption: str, summary: pd.DataFrame) -> str:
    """The caption, and what the means and intervals are if the summary has any."""
    if not (summary["seeds"] > 1).any():
        return caption
    is_any_cut = any(map(_is_cut, summary.to_dict("records")))
    return f"{caption} {INTERVALS} {CUT if is_any_cut else ''}".strip()


def _is_cut(cell: dict[str, Any]) -> bool:
    """Whether `low` and `high`, if it has them, are not the mean ± the interval."""
    below, above = cell["mean"] - cell["interval"], cell["mean"] + cell["interval"]
    return bool(cell.get("low", below) > below or cell.get("high", above) < above)


def spread(summary: pd.DataFrame, corner: str, digits: int, sign: str = "") -> pd.DataFrame:
    """A summary by `row` and `column`, as a grid of "mean ± interval (n)" or of lone values."""
    has_seeds = (summary["seeds"] > 1).any()

    def written(cell: dict[str, Any]) -> str:
        seeds, absent, style = cell["seeds"], cell["absent"], f"{sign}.{digits}f"
        if not seeds:
            return str(absent)
        text = f"{cell['mean']:{style}}"
        if _is_cut(cell):
            text += f" [{cell['low']:{style}}, {cell['high']:{style}}]"
        elif seeds > 1:
            text += f" ± {cell['interval']:.{digits}f}"
        if counts := list(filter(None, [f"n={seeds}" if absent or has_seeds else "", absent])):
            text += f" ({'; '.join(counts)})"
        if pd.notna(size := cell.get("no_larger_than")):
            text += f", no difference larger than {size}"
        return text.replace("-", "−")

    return grid_of(summary, corner, map(written, summary.to_dict("records")))


def grid_of(summary: pd.DataFrame, corner: str, texts: Iterable[str]) -> pd.DataFrame:
    """A text for each line of a summary, placed by its `row` and `column`."""
    cells = dict(zip(map(tuple, summary[["row", "column"]].to_numpy()), texts, strict=True))
    rows, columns = summary["row"].unique(), summary["column"].unique()
    grid = [[row, *(cells.get((row, column), "") for column in columns)] for row in rows]
    return pd.DataFrame(grid, columns=[corner, *columns])
