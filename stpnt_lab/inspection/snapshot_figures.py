"""How the gates were learned: the same text, read with each of a run's snapshots."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from stpnt_lab.figures import COLOURS, new_figure
from stpnt_lab.inspection import measures
from stpnt_lab.inspection.gate_figures import MARGINS, MOST_LINES, band
from stpnt_lab.inspection.measures import TITLES, Arrays, by_layer, layer_name
from stpnt_lab.inspection.passages import Passage
from stpnt_lab.inspection.token_axis import label_room, label_tokens, page_width
from stpnt_lab.runs.run import Run
from stpnt_lab.training.gate_statistics import gates_in

TOKENS_READ, MOST_SNAPSHOTS, PANEL_INCHES = 2_000, 41, 1.5
CURVES = {"half_life": "half-life (tokens)", "gain": "mean γ", "gain_spread": "γ's spread / mean"}


def read_with_snapshots(run: Run, model: Any, passage: Passage, span: range) -> dict[int, Arrays]:
    """λ and γ by step, over the start of the passage, at least as far as `span` goes."""
    period = passage.reset_every or 1
    length = -(-(max(TOKENS_READ, span.stop) + passage.lead) // period) * period  # whole examples
    tokens = passage.tokens[: length - passage.lead]
    start, steps = (
        replace(passage, tokens=tokens, stream=passage.stream[:length]),
        run.snapshot_steps,
    )
    model, found = copy.deepcopy(model), {}
    for place in np.unique(np.linspace(0, len(steps) - 1, MOST_SNAPSHOTS).round().astype(int)):
        model.load_state_dict(run.snapshot(steps[place]))
        gates = measures.measures(gates_in(start.observe(model)[1]), start.resets)
        found[steps[place]] = {name: x[passage.lead :] for name, x in gates.items()}
    return found


def heads_by_step(by_step: dict[int, Arrays]) -> pd.DataFrame:
    """A row for each step and head. `gain_spread` is γ's standard deviation over its mean."""
    tables = []
    for step, arrays in by_step.items():
        heads = measures.head_table(arrays).sort_values(["layer", "head"])
        spreads = {n: x.std(0) for n, x in by_layer(arrays, "relative_gain").items()}
        heads["gain_spread"] = [
            spreads[layer][head] if layer in spreads else np.nan
            for layer, head in heads[["layer", "head"]].to_numpy()
        ]
        heads.insert(0, "step", step)
        tables.append(heads)
    return pd.concat(tables, ignore_index=True)


def curves(heads: pd.DataFrame) -> Figure:
    """A line for each head, and a column of panels for each layer. Many layers take more rows."""
    layers = sorted(heads["layer"].unique(), key=lambda name: (len(name), name))
    names = [name for name in CURVES if name in heads]
    figure = new_figure(max(5, 1 + 2 * min(4, len(layers))), 1)
    across = min(len(layers), max(1, int(figure.get_figwidth() / PANEL_INCHES)))
    down = len(names) * -(-len(layers) // across)
    figure.set_figheight(0.6 + 1.4 * down)
    first: dict[str, Axes] = {}
    lines: dict[str, Any] = {}
    for place, layer in enumerate(layers):
        own = heads[(heads["layer"] == layer) & (heads["head"] < MOST_LINES)]
        for row, name in enumerate(names, place // across * len(names)):
            axes = figure.add_subplot(
                down, across, 1 + row * across + place % across, sharey=first.get(name)
            )
            first.setdefault(name, axes)
            for head, line in own.groupby("head"):
                (lines[f"head {head}"],) = axes.plot(
                    line["step"], line[name], color=COLOURS[head], lw=1.2
                )
            if name == "half_life" and np.isfinite(heads[name]).any():
                axes.set_yscale("log")
                axes.yaxis.set(major_formatter="{x:,g}", minor_formatter=NullFormatter())
            axes.set_title(layer_name(layer) if name == names[0] else "")
            axes.set(
                xlabel="step" if name == names[-1] else "",
                ylabel="" if place % across else CURVES[name],
            )
            axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
            axes.grid(alpha=0.15)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=min(4, 2 * across))
    return figure


def on_the_text(tokens: Sequence[str], by_step: dict[int, Arrays], span: range) -> Figure:
    """For each layer, the head whose λ came to vary most, with a stripe for each snapshot."""
    steps, shown = list(by_step), tokens[span.start : span.stop]
    last = by_step[steps[-1]]
    heads = {layer: int(x.std(0).argmax()) for layer, x in by_layer(last, "decay").items()}
    names = [name for name in ("decay", "relative_gain") if by_layer(last, name)]
    height = min(4.5, 0.6 + 0.6 * len(heads))
    figure = new_figure(page_width(shown), len(names) * (height + 0.4 + label_room(shown)))
    for axes, name in zip(figure.subplots(len(names), squeeze=False)[:, 0], names, strict=True):
        layers = {
            layer: np.stack([x[f"{layer}.{name}"][span, head] for x in by_step.values()], 1)
            for layer, head in heads.items()
            if f"{layer}.{name}" in last
        }
        band(axes, name, layers, np.arange(len(span) + 1) - 0.5)
        axes.set_yticklabels([f"{layer_name(layer)}\nhead {heads[layer]}" for layer in layers])
        course = f"Each band runs down from step {steps[0]:,} to {steps[-1]:,}."
        axes.set_title(f"{TITLES[name]}\n{course}", loc="left")
        label_tokens(axes.xaxis, shown, span.start, figure.get_figwidth() - MARGINS)
    return figure
