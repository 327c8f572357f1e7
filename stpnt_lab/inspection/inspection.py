"""`stpnt inspect`: run a trained and an untrained model over a text, and show what they did."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import nn

from stpnt import Trace
from stpnt.protocols import Scores
from stpnt_lab.experiments.base import Experiment, InspectOptions
from stpnt_lab.figures import inches, style
from stpnt_lab.files import remove_outputs, write
from stpnt_lab.hardware import evaluating
from stpnt_lab.inspection import (
    attention_figure,
    gate_figures,
    measures,
    ponder_figures,
    snapshot_figures,
)
from stpnt_lab.inspection.copies import copy_figure, copy_table
from stpnt_lab.inspection.drawings import Drawing, Drawings
from stpnt_lab.inspection.page import Pane, write_text_page
from stpnt_lab.inspection.passages import Passage
from stpnt_lab.inspection.reads import Reads, reads_around
from stpnt_lab.inspection.token_axis import labels_that_fit
from stpnt_lab.messages import UserError
from stpnt_lab.pages import write_csv
from stpnt_lab.reports.tables import Table, best_of

SHOWN, MOST_SHOWN = 64, 400
ARRAYS_VERSION = 1
WEIGHTINGS = ("write_weights", "read_weights")
OPTIONAL_OUTPUTS = (
    "gates", "attention", "layer-*", "memory-*", "articles", "worth", "difficulty", "heads",
    "copies", "training", "training-text",
)  # fmt: skip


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


class Inspection:
    """What a model did on a text. Each part is computed when it is first used."""

    def __init__(
        self, experiment: Experiment, model: Any, subject: Subject, options: InspectOptions
    ) -> None:
        self.experiment, self.model = experiment, model
        self.subject, self.options = subject, options
        self.span = shown_span(self.tokens, options)

    @property
    def tokens(self) -> list[str]:
        """The text of each token."""
        return self.subject.passage.tokens

    @cached_property
    def arrays(self) -> measures.Arrays:
        """[tokens, heads] by name: `0.decay`, `0.gain`, `0.write`, `0.window`, ..."""
        return self._measured(self._observed[1])

    @cached_property
    def untrained(self) -> measures.Arrays:
        """The same for the model as it was before training."""
        with torch.random.fork_rng(devices=[]):
            # The stored seed, since a comparison gives all its runs the same one.
            torch.default_generator.manual_seed(self.experiment.run.settings["seed"])
            fresh = self.experiment.build_model().to(next(self.model.parameters()).device)
        return self._measured(self.subject.passage.observe(fresh)[1]) if self.arrays else {}

    @cached_property
    def details(self) -> measures.Arrays:
        """The heavy entries of the trace, for the tokens shown: `0.read_weights`, ..."""
        found = self.subject.passage.in_detail(self.model, self.span)
        return {name: x.numpy() for name, x in found.items() if name not in self._observed[1]}

    @property
    def attention(self) -> measures.Arrays:
        """By layer, [heads, t, s] for the tokens shown: the share of token s in what t reads."""
        return self.reads.among(self.span)

    @cached_property
    def reads(self) -> Reads:
        return reads_around(self.subject.passage, self.model, self.span)

    @property
    def losses(self) -> Any:
        """Of predicting each token; None for a toy task."""
        return None if self.subject.scored_passage else self._observed[0]

    @cached_property
    def heads(self) -> pd.DataFrame:
        """Each head's half-life and its mean window, λ and γ. The longest memory is first."""
        return measures.head_table(self.arrays)

    @cached_property
    def training(self) -> pd.DataFrame:
        """Each head's half-life, λ and γ at each snapshot, if the run has `train.snapshots`."""
        return (
            snapshot_figures.heads_by_step(self._by_step) if self._has_snapshots else pd.DataFrame()
        )

    @cached_property
    def token_means(self) -> pd.DataFrame:
        """Each token's mean of each measure, by layer and head."""
        return measures.token_means(self.tokens, self.arrays, measures.least_count(self.tokens))

    @cached_property
    def worth(self) -> pd.DataFrame:
        """Scores with the gates frozen at their means."""
        scored = self.subject.scored_passage  # the gates' means, too, come from what is scored
        trace = scored.observe(self.model)[1] if scored else self._observed[1]
        return measures.worth(self.model, trace, self._score)

    @cached_property
    def difficulty(self) -> pd.DataFrame:
        """Mean ponder steps at each level of difficulty."""
        if not self._ponders:
            return pd.DataFrame()
        return self.subject.difficulty(lambda: self._score(self.model), self.arrays, self.losses)

    @cached_property
    def copies(self) -> pd.DataFrame:
        """For each token, what a plastic cache offered in its place, and where from."""
        return copy_table(self.tokens, self.arrays)

    @cached_property
    def figures(self) -> Drawings:
        """A mapping from a name, such as `gates` or `attention`, to a matplotlib figure."""
        return Drawings(self._drawings(), self.options)

    @property
    def figure(self) -> Figure:
        """The figure of the gates, or else the first."""
        if not self.figures:
            raise UserError("there is no figure: no layer leaves a trace, or none was asked for")
        return self.figures["gates" if "gates" in self.figures else next(iter(self.figures))]

    @property
    def notes(self) -> list[str]:
        notes = [self.subject.note]
        if not self.arrays:
            notes.append("No layer leaves a trace, so there are no gates to show.")
        elif not self._ponders and not measures.plastic_layers(self.model):
            notes.append("The context window and frozen gates are for plastic attention only.")
        if left_out := ", ".join(self.reads.left_out):
            notes.append(f"No attention matrix gives the output of these layers: {left_out}.")
        return notes

    def summary(self) -> list[str]:
        worth = self.worth.to_string(index=False, float_format="{:.4f}".format)
        return [*self.notes, worth, ""] if len(self.worth) else self.notes

    def save(self, folder: str | os.PathLike[str], title: str = "λ and γ") -> Path:
        """Write the arrays, tables, figures and page, and return the path of the page."""
        folder, drawings = Path(folder), self.figures  # a bad choice of figures removes nothing
        remove_outputs(folder, *OPTIONAL_OUTPUTS)
        self._save_arrays(folder / "arrays.npz")
        write_csv(folder / "tokens.csv", self.token_means)
        tables = {"heads": self.heads, "difficulty": self.difficulty, "copies": self.copies}
        for name, frame in (tables | {"training": self.training}).items():
            if len(frame):
                write_csv(folder / f"{name}.csv", frame)

        worth = [_worth_table(self.worth)] if len(self.worth) else []
        for table in worth:
            table.save(folder)
        untrained = measures.by_layer(self.untrained, "relative_write")
        pane = self.pane("", {f"{layer}.untrained": x for layer, x in untrained.items()})
        path = folder / "text.html"
        write_text_page(path, title, self.notes, [pane], worth, drawings.save(folder))
        return path

    def pane(self, name: str, more: measures.Arrays, bounds: Any = None) -> Pane:
        """This run's part of a page, with `more` arrays to colour the text by."""
        arrays = self.arrays | more
        if self.losses is not None:
            arrays["loss"] = self.losses[:, None]
        return Pane(
            name, self.tokens, np.arange(len(self.tokens) + 1) if bounds is None else bounds,
            arrays, self.reads, self.span, self.heads, self.token_means,
            line_length=self.subject.passage.reset_every if self.losses is None else None,
        )  # fmt: skip

    @cached_property
    def _observed(self) -> tuple[Any, Trace]:
        return self.subject.passage.observe(self.model)

    @cached_property
    def _by_step(self) -> dict[int, measures.Arrays]:
        run, passage = self.experiment.run, self.subject.passage
        return snapshot_figures.read_with_snapshots(run, self.model, passage, self.span)

    @property
    def _has_snapshots(self) -> bool:
        has_decay = bool(measures.by_layer(self.arrays, "decay"))
        return has_decay and len(self.experiment.run.snapshot_steps) > 1

    @property
    def _ponders(self) -> bool:
        return bool(measures.by_layer(self.arrays, "ponder_steps"))

    def _measured(self, trace: Trace) -> measures.Arrays:
        passage = self.subject.passage
        found = measures.measures(trace, passage.resets)
        return {name: values[passage.lead :] for name, values in found.items()}

    def _score(self, model: nn.Module) -> Scores:
        with evaluating(model):
            return self.subject.score(model)

    def _save_arrays(self, path: Path) -> None:
        stored: dict[str, Any] = dict(self.arrays)
        stored |= {f"untrained.{name}": x for name, x in self.untrained.items()}
        stored |= {f"shown.{name}": x for name, x in self.details.items()}
        stored |= {f"shown.{layer}.attention": x for layer, x in self.attention.items()}
        stored |= {"tokens": np.array(self.tokens), "format_version": np.array(ARRAYS_VERSION)}
        stored |= {} if self.losses is None else {"loss": self.losses}
        np.savez(buffer := io.BytesIO(), **stored)
        write(path, buffer.getbuffer())

    def _drawings(self) -> dict[str, Drawing]:
        tokens, arrays, span = self.tokens, self.arrays, self.span
        shown, found = tokens[span.start : span.stop], {}
        for layer, steps in measures.by_layer(arrays, "ponder_steps").items():
            names = {name: f"{layer}.{name}" for name in WEIGHTINGS}
            if own := {name: self.details[x] for name, x in names.items() if x in self.details}:
                taken = steps[span, 0].astype(int)
                found[f"memory-{layer}"] = Drawing(
                    f"Where layer {layer} writes and reads, at each ponder step",
                    partial(ponder_figures.weightings, shown, span.start, taken, own),
                )
        if arrays:
            draw = partial(gate_figures.overview, tokens, arrays, span)
            found["gates"] = Drawing("Every layer and head", draw)
        heads = attention_figure.chosen_heads(self.attention, self.options.heads)
        if heads:
            found["attention"] = Drawing(
                "What each head reads",
                partial(self._draw_attention, heads),
                is_main=not arrays or bool(self.options.heads),
            )
        for layer in filter(None, dict.fromkeys(name.rpartition(".")[0] for name in arrays)):
            caption = measures.layer_name(layer).capitalize()
            found[f"layer-{layer}"] = Drawing(caption, partial(self._draw_layer, layer), False)
        if len(self.copies) and span.stop > 1:  # the first token was not predicted from this text
            draw = partial(copy_figure, self.copies, span)
            found["copies"] = Drawing("Where the cache copies from", draw)
        if self._has_snapshots:
            found["training"] = Drawing(
                "The gates during training", lambda: snapshot_figures.curves(self.training)
            )
            found["training-text"] = Drawing(
                "The gates on this text during training",
                lambda: snapshot_figures.on_the_text(tokens, self._by_step, span),
            )
        if self._ponders:
            found["difficulty"] = Drawing(
                "Ponder steps against difficulty",
                lambda: ponder_figures.against_difficulty(self.difficulty),
            )
        if measures.by_layer(arrays, "decay") and len(starts := measures.article_starts(tokens)):
            draw = partial(gate_figures.around_articles, arrays, starts)
            found["articles"] = Drawing("λ around the start of an article", draw)
        return found

    def _draw_attention(self, heads: list[tuple[str, int]]) -> Figure:
        shown = self.tokens[self.span.start : self.span.stop]
        return attention_figure.attention(
            shown, self.span.start, self.attention, self.reads.softmax, heads,
            may_shorten=self.options.shown is None,
        )  # fmt: skip

    def _draw_layer(self, layer: str) -> Figure:
        return gate_figures.one_layer(self.tokens, self.arrays, self.untrained, layer, self.span)


