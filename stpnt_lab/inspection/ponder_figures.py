"""The figures of `stpnt inspect` for layers that ponder or have a memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stpnt.protocols import Scores
from stpnt_lab.figures import COLOURS, new_figure
from stpnt_lab.inspection.measures import Arrays, by_layer
from stpnt_lab.inspection.token_axis import label_room, label_tokens, page_width

MOST_HEADS, MOST_ROWS, MOST_TICKS = 4, 64, 16
LOSS_BANDS = 10


def difficulty_of_queries(scores: Scores) -> pd.DataFrame:
    """Mean ponder steps on a toy task's queries, for each kind and distance."""
    rows = [
        {"by": by, "level": level, **group}
        for by in ("kind", "distance")
        for level, group in scores[f"by_{by}"].items()
    ]
    return pd.DataFrame(rows)


def difficulty_of_text(arrays: Arrays, losses: Any) -> pd.DataFrame:
    """The same, by the loss of the prediction that the steps led to, in bands of equal count."""
    steps = sum(by_layer(arrays, "ponder_steps").values())[:-1, 0]  # type: ignore[index]
    ascending = np.argsort(losses[1:])
    rows = [
        {
            "by": "loss of the next token (nats)",
            "level": f"{losses[1:][band].mean():.2f}",
            "ponder_steps": float(steps[band].mean()),
            "tokens": len(band),
        }
        for band in np.array_split(ascending, LOSS_BANDS)
        if len(band)
    ]
    return pd.DataFrame(rows)


def against_difficulty(difficulty: pd.DataFrame) -> Figure:
    groups = difficulty.groupby("by", sort=False)
    measures = {"ponder_steps": ("mean ponder steps", 1), "accuracy": ("accuracy (%)", 100)}
    shown = [name for name in measures if name in difficulty]
    figure = new_figure(0.6 + 4.4 * len(groups), 1.0 + 1.8 * len(shown))
    panels = figure.subplots(len(shown), len(groups), sharex="col", sharey="row", squeeze=False)
    for column, (by, levels) in zip(panels.T, groups, strict=True):
        for axes, name, colour in zip(column, shown, COLOURS, strict=False):
            label, scale = measures[name]
            axes.plot(scale * levels[name].to_numpy(), "o-", color=colour, markersize=4)
            axes.set_ylabel(label)
            axes.set_ylim(0, 1.05 * scale * (difficulty[name].max() if scale == 1 else 1))
            axes.grid(axis="y", alpha=0.25)
        every = -(-len(levels) // MOST_TICKS)
        labels = levels["level"].tolist()[::every]
        slant: Any = {"rotation": 45, "ha": "right"} if len("".join(labels)) > 50 else {}
        column[-1].set_xticks(range(0, len(levels), every), labels, **slant)
        column[-1].set_xlabel("" if by == "kind" else by)
    return figure


def weightings(tokens: Sequence[str], first: int, steps: Any, details: Mapping[str, Any]) -> Figure:
    """A panel for each head, with a column for each ponder step and a line for each memory row.

    `steps` is [tokens], and each of `details` is [tokens, cap, heads, rows].
    """
    taken = np.arange(next(iter(details.values())).shape[1]) < steps[:, None]
    heads = {
        f"{name.removesuffix('_weights')} head {head}": weights[taken][:, head].T
        for name, weights in details.items()
        for head in range(min(weights.shape[2], MOST_HEADS))
    }
    peaks = np.max([image.max(1) for image in heads.values()], 0)
    rows = np.sort(np.argsort(-peaks, kind="stable")[:MOST_ROWS])
    # Each token is as wide as any other, and its steps share that width.
    edges = np.concatenate([t + np.arange(n) / n for t, n in enumerate([*steps, 1])]) - 0.5

    height = 0.45 + max(0.9, 0.028 * len(rows))
    figure = new_figure(page_width(tokens), 0.4 + height * len(heads) + label_room(tokens))
    panels = figure.subplots(len(heads), sharex=True, squeeze=False)[:, 0]
    for axes, (title, image) in zip(panels, heads.items(), strict=True):
        lines = np.arange(len(rows) + 1) - 0.5
        mesh = axes.pcolormesh(edges, lines, image[rows], cmap="Blues", vmin=0, vmax=1)
        mesh.set_rasterized(True)
        if steps.max() > 1:
            axes.vlines(np.arange(len(tokens)) - 0.5, *lines[[0, -1]], color="0.8", linewidth=0.4)
        ticks = np.unique(np.linspace(0, len(rows) - 1, 4).round().astype(int))
        axes.set_yticks(ticks, rows[ticks])
        axes.set(ylabel="memory row", ylim=lines[[-1, 0]])
        axes.set_title(title, loc="left")
        axes.tick_params(axis="x", length=0)
    label_tokens(panels[-1].xaxis, tokens, first, figure.get_figwidth() - 1.1)
    figure.colorbar(mesh, ax=list(panels), pad=0.01, aspect=10 * len(heads), label="weight")
    if len(rows) < len(peaks):
        figure.suptitle(f"The {len(rows)} rows of {len(peaks):,} with most weight.", size="medium")
    return figure
