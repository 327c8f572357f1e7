"""`stpnt inspect`: run a trained and an untrained model over a text, and show what they did."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import nn

from stpnt import Trace
from stpnt.protocols import Scores
from stpnt_lab import figures
from stpnt_lab.experiments.base import Experiment, InspectOptions
from stpnt_lab.files import remove_outputs, write
from stpnt_lab.hardware import evaluating
from stpnt_lab.inspection import copies, gate_figures, measures, ponder_figures
from stpnt_lab.inspection.page import page_data
from stpnt_lab.inspection.passages import Passage
from stpnt_lab.messages import UserError
from stpnt_lab.pages import write_csv, write_page
from stpnt_lab.reports.tables import Table

SHOWN, MOST_SHOWN = 64, 400
ARRAYS_VERSION = 1
WEIGHTINGS = ("write_weights", "read_weights")
CAPTIONS = {
    "gates": "Every layer and head",
    "layer": "Layer {}",
    "memory": "Where layer {} writes and reads, at each ponder step",
    "copies": "Where the cache copies from",
    "difficulty": "Ponder steps against difficulty",
    "articles": "λ around the start of an article",
}
FROZEN: dict[str, tuple[str, ...]] = {
    "as trained": (),
    "λ frozen": ("decay",),
    "γ frozen": ("gain",),
    "both frozen": ("decay", "gain"),
}
FROZEN_CACHE = {
    "as trained": (),
    "the cache's λ frozen": ("cache.decay",),
    "the cache's γ frozen": ("cache.gain",),
}


@dataclass(frozen=True)
class Inspection:
    tokens: list[str]
    arrays: measures.Arrays
    """[tokens, heads] by name: `0.decay`, `0.gain`, `0.write`, `0.window`, ..."""
    untrained: measures.Arrays
    details: measures.Arrays
    """The heavy entries of the trace, for the tokens shown: `0.read_weights`, ..."""
    losses: Any
    """Of predicting each token; None for a toy task."""
    token_means: pd.DataFrame
    worth: pd.DataFrame
    """Scores with the gates frozen at their means."""
    difficulty: pd.DataFrame
    """Mean ponder steps at each level of difficulty."""
    figures: dict[str, Figure]
    notes: list[str]
    copies: pd.DataFrame
    """For each token, what a plastic cache offered in its place, and where from."""

    @property
    def figure(self) -> Figure:
        return self.figures["gates"]

    def summary(self) -> list[str]:
        worth = self.worth.to_string(index=False, float_format="{:.4f}".format)
        return [*self.notes, worth, ""] if len(self.worth) else self.notes

    def save(self, folder: str | os.PathLike[str], title: str = "λ and γ") -> Path:
        """Write the arrays, tables, figures and page, and return the path of the page."""
        folder, buffer = Path(folder), io.BytesIO()
        remove_outputs(folder, "layer-*", "memory-*", "articles", "worth", "difficulty", "copies")
        stored: dict[str, Any] = dict(self.arrays)
        stored |= {f"untrained.{name}": x for name, x in self.untrained.items()}
        stored |= {f"shown.{name}": x for name, x in self.details.items()}
        stored |= {"tokens": np.array(self.tokens), "format_version": np.array(ARRAYS_VERSION)}
        stored |= {} if self.losses is None else {"loss": self.losses}
        np.savez(buffer, **stored)
        write(folder / "arrays.npz", buffer.getbuffer())
        write_csv(folder / "tokens.csv", self.token_means)
        for name, frame in (("difficulty", self.difficulty), ("copies", self.copies)):
            if len(frame):
                write_csv(folder / f"{name}.csv", frame)

        caption = "Each head's λ or γ is held at its mean, with no retraining."
        shown = self.worth.map(lambda x: f"{x:.4f}" if isinstance(x, float) else x)
        worth = [Table("worth", "What the gates are worth", caption, shown, self.worth)]
        for table in (worth := worth if len(self.worth) else []):
            table.save(folder)
        drawn = [
            (_caption(name), figures.save(figure, folder, name))
            for name, figure in self.figures.items()
        ]
        write_page(
            folder / "text.html", "inspection.html", title=title, tables=worth, figures=drawn,
            notes=self.notes,
            data=page_data(self.tokens, self.arrays, self.untrained, self.losses, self.token_means),
            min_count=_min_count(self.tokens), appendix=[],
        )  # fmt: skip
        return folder / "text.html"


@dataclass(frozen=True)
class Subject:
    """What a family gives `inspect_subject` to look at."""

    passage: Passage
    note: str
    score: Callable[[nn.Module], Scores]
    """Of a model whose gates may be frozen."""
    difficulty: Callable[[Callable[[], Scores], measures.Arrays, Any], pd.DataFrame]
    """Ponder steps by difficulty, from the model's scores, or from its arrays and losses."""
    scored_passage: Passage | None = None
    """What `score` reads, if that is not the passage. Its tokens then have no losses."""


