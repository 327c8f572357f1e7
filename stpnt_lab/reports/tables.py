"""Means over seeds with their intervals, and writing a table in each format."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stpnt_lab.files import write
from stpnt_lab.pages import write_csv

LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "±": r"$\pm$", "λ": r"$\lambda$", "γ": r"$\gamma$", "η": r"$\eta$",
    "−": "$-$", "\n": " ", "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}  # fmt: skip


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    shown: pd.DataFrame
    """Text, as a reader sees it."""
    numbers: pd.DataFrame
    """The same at full precision, for the CSV file."""

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            escaped = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(c.split())) for c in cells)
            return f"| {' | '.join(escaped)} |\n"

        header, *rows = self._cells()
        return "".join([line(header), line(["---"] * len(header)), *map(line, rows)])

    def latex(self) -> str:
        escape = str.maketrans(LATEX)
        header, *rows = (
            " & ".join(c.translate(escape) for c in row) + r" \\" for row in self._cells()
        )
        columns = "l" + "r" * (len(self.shown.columns) - 1)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def _cells(self) -> list[list[str]]:
        return [list(map(str, row)) for row in (self.shown.columns, *self.shown.to_numpy())]

    def save(self, folder: Path) -> None:
        write(folder / f"{self.name}.md", self.markdown())
        write(folder / f"{self.name}.tex", self.latex())
        write_csv(folder / f"{self.name}.csv", self.numbers)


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


def spread(summary: pd.DataFrame, corner: str, digits: int, sign: str = "") -> pd.DataFrame:
    """A summary by `row` and `column`, as a grid of "mean ± interval (n)"."""

    def cell(mean: float, interval: float, seeds: int, absent: str) -> str:
        if not seeds:
            return absent
        text = f"{mean:{sign}.{digits}f}" + (f" ± {interval:.{digits}f}" if seeds > 1 else "")
        return f"{text} (n={seeds}{'; ' if absent else ''}{absent})".replace("-", "−")

    cells = {
        (row, column): cell(*rest)
        for row, column, *rest in summary[
            ["row", "column", "mean", "interval", "seeds", "absent"]
        ].to_numpy()
    }
    rows, columns = summary["row"].unique(), summary["column"].unique()
    grid = [[row, *(cells.get((row, column), "") for column in columns)] for row in rows]
    return pd.DataFrame(grid, columns=[corner, *columns])
