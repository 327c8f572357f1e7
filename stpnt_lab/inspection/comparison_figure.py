"""Several runs over the same pieces of text, on the same scales."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stpnt_lab.figures import new_figure
from stpnt_lab.inspection.gate_figures import MARGINS, band, band_height
from stpnt_lab.inspection.measures import TITLES, Arrays, by_layer
from stpnt_lab.inspection.token_axis import label_room, label_tokens, page_width

LOSS_HEIGHT = 1.3


def side_by_side(
    pieces: Sequence[str], span: range, arrays: Mapping[str, Arrays], bounds: Sequence[Any],
    losses: Any,
) -> Figure:  # fmt: skip
    """The losses [runs, pieces], if any, and then each run's λ and γ. A column is a piece."""
    bands = []
    for measure in ("decay", "relative_gain"):
        for (name, own), starts in zip(arrays.items(), bounds, strict=True):
            starts = starts[span.start : span.stop + 1]
            tokens = np.arange(starts[0], starts[-1] + 1)
            edges = np.interp(tokens, starts, np.arange(len(starts))) - 0.5  # they share a column
            if layers := {n: x[tokens[:-1]] for n, x in by_layer(own, measure).items()}:
                bands.append((name, measure, layers, edges))

    shown = pieces[span.start : span.stop]
    heights = [band_height(layers) for _, _, layers, _ in bands]
    heights = heights if losses is None else [LOSS_HEIGHT, *heights]
    figure = new_figure(
        page_width(shown), sum(heights) + 0.2 * len(heights) + 2 * label_room(shown)
    )
    panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    if losses is not None:
        for name, own in zip(arrays, losses, strict=True):
            panels[0].stairs(own[span], np.arange(len(span) + 1) - 0.5, baseline=None, label=name)
        panels[0].set(ylabel="loss (nats)", ylim=(0, None))
        handles = panels[0].patches  # given outright, or a name such as `_old` would be dropped
        across = int(figure.get_figwidth() / (0.5 + 0.07 * max(map(len, arrays)))) or 1
        figure.legend(handles, list(arrays), loc="outside upper center", ncols=across)
    lower = panels[len(panels) - len(bands) :]
    for axes, (name, measure, layers, edges) in zip(lower, bands, strict=True):
        axes.set_title(f"{name}: {TITLES[measure].partition(',')[0]}", loc="left")
        band(axes, measure, layers, edges)
        axes.set_xticks([])
    for axes in dict.fromkeys([panels[0], panels[-1]]):
        label_tokens(axes.xaxis, shown, span.start, figure.get_figwidth() - MARGINS)
    return figure
