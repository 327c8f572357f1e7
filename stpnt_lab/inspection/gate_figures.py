"""The figures of `stpnt inspect`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from stpnt_lab.figures import COLOURS, new_figure
from stpnt_lab.inspection.measures import AROUND, Arrays, by_layer

TITLES = {
    "decay": "λ, how much stays",
    "relative_gain": "γ over its head's mean",
    "relative_write": "write strength over its head's mean",
    "window": "context window (tokens)",
    "ponder_steps": "ponder steps",
    "share": "probability of copying the next token",
    "distance": "tokens back to the likeliest copy",
}
RAW = ("gain", "write")  # shown in their relative form
MOST_LINES = 8
LONGEST_LABEL = 16


def visible(token: str) -> str:
    """A token as a label, where white space and control characters would not show."""
    shown = token.strip(" ") or "␣" * len(token)
    return "".join(c if c.isprintable() else "↵" if c == "\n" else repr(c)[1:-1] for c in shown)


def layer_name(layer: str) -> str:
    return {"": "all", "cache": "cache"}.get(layer, f"layer {layer}")


def measures_in(arrays: Arrays) -> list[str]:
    names = dict.fromkeys(name.rpartition(".")[2] for name in arrays)
    hidden = [*RAW, "penalty"] if "ponder_steps" in names else RAW  # it would say the same again
    return [name for name in TITLES | names if name in names and name not in hidden]


def label_tokens(axes: Axes, tokens: Sequence[str]) -> None:
    labels = [visible(token)[:LONGEST_LABEL] for token in tokens]
    upright = max(map(len, labels)) == 1
    axes.set_xticks(range(len(labels)), labels, rotation=0 if upright else 90, family="monospace")
    axes.tick_params(axis="x", length=0, labelsize=8)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def label_room(tokens: Sequence[str]) -> float:
    """Inches below a panel for labels that stand on end."""
    return 0.07 * min(LONGEST_LABEL, max(len(visible(token)) for token in tokens))


def page_width(tokens: Sequence[str]) -> float:
    return max(5.0, 1.6 + 0.115 * len(tokens))


def overview(tokens: Sequence[str], arrays: Arrays, span: slice) -> Figure:
    """One band for each measure, one stripe for each layer and head, one column for each token."""
    names = [name for name in measures_in(arrays) if name != "window"]
    stripes = [sum(x.shape[1] for x in by_layer(arrays, name).values()) for name in names]
    heights = [0.55 + min(2.4, 0.11 * max(n, 4)) for n in stripes]
    figure = new_figure(
        page_width(tokens[span]), sum(heights) + 0.6 + len(names) * label_room(tokens[span])
    )
    panels = figure.subplots(len(names), height_ratios=heights, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        layers = by_layer(arrays, name)
        values = np.concatenate([value[span].T for value in layers.values()])
        axes.set_title(TITLES.get(name, name), loc="left")
        if name == "ponder_steps":
            _stack_bars(axes, values, list(layers))
            label_tokens(axes, tokens[span])
            continue
        if name.startswith("relative"):
            look: dict[str, Any] = {"cmap": "RdBu_r", "norm": LogNorm(1 / 4, 4, clip=True)}
            values, ticks = values.clip(1 / 4, 4), [0.25, 0.5, 1, 2, 4]
        elif name == "decay":
            look, ticks = {"cmap": "magma", "norm": Normalize(0, max(1, values.max()))}, [0, 0.5, 1]
        else:
            look, ticks = {"cmap": "viridis"}, []
        image = axes.imshow(values, aspect="auto", interpolation="nearest", **look)
        bar = figure.colorbar(image, pad=0.01, aspect=9, ticks=ticks or None, format="{x:g}")
        bar.minorticks_off()
        edges = np.cumsum([0, *(value.shape[1] for value in layers.values())]) - 0.5
        axes.set_yticks((edges[1:] + edges[:-1]) / 2, [layer_name(n) for n in layers])
        axes.tick_params(axis="y", length=0)
        axes.hlines(edges[1:-1], -0.5, values.shape[1] - 0.5, color="white", linewidth=2)
        axes.spines[:].set_visible(False)
        label_tokens(axes, tokens[span])
    return figure


def _stack_bars(axes: Axes, counts: Any, layers: list[str]) -> None:
    for layer, own, top in zip(layers, counts, counts.cumsum(0), strict=True):
        axes.bar(range(len(own)), own, bottom=top - own, label=f"layer {layer}")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    if len(layers) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=MOST_LINES, borderaxespad=0)


def one_layer(
    tokens: Sequence[str], arrays: Arrays, untrained: Arrays, layer: str, span: slice
) -> Figure:
    """A line for each head, the trained model on the left and the untrained one on the right."""
    names = [name for name in measures_in(arrays) if f"{layer}.{name}" in arrays]
    figure = new_figure(
        2 * page_width(tokens[span]) - 1.5, 0.6 + label_room(tokens[span]) + 1.35 * len(names)
    )
    panels = figure.subplots(len(names), 2, sharex=True, sharey="row", squeeze=False)
    lines: list[Any] = []
    for row, name in zip(panels, names, strict=True):
        for axes, source, model in zip(row, (arrays, untrained), ("", ", untrained"), strict=True):
            drawn = axes.plot(source[f"{layer}.{name}"][span, :MOST_LINES], linewidth=1.1)
            lines = max(lines, drawn, key=len)  # some measures are not by head
            axes.set_title(TITLES.get(name, name) + model, loc="left")
            axes.grid(alpha=0.15)
            if name == "window":
                axes.set_yscale("symlog", linthresh=1, linscale=0.4)
                axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
                axes.yaxis.set_minor_locator(NullLocator())
            axes.tick_params(axis="x", length=0)
    for axes in panels[-1]:
        label_tokens(axes, tokens[span])
    heads = [f"{layer_name(layer)}, head {n}" for n in range(len(lines))]
    figure.legend(lines, heads, loc="outside upper center", ncols=MOST_LINES)
    return figure


def around_articles(arrays: Arrays, starts: Any) -> Figure:
    layers = by_layer(arrays, "decay")
    across = min(4, len(layers))
    down = -(-len(layers) // across)
    figure = new_figure(1.5 + 2.8 * across, 0.5 + 2.4 * down)
    for place, (layer, decay) in enumerate(layers.items(), 1):
        axes, decay = figure.add_subplot(down, across, place), decay[:, :MOST_LINES]
        lines = axes.plot(AROUND, decay[starts[:, None] + AROUND].mean(0), linewidth=1.1)
        for usual, colour in zip(decay.mean(0), COLOURS, strict=False):
            axes.axhline(usual, color=colour, linewidth=0.6, linestyle=":")
        axes.axvline(0, color="0.8", linewidth=0.8, zorder=0)
        axes.set(title=layer_name(layer), xlabel="tokens from the title's first =", ylabel="mean λ")
    figure.legend(lines, [f"head {n}" for n in range(len(lines))], loc="outside right upper")
    figure.suptitle(f"{len(starts)} articles. Dotted: the mean over the whole text.", fontsize=9)
    return figure
