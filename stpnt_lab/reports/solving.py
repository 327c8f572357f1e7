"""For a task that a run either solves or does not: how many seeds solved it, and how soon.

A mean of such runs' scores describes none of them, and a mean over only those that solved it
flatters a model that seldom does.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stpnt_lab.reports.claims import NoVerdict, Score
from stpnt_lab.reports.headline import listed
from stpnt_lab.reports.report import Report
from stpnt_lab.reports.tables import LEVEL, Table, best_of, grid_of, places_in, summarise
from stpnt_lab.runs.results import Metric
from stpnt_lab.runs.run import Run

MOST_SPACING_RATIO = 1.05


class Duration(NamedTuple):
    """Steps or episodes. If it is `censored`, the truth is greater by an unknown amount."""

    value: float
    censored: bool

    def __str__(self) -> str:
        if math.isinf(self.value):
            return "never"
        return f"{'>' * self.censored}{self.value:,.0f}"


def share_interval(solved: int, seeds: int) -> tuple[float, float]:
    """Clopper and Pearson's, which keeps its level with few seeds, and at none or all of them."""
    from scipy.stats import binomtest  # slow to import

    low, high = binomtest(solved, seeds).proportion_ci(LEVEL)
    return float(low), float(high)


def censored_median(
    durations: list[Duration],
) -> tuple[Duration, tuple[Duration, Duration] | None]:
    """The median, and the sign test's interval for it, which takes at least six runs.

    An unsolved run might have solved the task at once after its budget, or never. Each figure is
    worked out both ways, and is censored if they differ.
    """
    from scipy.special import bdtr  # slow to import

    soonest = np.sort([x.value for x in durations])
    latest = np.sort([math.inf if x.censored else x.value for x in durations])

    def at(*ranks: int) -> Duration:
        least, most = (float(x[list(ranks)].mean()) for x in (soonest, latest))
        return Duration(least, most > least)

    count = len(durations)
    # The value of rank n lies above the true median only if at most n runs fall below that.
    ranks = [n for n in range(count) if bdtr(n, count, 0.5) <= (1 - LEVEL) / 2]
    interval = (at(ranks[-1]), at(-1 - ranks[-1])) if ranks else None
    return at((count - 1) // 2, count // 2), interval


def _durations(attempts: pd.DataFrame, unit: str) -> pd.Series:
    """For a run that did not solve its task, what it spent, or infinity if it diverged."""
    spent = attempts[unit].astype(float).mask(attempts["status"] == "diverged", math.inf)
    return attempts[f"{unit}_to_solve"].astype(float).where(attempts["is_solved"] == 1, spent)


class SolvingReport(Report):
    """A run that diverged never solves its task. One that failed or is pending is not counted."""

    UNITS: tuple[str, ...] = ("steps",)
    """Each is a column of the runs, with the budget that the run spent."""
    OPTIONAL_OUTPUTS = (*Report.OPTIONAL_OUTPUTS, "solved", "*-to-solve")

    @property
    @abstractmethod
    def solved_means(self) -> str | None:
        """Such as "a return of 195". None if the task sets no such bar."""

    @abstractmethod
    def with_solving(self, runs: pd.DataFrame) -> pd.DataFrame:
        """With `is_solved`, and `UNIT_to_solve` where that is known."""

    @cached_property
    def attempts(self) -> pd.DataFrame:
        runs = self.with_solving(self.runs)
        has_ended = runs["status"].isin(["finished", "diverged"])
        is_solved = runs["is_solved"] & (runs["status"] == "finished")
        return runs.assign(is_solved=is_solved.astype(float).where(has_ended))

    def findings(self) -> Iterator[str]:
        yield from super().findings()
        if self.solved_means and self.has_seeds and self.attempts["is_solved"].any():
            by_cell = self.attempts.groupby("cell", sort=False)["is_solved"]
            shares, is_whole = by_cell.mean(), by_cell.count() == by_cell.size()
            groups = {
                "every seed": (shares == 1) & is_whole,
                "every seed that ended": (shares == 1) & ~is_whole,
                "only some seeds": shares.between(0, 1, inclusive="neither"),
                "no seed that ended": (shares == 0) & ~is_whole,
                "no seed": (shares == 0) & is_whole,
            }
            parts = [
                f"with {seeds} for {listed(map(self._named, shares.index[cells]))}"
                for seeds, cells in groups.items()
                if cells.any()
            ]
            yield f"Validation reached {self.solved_means} {'; '.join(parts)}."

    def claim_scores(self) -> dict[str, Score]:
        durations = {f"{x}-to-solve": partial(self._restricted, x) for x in self.UNITS}
        return super().claim_scores() | durations

    def _restricted(self, unit: str, runs: pd.DataFrame) -> tuple[pd.Series, Metric]:
        """Each duration, cut off at the shortest unsolved run: up to there, all of them are known.

        Their mean is the restricted mean of survival analysis.
        """
        self.require_same_bar(runs)
        columns = ["status", "is_solved", unit, f"{unit}_to_solve"]
        attempts = self.attempts.reindex(runs.index, columns=columns)
        durations = _durations(attempts, unit).where(attempts["is_solved"].notna())
        limit = durations[attempts["is_solved"] == 0].min()
        if durations.notna().all() and durations.min() >= limit:
            raise NoVerdict(f"no run solved it in fewer than {limit:,.0f} {unit}")
        name = f"{unit} to solve" + (f", counted up to {limit:,.0f}" if limit < math.inf else "")
        return durations.clip(upper=limit), Metric(f"{unit}_to_solve", name, digits=0)

    def require_same_bar(self, runs: pd.DataFrame) -> None:
        """A run is seen to solve its task only when it validates, so a frequent check wins."""
        finished = runs[runs["status"] == "finished"]
        validations = finished["folder"].map(lambda x: Run(x).settings["train"]["validations"])
        spacing = (finished["steps"] / validations.astype(float)).groupby(finished["cell"]).mean()
        if spacing.max() > MOST_SPACING_RATIO * spacing.min():
            raise NoVerdict(
                f"one cell validates every {spacing.min():,.0f} steps, and the other every "
                f"{spacing.max():,.0f}; set train.validations to match them"
            )

    def _named(self, cell: str) -> str:
        run = self.runs[self.runs["cell"] == cell].iloc[0]
        row = f"{self.first_axis}={run['row']}" if "." in self.first_axis else run["row"]
        return f"{row} ({run['setting']})" if run["setting"] else str(row)

    def _further(self) -> Iterator[Table]:
        if self.solved_means and self.attempts["is_solved"].count():
            if self.has_seeds:
                yield self._share_table()
            for unit in self.UNITS if self.attempts["is_solved"].any() else ():
                if self.attempts[f"{unit}_to_solve"].count():
                    yield self._duration_table(unit)
        yield from super()._further()

    def _summary(
        self, name: str, value: str, figures: Callable[[pd.DataFrame], dict[str, Any]]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The table to show and its numbers. `figures` takes the runs of a cell that ended."""
        runs = self.attempts
        runs = runs.assign(column=runs["column"].str.replace(self.metric.name, name))
        summary = summarise(runs, ["row", "column"], value)
        uncounted = summarise(runs, ["row", "column"], "is_solved")["absent"]
        cells = (
            x.dropna(subset="is_solved") for _, x in runs.groupby(["row", "column"], sort=False)
        )
        found = pd.DataFrame([figures(x) if len(x) else {"text": ""} for x in cells])
        texts = [
            f"{text} ({absent})" if text and absent else text or absent
            for text, absent in zip(found.pop("text"), uncounted, strict=True)
        ]
        summary = summary.assign(absent=uncounted).join(found)
        return grid_of(summary, self.first_axis, texts), summary

    def _share_table(self) -> Table:
        def figures(runs: pd.DataFrame) -> dict[str, Any]:
            solved = int(runs["is_solved"].sum())
            low, high = share_interval(solved, len(runs))
            text = f"{solved}/{len(runs)} [{low:.0%}, {high:.0%}]"
            return {"text": text, "solved": solved, "low": low, "high": high}

        shown, summary = self._summary("seeds that solved it", "is_solved", figures)
        caption = (
            f"A run solved the task if a validation reached {self.solved_means}. In brackets is "
            f"the {LEVEL:.0%} Clopper-Pearson interval for the share of all seeds that would."
        )
        is_best = best_of(summary["mean"], summary["column"], 6) & (summary["mean"] > 0)
        best = places_in(shown, summary[is_best & (summary["absent"] == "")])
        numbers = summary.drop(columns="interval")
        return Table("solved", "Seeds that solved it", caption, shown, numbers, best)

    def _duration_table(self, unit: str) -> Table:
        key, name = f"{unit}_to_solve", f"{unit} to solve"

        def figures(runs: pd.DataFrame) -> dict[str, Any]:
            is_solved = runs["is_solved"] == 1
            if runs[key][is_solved].isna().any():
                return {"text": "not recorded"}
            values = _durations(runs, unit)
            median, interval = censored_median(list(map(Duration, values, ~is_solved)))
            found = {"text": str(median), "median": median.value, "censored": median.censored}
            if interval:
                low, high = interval
                found["text"] = f"{median} [{low}, {high}]"
                found |= {"low": low.value, "high": math.inf if high.censored else high.value}
            return found

        shown, summary = self._summary(name, key, figures)
        caption = f"Until a validation first reached {self.solved_means}."
        if self.has_seeds:
            caption += (
                " This is the median over all seeds, and with six or more its "
                f"{LEVEL:.0%} interval. Where unsolved runs leave a figure open, it follows a >."
            )
        medians = summary.reindex(columns=["median", "censored"])
        is_best = best_of(-medians["median"], summary["column"], 0) & (summary["absent"] == "")
        is_known = medians["censored"].eq(False) & (medians["median"] < math.inf)
        best = places_in(shown, summary[is_best & is_known])
        return Table(f"{unit}-to-solve", name.capitalize(), caption, shown, summary, best)