def inspect_subject(
    experiment: Experiment, subject: Subject, options: InspectOptions
) -> Inspection:
    passage, tokens = subject.passage, subject.passage.tokens
    start, shown = options.start, SHOWN if options.shown is None else options.shown
    if not 0 <= start < len(tokens) or not 1 <= shown <= MOST_SHOWN:
        raise UserError(
            f"start must be below the {len(tokens):,} tokens read, and shown 1 to {MOST_SHOWN}"
        )
    span = slice(start, min(start + shown, len(tokens)))

    def measured(trace: Trace) -> measures.Arrays:
        found = measures.measures(trace, passage.reset_every)
        return {name: values[passage.lead :] for name, values in found.items()}

    def scores_of(model: nn.Module) -> Scores:
        with evaluating(model):
            return subject.score(model)

    model = experiment.load_model()
    losses, trace = passage.observe(model)
    if not (arrays := measured(trace)):
        folder = experiment.run.folder
        raise UserError(f"no layer of {folder} leaves a trace, so there is nothing to show")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(experiment.config.seed)
        fresh = experiment.build_model().to(next(model.parameters()).device)
    untrained = measured(passage.observe(fresh)[1])
    in_detail = passage.in_detail(model, range(len(tokens))[span])
    details = {name: x.numpy() for name, x in in_detail.items() if name not in trace}

    if subject.scored_passage:  # the gates' means, too, come from what is scored
        losses, trace = None, subject.scored_passage.observe(model)[1]
    worth, notes, difficulty = _worth(model, trace, scores_of), [subject.note], pd.DataFrame()
    if measures.by_layer(arrays, "ponder_steps"):
        difficulty = subject.difficulty(lambda: scores_of(model), arrays, losses)
    elif worth.empty:
        notes.append("The context window and frozen gates are for plastic attention layers only.")

    means = measures.token_means(tokens, arrays, _min_count(tokens))
    drawn = _draw(tokens, arrays, untrained, details, difficulty, span)
    copied = copies.copy_table(tokens, arrays)
    if len(copied) and span.stop > 1:  # the first token was not predicted from this text
        with figures.style():
            drawn["copies"] = copies.copy_figure(copied, span)
    return Inspection(
        tokens, arrays, untrained, details, losses, means, worth, difficulty, drawn, notes, copied
    )


def _caption(figure: str) -> str:
    kind, _, layer = figure.partition("-")
    return CAPTIONS[kind].format(layer)


def _min_count(tokens: list[str]) -> int:
    return min(20, 1 + len(tokens) // 2000)


def _worth(model: Any, trace: Trace, scores: Callable[[Any], Scores]) -> Any:
    cases = dict(FROZEN) if measures.plastic_layers(model) else {}
    if "cache.decay" in trace:
        cases |= FROZEN_CACHE
    rows = []
    for name, frozen in cases.items():
        result = scores(measures.with_frozen_gates(model, trace, frozen))
        keys = ("loss", "accuracy" if "accuracy" in result else "perplexity")
        rows.append({"gates": name} | {key: result[key] for key in keys})
    return pd.DataFrame(rows)


@figures.style()
def _draw(
    tokens: list[str], arrays: Any, untrained: Any, details: Any, difficulty: Any, span: slice
) -> dict[str, Figure]:
    drawn = {"gates": gate_figures.overview(tokens, arrays, span)}
    for layer in filter(None, dict.fromkeys(name.rpartition(".")[0] for name in arrays)):
        drawn[f"layer-{layer}"] = gate_figures.one_layer(tokens, arrays, untrained, layer, span)
        own = {n: details[f"{layer}.{n}"] for n in WEIGHTINGS if f"{layer}.{n}" in details}
        if own and f"{layer}.ponder_steps" in arrays:
            steps = arrays[f"{layer}.ponder_steps"][span, 0].astype(int)
            drawn[f"memory-{layer}"] = ponder_figures.weightings(tokens[span], steps, own)
    if len(difficulty):
        drawn["difficulty"] = ponder_figures.against_difficulty(difficulty)
    if measures.by_layer(arrays, "decay") and len(starts := measures.article_starts(tokens)):
        drawn["articles"] = gate_figures.around_articles(arrays, starts)
    return drawn
