"""`stpnt inspect` on several runs: the same text and scales, and where their losses differ."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stpnt_lab.commands.stored import open_stored
from stpnt_lab.experiments.base import Experiment, FilePath, InspectOptions
from stpnt_lab.files import remove_outputs
from stpnt_lab.inspection.alignment import Alignment
from stpnt_lab.inspection.comparison_figure import side_by_side
from stpnt_lab.inspection.drawings import Drawing, Drawings
from stpnt_lab.inspection.inspection import MOST_SHOWN, Inspection, shown_span
from stpnt_lab.inspection.measures import by_layer, visible
from stpnt_lab.inspection.page import write_text_page
from stpnt_lab.messages import UserError
from stpnt_lab.reports.headline import listed
from stpnt_lab.reports.tables import Table
from stpnt_lab.runs.run import Run

LISTED, CONTEXT = 15, 30  # rows of a table, and characters before a token


class Comparison:
    """Several runs on one text. Where tokenizers differ, a piece is a few tokens of each run."""

    def __init__(
        self, runs: dict[str, Inspection], alignment: Alignment, options: InspectOptions, note: str
    ) -> None:
        self.alignment, self.options, self.note = alignment, options, note
        first_bounds = alignment.bounds[0]
        start = shown_span(next(iter(runs.values())).tokens, options).start
        start = int(np.searchsorted(first_bounds, start, side="right")) - 1
        self.span = shown_span(alignment.pieces, replace(options, start=start))
        self._runs = {}
        for (name, found), bounds in zip(runs.items(), alignment.bounds, strict=True):
            first, end = map(int, bounds[[self.span.start, self.span.stop]])
            own = replace(options, start=first, shown=min(end - first, MOST_SHOWN), figures="all")
            self._runs[name] = Inspection(found.experiment, found.model, found.subject, own)

    @property
    def runs(self) -> dict[str, Inspection]:
        """Each run's `Inspection` of the text, by name."""
        return self._runs

    @cached_property
    def losses(self) -> pd.DataFrame:
        """A column for each run and a row for each piece, by its text. NaN where one is unknown."""
        runs = enumerate(self.runs.items())
        if any(found.losses is None for found in self.runs.values()):
            return pd.DataFrame()
        summed = {name: self.alignment.summed(n, found.losses) for n, (name, found) in runs}
        losses = pd.DataFrame(summed, index=pd.Index(self.alignment.pieces, dtype=object))
        losses.loc[~self.alignment.is_known] = np.nan
        return losses

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each piece's position, context and losses, with the largest difference first."""
        pieces, losses = self.alignment.pieces, self.losses.reset_index(drop=True).dropna()
        before = ["".join(pieces[max(0, n - CONTEXT) : n])[-CONTEXT:] for n in losses.index]
        where = {"position": self.alignment.bounds[0][losses.index], "before": before}
        return _by_difference(where | {"text": [pieces[n] for n in losses.index]}, losses)

    @cached_property
    def by_text(self) -> pd.DataFrame:
        """The same with the losses summed over all occurrences of each piece."""
        groups = self.losses.dropna().groupby(level=0, sort=False)
        counts = groups.size()
        return _by_difference({"text": counts.index, "count": counts.to_numpy()}, groups.sum())

    @cached_property
    def figures(self) -> Drawings:
        """It has `comparison`, a matplotlib figure of the losses, λ and γ."""
        arrays = {name: found.arrays for name, found in self.runs.items()}
        losses = self.losses.to_numpy().T if len(self.losses) else None
        drawing = Drawing(
            "The runs on the same scales",
            lambda: side_by_side(
                self.alignment.pieces, self.span, arrays, self.alignment.bounds, losses
            ),
        )
        has_content = losses is not None or any(by_layer(x, "decay") for x in arrays.values())
        return Drawings({"comparison": drawing} if has_content else {}, self.options)

    def summary(self) -> list[str]:
        lines = [f"{name}: {' '.join(found.notes)}" for name, found in self.runs.items()]
        lines += [self.note] if self.note else []
        if unknown := int((~self.alignment.is_known).sum()):
            lines.append(
                f"{unknown:,} of {len(self.alignment.pieces):,} pieces hold a token that some run "
                "does not know, and their losses are left out."
            )
        if len(known := self.losses.dropna()):
            # A token's spelling, such as `<unk>`, does not say how many characters it stands for.
            if self.alignment.has_same_tokens:
                unit, scores = "Loss in nats per token", known.mean()
            else:
                characters = sum(map(len, known.index))
                unit, scores = "Bits per character", known.sum() / np.log(2) / characters
            ranked = ", ".join(f"{name} {x:.4f}" for name, x in scores.sort_values().items())
            part = f"the {len(known):,} pieces that every run knows" if unknown else "this text"
            lines.insert(0, f"{unit} on {part}, best first: {ranked}.")
        return lines

    def save(self, folder: str | os.PathLike[str], title: str = "Runs compared") -> Path:
        """Write the tables, the figure and the page, and return the path of the page."""
        folder, drawings, tables = Path(folder), self.figures, self._tables()
        remove_outputs(folder, "comparison", "differences", "differences-by-text")
        for table in tables:
            table.save(folder)
        panes = []
        for n, (name, found) in enumerate(self.runs.items()):
            more = {}
            if len(self.losses):
                excess = self.losses[name] - self.losses.drop(columns=name).mean(axis=1).to_numpy()
                more["difference"] = self.alignment.spread(n, excess.to_numpy())[:, None]
            panes.append(found.pane(name, more, self.alignment.bounds[n]))
        path = folder / "text.html"
        write_text_page(path, title, self.summary(), panes, tables, drawings.save(folder))
        return path

    def _tables(self) -> list[Table]:
        if not len(self.losses.dropna()):
            return []

        def as_text(value: Any) -> str:
            if isinstance(value, float):
                return f"{value:.2f}"
            return visible(re.sub("^ | $", "␣", str(value)))  # " a" and "a" are different tokens

        first = next(iter(self.runs))
        tables = [
            ("differences", "Where the losses differ most", self.differences,
             f"Losses in nats. The position counts the tokens of {first}."),
            ("differences-by-text", "Which tokens account for the difference", self.by_text,
             "Losses in nats, summed over every occurrence."),
        ]  # fmt: skip
        return [
            Table(name, title, caption, frame[:LISTED].map(as_text), frame)
            for name, title, frame, caption in tables
        ]


