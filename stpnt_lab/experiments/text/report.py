"""What a report on text adds: perplexity, other lengths, and notes on protocols and overlap."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from stpnt_lab.config.schema import ModelConfig
from stpnt_lab.experiments.text import measure_tables
from stpnt_lab.experiments.text.overlap import describe_overlap
from stpnt_lab.experiments.text.scorings import (
    adaptations,
    describe_windows,
    further_scorings,
    scorings,
)
from stpnt_lab.reports.charts import Chart
from stpnt_lab.reports.comparison import SPLITS
from stpnt_lab.reports.report import Report
from stpnt_lab.reports.tables import Table
from stpnt_lab.runs.results import Metric
from stpnt_lab.runs.run import CARRIED, Run
from stpnt_lab.runs.sweep_folder import scores_of

PERPLEXITY = Metric("perplexity", "perplexity", digits=1)


class TextReport(Report):
    SET_UP = (*Report.SET_UP, "eval_length", "carry_state")
    PROTOCOL = ("windows", "adaptations")
    OPTIONAL_OUTPUTS = (*Report.OPTIONAL_OUTPUTS, "*-lengths", "*-measures", "*-positions")

    def __init__(self, path: Path, metric: Metric) -> None:
        super().__init__(path, metric)
        scored = self.runs["folder"][self.runs["eval_length"].notna()]
        protocols = scored.map(lambda folder: Run(folder).results["protocol"])
        self.runs["windows"] = protocols.map(describe_windows)
        self.runs["adaptations"] = protocols.map(lambda x: ", ".join(adaptations(x)))
        self._flag_mixed_protocols()
        self.scorings = scorings(self.finished)
        self.positions = {x: measure_tables.by_position(self.scorings, x) for x in SPLITS}

    def suited(self, metric: Metric, runs: pd.DataFrame) -> Metric:
        """Characters are compared by their loss."""
        return metric if (runs["tokenizer"] == "char").any() else PERPLEXITY

    def tables(self) -> Iterator[Table]:
        yield from super().tables()
        yield from self._lengths()
        for split in SPLITS:
            yield from measure_tables.measure_table(self.scorings, split)
        for split, points in self.positions.items():
            if len(points):
                yield measure_tables.position_table(points, split)

    def labelled(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Each row names the caches and the dynamic evaluation that it used."""
        if "adaptations" in runs:
            used = runs.groupby("cell")["adaptations"].transform("first").fillna("").astype(str)
            runs = runs.assign(row=runs["row"].mask(used != "", runs["row"] + " [" + used + "]"))
        return runs

    def with_state_carried(self, runs: pd.DataFrame) -> pd.DataFrame:
        scores = {
            index: scores_of(evaluation)
            for index, folder in runs["folder"][runs["status"] == "finished"].items()
            for evaluation in Run(folder).evaluations
            if evaluation["overrides"] == CARRIED
        }
        carried = pd.DataFrame.from_dict(scores, orient="index").filter(regex="^(valid|test)_")
        return super().with_state_carried(runs).join(carried).assign(windows="carried")

    def charts(self) -> Iterator[Chart]:
        yield from super().charts()
        if shown := next((x for x in SPLITS if len(self.positions[x])), None):
            yield measure_tables.position_chart(self.positions[shown], shown)

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        yield from self._protocol_notes()
        yield from self._handicap_notes()
        yield from self._overlap_notes()
        yield from self._sample_notes()

    def _flag_mixed_protocols(self) -> None:
        """In the column's name, so that the warning travels with the table into a paper."""
        known = self.runs.dropna(subset="eval_length")
        for column, runs in known.groupby("column"):
            protocols = runs["windows"].unique()
            if len(protocols) > 1:
                flagged = f"{column} [rows differ: {' or '.join(protocols)}]"
                self.runs["column"] = self.runs["column"].replace(column, flagged)

    def _lengths(self) -> Iterator[Table]:
        rows = []
        for run in self.finished.to_dict("records"):
            # A further scoring may have had only one split, and must not borrow the other.
            facts = {key: x for key, x in run.items() if not key.startswith(("valid_", "test_"))}
            for scoring in further_scorings(Run(run["folder"]), run["cell"]):
                rows.append(facts | scores_of(scoring.results) | {"group": scoring.protocol})
        if rows:
            runs = self.scored(self.with_absent(rows))
            runs["adaptations"] = ""  # the columns name them
            runs["row"], runs["column"] = runs["cell"], self.apart(runs, runs["group"])
            for split, word in SPLITS.items():
                if not any(f"{split}_loss" in row for row in rows):
                    continue
                title = f"{word} {self.metric.name} by training and evaluation length"
                yield self.table(f"{split}-lengths", title, runs, split)

    def _protocol_notes(self) -> Iterator[str]:
        """Wherever scores that stand side by side differ in more than their models."""
        cells = self.finished.drop_duplicates("cell")
        protocols = {
            "trained": [_training_protocol(Run(folder)) for folder in cells["folder"]],
            "evaluated": list(cells["windows"]),
        }
        for stage, by_cell in protocols.items():
            for setting, rows in cells.assign(group=by_cell).groupby("setting", sort=False):
                groups = rows.groupby("group", sort=False)["row"].agg("; ".join)
                if len(groups) > 1:
                    where = f"With {setting}, the" if setting else "The"
                    ways = " ".join(f"State {way}: {names}." for way, names in groups.items())
                    yield f"{where} rows were not {stage} alike. {ways}"

    def _handicap_notes(self) -> Iterator[str]:
        """The first release carried every model's state, and its sweeps keep that default."""
        cells = self.finished.drop_duplicates("cell")
        names = [
            cell for cell, folder in cells[["cell", "folder"]].to_numpy() if _drowns(Run(folder))
        ]
        if names:
            yield (
                f"A linear layer never forgets, so carried state handicaps {'; '.join(names)}. "
                "For a fair comparison, set train.carry_state=false."
            )

    def _sample_notes(self) -> Iterator[str]:
        if "valid_sample" not in self.finished or self.finished["valid_sample"].isna().all():
            return
        yield "Learning curves are measured on a sample of the validation text, and tables on all."
        if self.finished.groupby("column")["valid_sample"].nunique(dropna=False).max() > 1:
            yield (
                "The runs read different samples, so the levels of their curves do not compare. "
                "To compare them, train with task.validation_budget=null."
            )

    def _overlap_notes(self) -> Iterator[str]:
        for split in SPLITS:
            if (key := f"{split}_in_training") not in self.finished:
                continue
            for share, runs in self.finished[self.finished[key] > 0].groupby(key):
                cells = "; ".join(runs["cell"].unique())
                where = "" if len(runs) == len(self.finished) else f"For {cells}: "
                yield where + describe_overlap(split, share)


def _drowns(run: Run) -> bool:
    settings = run.settings
    carries = settings["train"]["carry_state"] or settings["eval"]["carry_state"]
    return bool(carries) and ModelConfig.model_validate(settings["model"]).cannot_forget


def _training_protocol(run: Run) -> str:
    settings = run.settings
    how = "carried across" if settings["train"]["carry_state"] else "reset between"
    return f"{how} windows of {settings['task']['length']:,} tokens"
