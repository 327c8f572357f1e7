"""Means over seeds with their intervals, and writing a table in each format."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stpnt_lab.files import write
from stpnt_lab.pages import write_csv
from stpnt_lab.reports.latex import latex_table

INTERVALS = "Means over n seeds, with Student's 95% intervals."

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

    return float(stdtrit(n - 1, 0.975) * values.std() / math.sqrt(n))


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


def with_intervals(caption: str, summary: pd.DataFrame) -> str:
    """The caption, and what the means and intervals are if the summary has any."""
    return f"{caption} {INTERVALS}".strip() if (summary["seeds"] > 1).any() else caption


def spread(summary: pd.DataFrame, corner: str, digits: int, sign: str = "") -> pd.DataFrame:
    """A summary by `row` and `column`, as a grid of "mean ± interval (n)" or of lone values."""

    def cell(mean: float, interval: float, seeds: int, absent: str) -> str:
        if not seeds:
            return absent
        text = f"{mean:{sign}.{digits}f}" + (f" ± {interval:.{digits}f}" if seeds > 1 else "")
        counts = [f"n={seeds}" if absent or (summary["seeds"] > 1).any() else "", absent]
        return f"{text} ({'; '.join(filter(None, counts))})".removesuffix(" ()").replace("-", "−")

    cells = {
        (row, column): cell(*rest)
        for row, column, *rest in summary[
            ["row", "column", "mean", "interval", "seeds", "absent"]
        ].to_numpy()
    }
    rows, columns = summary["row"].unique(), summary["column"].unique()
    grid = [[row, *(cells.get((row, column), "") for column in columns)] for row in rows]
    return pd.DataFrame(grid, columns=[corner, *columns])