def _by_difference(labels: dict[str, Any], losses: pd.DataFrame) -> pd.DataFrame:
    losses = losses.reset_index(drop=True)
    spread = (losses.max(axis=1) - losses.min(axis=1)).rename("difference")
    table = pd.concat([pd.DataFrame(labels), spread, losses.add_prefix("loss of ")], axis=1)
    return table.sort_values("difference", ascending=False, kind="stable", ignore_index=True)


def compare(
    runs: Sequence[FilePath],
    text: str | None = None,
    *,
    file: FilePath | None = None,
    tokens: int = InspectOptions.tokens,
    start: int = 0,
    shown: int | None = None,
    figures: str | Sequence[str] = "all",
    width: str | float | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> Comparison:
    """Inspect several runs on the same text. The arguments are those of `inspect`.

    Their tokenizers may differ. `start` counts the tokens of the first run.
    """
    if isinstance(runs, str | os.PathLike) or len(runs) < 2:
        raise UserError("give a list of two or more runs to compare")
    stored = _by_name([Run(run) for run in runs])
    # A toy task's validation examples depend on the seed, so every run is given the first's.
    same = [f"device={device}", f"seed={Run(runs[0]).config((), trust_code).seed}"]
    experiments = {name: open_stored(run, same, trust_code) for name, run in stored.items()}
    reading = InspectOptions(text, file, tokens)
    options = replace(reading, start=start, shown=shown, figures=figures, width=width)

    found = {name: _inspect(experiment, reading) for name, experiment in experiments.items()}
    first, *others = found.values()
    if all(other.tokens == first.tokens for other in others):
        return Comparison(found, Alignment.of_same_tokens(first.tokens, len(found)), options, "")
    if any(x.subject.scored_passage for x in found.values()):
        raise UserError("these runs read different symbols; give a text that all of them can read")

    note = "The runs' tokens differ, so losses are summed over the pieces that all agree on."
    if text is None:
        source = min(found, key=lambda name: _infidelity(found[name]))
        text = _text_of(found[source])
        if file is None:
            note += f" The text is the start of the validation split of {source}."
    if favoured := [name for name, x in found.items() if _drops_spaces(x)]:
        note += f" The comparison favours {listed(favoured)}, for which spaces cost nothing."
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    found = {name: _inspect(x, InspectOptions(text)) for name, x in experiments.items()}
    tokenizers: list[Any] = [experiment.tokenizer for experiment in experiments.values()]
    return Comparison(found, Alignment.of_text(text, tokenizers), options, note)


def _by_name(runs: list[Run]) -> dict[str, Run]:
    """Named by as much of their paths as tells them apart."""
    paths = [run.folder.resolve() for run in runs]
    if len(set(paths)) < len(paths):
        raise UserError("the same run is given twice")
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path.relative_to(os.path.commonpath(paths))) for path in paths]
    return dict(zip(names, runs, strict=True))


def _inspect(experiment: Experiment, options: InspectOptions) -> Inspection:
    found = experiment.inspect(options) if experiment.tokenizer else None
    if not isinstance(found, Inspection):
        raise UserError(f"{experiment.run.folder} reads no tokens, so it cannot be compared")
    return found


def _drops_spaces(found: Inspection) -> bool:
    tokenizer: Any = found.experiment.tokenizer
    return not tokenizer.encode("  ")


def _infidelity(found: Inspection) -> tuple[bool, float]:
    """How much of the text its tokens have lost: the white space, and what is unknown."""
    tokenizer: Any = found.experiment.tokenizer
    return _drops_spaces(found), np.mean(found.subject.passage.stream == tokenizer.unknown)


def _text_of(found: Inspection) -> str:
    """Its documents, if it has any, become lines of one text."""
    tokenizer: Any = found.experiment.tokenizer
    ids = found.subject.passage.stream[found.subject.passage.lead :]
    documents = np.split(ids, np.flatnonzero(ids == tokenizer.end_of_text))
    return "\n".join(tokenizer.decode(document.tolist()) for document in documents)