def _worth_table(worth: pd.DataFrame) -> Table:
    caption = "Each head's λ or γ is held at its mean, with no retraining."
    shown = worth.map(lambda x: f"{x:.4f}" if isinstance(x, float) else x)
    is_best = best_of(-worth["loss"], pd.Series("", worth.index), digits=4)
    best = frozenset((row, 1) for row in worth.index[is_best])
    return Table("worth", "What the gates are worth", caption, shown, worth, best)


def inspect_subject(
    experiment: Experiment, subject: Subject, options: InspectOptions
) -> Inspection:
    return Inspection(experiment, experiment.load_model(), subject, options)


def shown_span(tokens: list[str], options: InspectOptions) -> range:
    """The tokens in the figures. For a paper, by default no more than can be named legibly."""
    start, shown = options.start, SHOWN if options.shown is None else options.shown
    if not 0 <= start < len(tokens) or not 1 <= shown <= MOST_SHOWN:
        raise UserError(
            f"start must be below the {len(tokens):,} tokens read, and shown 1 to {MOST_SHOWN}"
        )
    if (width := inches(options.width)) and options.shown is None:
        with style(width):
            room = width - gate_figures.MARGINS
            shown = min(shown, labels_that_fit(tokens[start : start + shown], room))
    return range(start, min(start + shown, len(tokens)))
