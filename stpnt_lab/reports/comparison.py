"""A sweep's runs laid out for comparison: the first axis gives the rows, the others the columns."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from stpnt_lab.reports.tables import (
    Table,
    best_of,
    highest_of,
    places_in,
    spread,
    summarise,
    with_ends,
    with_intervals,
)
from stpnt_lab.runs.results import LOSS, Metric
from stpnt_lab.runs.sweep_folder import SweepFolder, listing, table

SPLITS = {"test": "Test", "valid": "Validation"}
FACTS = (
    "data",
    "tokenizer",
    "code",
    "non_embedding_parameters",
    "state_bytes",
    "steps",
    "seconds",
    "eval_length",
    "carry_state",
)
DIFFERENCE = "difference"

PONDER_STEPS = Metric("test_ponder_steps", "mean ponder steps", digits=2)


class Comparison:
    """A family's report may add tables, notes and figures to these."""

    FURTHER: ClassVar[dict[Metric, str]] = {PONDER_STEPS: "On test."}
    """Further tables, for runs that have the column, each with its caption."""
    UNRANKED: tuple[Metric, ...] = (PONDER_STEPS,)
    """Those of them in which no value is the best."""
    SET_UP: tuple[str, ...] = ("width", "non_embedding_parameters", "state_bytes", "lr", "steps")
    PROTOCOL: tuple[str, ...] = ()
    """Columns that say in words how a run was scored."""
    REFERENCE_ROW: str | None = None
    """The name of a row that `with_reference` adds, and that no model has trained for."""
    curve = Metric("loss", "loss (nats)")
    """What the runs' validation curves hold."""

    def __init__(self, path: Path, metric: Metric) -> None:
        self.path, manifest, runs = path, listing(path), table(path)
        self.name, self.axes, self.baseline = (
            manifest[key] for key in ("name", "axes", "baseline")
        )
        self.claims: dict[str, dict[str, Any]] = manifest.get("claims", {})
        self.first_axis, *self.other_axes = self.axes
        self.is_lone_run = not SweepFolder(path).exists
        runs = runs.assign(**{fact: None for fact in FACTS if fact not in runs})

        runs["row"] = runs[self.first_axis]
        runs["setting"] = self.levels(runs, self.other_axes)
        runs["cell"] = [
            ", ".join(filter(None, pair)) for pair in runs[["row", "setting"]].to_numpy()
        ]
        self.pretraining = runs[runs["stage"] == "pretraining"]
        runs = runs.drop(self.pretraining.index)
        self.metric = self.suited(self.curve if metric is LOSS else metric, runs)
        # A run with no result stands with the rest of its cell, or else of its column.
        runs["source"] = (runs["tokenizer"].fillna("data") + " ").str.cat(runs["data"].str[:8])
        for group in ("cell", "setting"):
            runs["source"] = runs["source"].fillna(runs.groupby(group)["source"].transform("first"))
        self.tuning = runs[runs["stage"] == "tuning"]
        self.runs = self.scored(runs[runs["stage"] == "final"])
        self.runs["column"] = self.apart(self.runs, self.runs["setting"])

    @property
    def finished(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "finished"]

    @property
    def baseline_row(self) -> str:
        return str(self.baseline or self.axes[self.first_axis][0])

    @property
    def has_seeds(self) -> bool:
        """Whether any cell has more than one run."""
        return bool(self.runs["cell"].duplicated().any())

    def suited(self, metric: Metric, runs: pd.DataFrame) -> Metric:
        """The metric to compare these runs by."""
        return metric

    def labelled(self, runs: pd.DataFrame) -> pd.DataFrame:
        """With whatever must be said in `row` wherever one of its scores is given."""
        return runs

    def is_difficulty(self, axis: str) -> bool:
        """Whether scores on different data may be joined by a line along this axis."""
        return False

    @staticmethod
    def levels(runs: pd.DataFrame, axes: list[str]) -> list[str]:
        return [", ".join(f"{axis}={run[axis]}" for axis in axes) for _, run in runs.iterrows()]

    def apart(self, runs: pd.DataFrame, columns: pd.Series) -> pd.Series:
        """Column names, divided wherever one would hold different data or tokenizers."""
        mixed = runs["source"].groupby(columns).transform("nunique") > 1
        names = columns.replace("", self.metric.name)
        return names.where(~mixed, names + " [" + runs["source"].fillna("").astype(str) + "]")

    def scored(self, runs: pd.DataFrame) -> pd.DataFrame:
        """With the metric under `valid` and `test`."""
        key, scale = self.metric.key, self.metric.scale
        return runs.assign(**{s: scale * runs.get(f"{s}_{key}", math.nan) for s in SPLITS})

    def table(
        self, name: str, title: str, runs: pd.DataFrame, value: str, *,
        digits: int | None = None, sign: str = "", caption: str = "",
        higher_is_better: bool | Mapping[str, bool] | None = None,
        highest: float | Mapping[str, float] | None = None,
    ) -> Table:  # fmt: skip
        """The best of a column is marked if `value` is a split's score, or is given a direction.

        `highest` is the most that a share can be, for all columns or for some.
        """
        summary = summarise(self.labelled(runs), ["row", "column"], value)
        digits = self.metric.digits if digits is None else digits
        if highest is None:
            highest = highest_of(self.metric) if value in (*SPLITS, DIFFERENCE) else math.inf
        summary = with_ends(summary, highest, digits, is_gap=value == DIFFERENCE)
        shown = spread(summary, self.first_axis, digits, sign)
        caption = with_intervals(caption, summary)
        if higher_is_better is None:
            higher_is_better = self.metric.higher_is_better if value in SPLITS else {}
        if isinstance(higher_is_better, bool):
            higher_is_better = dict.fromkeys(summary["column"], higher_is_better)
        signs = summary["column"].map({x: 1 if up else -1 for x, up in higher_is_better.items()})
        is_best = best_of(summary["mean"] * signs, summary["column"], digits)
        best = summary[is_best & (summary["absent"] == "")]  # a mean may lack its worst seeds
        return Table(name, title, caption, shown, summary, places_in(shown, best))

    def tables(self) -> Iterator[Table]:
        for split, word in SPLITS.items():
            yield self.table(split, f"{word} {self.metric.name}", self.with_reference(), split)
        yield from self._differences()
        yield from self._further()

    def _further(self) -> Iterator[Table]:
        for metric, caption in self.FURTHER.items():
            if (key := metric.key) not in self.runs or self.runs[key].isna().all():
                continue
            runs = self.runs.assign(
                **{key: metric.scale * self.runs[key].astype(float)},
                column=self.runs["column"].str.replace(self.metric.name, metric.name),
            )
            if metric is PONDER_STEPS:  # other models do not lack it: they have none
                runs = runs[runs["row"].isin(runs.dropna(subset=key)["row"])]
            yield self.table(
                file_name(metric), metric.name.capitalize(), runs, key,
                digits=metric.digits, caption=caption, highest=highest_of(metric),
                higher_is_better=None if metric in self.UNRANKED else metric.higher_is_better,
            )  # fmt: skip

    def _differences(self) -> Iterator[Table]:
        baseline = self.baseline_row
        is_baseline = self.runs["row"] == baseline
        base = self.runs[is_baseline][["column", "seed", *SPLITS]]
        pairs = self.runs[~is_baseline].merge(base, on=["column", "seed"], suffixes=("", "_base"))
        caption = f"Each seed minus the same seed of {baseline}." if self.has_seeds else ""
        for split, word in SPLITS.items() if len(pairs) else ():
            title = f"{word} {self.metric.name}, minus that of {baseline}"
            paired = pairs.assign(difference=pairs[split] - pairs[f"{split}_base"])
            yield self.table(
                f"{split}-paired", title, paired, DIFFERENCE, sign="+", caption=caption
            )

    def with_absent(self, rows: list[dict[str, Any]]) -> pd.DataFrame:
        """Rows by `group` from finished runs, and for each group the runs that have no value."""
        absent = self.runs[self.runs["status"] != "finished"].to_dict("records")
        groups = dict.fromkeys(row["group"] for row in rows)
        blanks = [run | {"group": group} for run in absent for group in groups]
        return pd.DataFrame(rows + blanks, columns=[*self.runs.columns, "group", "ponder_steps"])

    def with_reference(self) -> pd.DataFrame:
        return self.runs

    def with_state_carried(self, runs: pd.DataFrame) -> pd.DataFrame:
        """These runs, with the scores that `evaluate.carried` gave them in place of their own."""
        return runs[runs.columns.drop(runs.filter(regex="^(valid|test)_").columns)]

    def tuning_scores(self) -> tuple[Metric, pd.Series]:
        """What chose each cell's settings, and its value for each tuning run."""
        losses = pd.Series(self.tuning.get("valid_loss"), self.tuning.index, float)
        return Metric("valid_loss", "Validation loss"), losses

    def appendix(self) -> Iterator[Table]:
        def values(column: pd.Series) -> str:
            known = column.dropna().unique()
            return " / ".join(f"{x:,.10g}" if isinstance(x, Real) else str(x) for x in known)

        cells = self.runs.groupby("cell", sort=False)
        shown = (
            cells[list(self.SET_UP)].agg(values).assign(seconds=cells["seconds"].agg(_mean_seconds))
        )
        shown = shown.reset_index().rename(columns=lambda name: name.replace("_", " "))
        caption = "Seconds are the mean for a run." if self.has_seeds else ""
        yield Table("runs", "Set-up", caption, shown, self.runs)

        stalled = self.tuning[self.tuning["status"] == "failed"]
        needed = pd.concat([self.pretraining, self.runs])
        unfinished = pd.concat([stalled, needed[needed["status"].isin(["failed", "diverged"])]])
        if len(unfinished) and not self.is_lone_run:
            shown = unfinished[["cell", "stage", "seed", "status", "error"]]
            yield Table(
                "unfinished", "Runs without a score", "No mean includes them.", shown, shown
            )

    def notes(self) -> Iterator[str]:
        if len(self.finished) < len(self.runs) and not self.is_lone_run:
            counts = self.runs["status"].value_counts().items()
            yield f"Not every run has a score: {', '.join(f'{n} {s}' for s, n in counts)}."
        paired = self.runs["setting"][self.runs["row"] == self.baseline_row]
        if len(unpaired := self.runs["setting"][~self.runs["setting"].isin(paired)].unique()):
            yield (
                f"The sweep skips {self.baseline_row} with {'; '.join(unpaired)}, "
                "so no differences from it are given there."
            )
        if (versions := self.runs["code"].nunique()) > 1:
            yield f"These runs have {versions} different fingerprints of code."


def file_name(metric: Metric) -> str:
    return metric.key.removeprefix("test_").replace("_", "-")


def _mean_seconds(seconds: pd.Series) -> str:
    return f"{seconds.astype(float).mean():.0f}" if seconds.count() else ""
