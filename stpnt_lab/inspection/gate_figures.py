"""The figures of λ and γ."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from stpnt_lab.figures import COLOURS, new_figure, paper_width
from stpnt_lab.inspection.measures import (
    AROUND,
    TITLES,
    Arrays,
    by_layer,
    half_life,
    layer_name,
    measures_in,
)
from stpnt_lab.inspection.token_axis import label_room, label_tokens, page_width

MOST_LINES = 8
HALF_LIVES = 0.2, 10_000  # the ends of the scale of λ, in tokens
DECAY_TICKS = 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999
MARGINS = 1.2  # inches of a band's figure that the band does not get


def on_half_life_scale(decay: Any) -> Any:
    """For a log scale, on which 0.99 and 0.9999 lie as far apart as 0.5 and 0.99 do."""
    return half_life(decay).clip(*HALF_LIVES)


def overview(tokens: Sequence[str], arrays: Arrays, span: range) -> Figure:
    """One band for each measure, one stripe for each layer and head, one column for each token."""
    names = [name for name in measures_in(arrays) if name != "window"]
    shown = tokens[span.start : span.stop]
    bands = [{n: x[span] for n, x in by_layer(arrays, name).items()} for name in names]
    heights = list(map(band_height, bands))
    figure = new_figure(page_width(shown), sum(heights) + len(names) * (0.2 + label_room(shown)))
    panels = figure.subplots(len(names), height_ratios=heights, squeeze=False)[:, 0]
    for axes, name, layers in zip(panels, names, bands, strict=True):
        axes.set_title(TITLES.get(name, name), loc="left")
        if name == "ponder_steps":
            _stack_bars(axes, np.concatenate([x.T for x in layers.values()]), list(layers))
        else:
            band(axes, name, layers, np.arange(len(span) + 1) - 0.5)
        label_tokens(axes.xaxis, shown, span.start, figure.get_figwidth() - MARGINS)
    return figure


def band_height(layers: Arrays) -> float:
    stripes = sum(x.shape[1] for x in layers.values())
    return 0.5 + min(2.4, (0.05 if paper_width() else 0.11) * max(stripes, 7))


def band(axes: Axes, name: str, layers: Arrays, edges: Any) -> None:
    """A stripe for each head of [tokens, heads]. The scales of λ and γ are the same in all runs."""
    values = np.concatenate([value.T for value in layers.values()])
    look: dict[str, Any] = {"cmap": "viridis"}
    ticks: dict[float, str] = {}
    grows = name == "decay" and bool((values > 1).any())
    if name.startswith("relative"):
        look = {"cmap": "RdBu_r", "norm": LogNorm(1 / 4, 4)}
        values, ticks = values.clip(1 / 4, 4), {x: f"{x:g}" for x in (0.25, 0.5, 1, 2, 4)}
    elif name == "decay":
        colours = matplotlib.colormaps["magma"].with_extremes(over="cyan")
        look = {"cmap": colours, "norm": LogNorm(HALF_LIVES[0], 1.001 * HALF_LIVES[1])}
        values = np.where(values > 1, 2 * HALF_LIVES[1], on_half_life_scale(values))
        ticks = _decay_ticks()
    rows = np.arange(len(values) + 1) - 0.5
    mesh = axes.pcolormesh(edges, rows, values, rasterized=True, **look)
    aspect, extend = 9 * band_height(layers), "max" if grows else "neither"
    bar = axes.figure.colorbar(mesh, pad=0.01, aspect=aspect, extend=extend)
    if ticks:
        bar.set_ticks(list(ticks), labels=list(ticks.values()))
    bar.minorticks_off()
    if name == "decay":
        bar.ax.set_title("λ (half-life)", loc="left", size=matplotlib.rcParams["font.size"])
    ends = np.cumsum([0, *(value.shape[1] for value in layers.values())]) - 0.5
    axes.set_yticks((ends[1:] + ends[:-1]) / 2, list(map(layer_name, layers)))
    axes.set_ylim(rows[-1], rows[0])
    axes.tick_params(axis="y", length=0)
    axes.hlines(ends[1:-1], edges[0], edges[-1], color="white", linewidth=2)
    axes.spines[:].set_visible(False)


def _decay_ticks() -> dict[float, str]:
    """Each λ, and its half-life in tokens."""
    lives = {decay: float(half_life(decay)) for decay in DECAY_TICKS[1:]}
    return {life: f"{decay:g} ({life:.0f})" for decay, life in lives.items()}


def _stack_bars(axes: Axes, counts: Any, layers: list[str]) -> None:
    for layer, own, top in zip(layers, counts, counts.cumsum(0), strict=True):
        axes.bar(range(len(own)), own, bottom=top - own, label=f"layer {layer}")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    if len(layers) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=MOST_LINES, borderaxespad=0)


def one_layer(
    tokens: Sequence[str], arrays: Arrays, untrained: Arrays, layer: str, span: range
) -> Figure:
    """A line for each head. On a screen, the untrained model is beside the trained one."""
    names = [name for name in measures_in(arrays) if f"{layer}.{name}" in arrays]
    shown = tokens[span.start : span.stop]
    models = {"": arrays} if paper_width() else {"": arrays, ", untrained": untrained}
    row_height = 0.95 if paper_width() else 1.35
    figure = new_figure(
        2 * page_width(shown) - 1.5, 0.6 + label_room(shown) + row_height * len(names)
    )
    panels = figure.subplots(len(names), len(models), sharey="row", squeeze=False)
    lines: list[Any] = []
    for row, name in zip(panels, names, strict=True):
        values = [x[f"{layer}.{name}"][span, :MOST_LINES] for x in models.values()]
        # A free λ may pass 1, where there is no half-life.
        fades = name == "decay" and all(x.min() >= 0 and x.max() <= 1 for x in values)
        for axes, own, model in zip(row, values, models, strict=True):
            drawn = axes.plot(on_half_life_scale(own) if fades else own, linewidth=1.1)
            lines = max(lines, drawn, key=len)  # some measures are not by head
            axes.set_title(TITLES.get(name, name) + model, loc="left")
            axes.grid(axis="y", alpha=0.25)
            axes.set(xticks=[], xlim=(-0.5, len(shown) - 0.5))
        if fades:
            _scale_by_half_life(row[0])
        elif name == "window":
            row[0].set_yscale("symlog", linthresh=1, linscale=0.4)
            row[0].set_ylim(0, 1.5 * max(1, *(x.max() for x in values)))
            row[0].yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            row[0].yaxis.set_minor_locator(NullLocator())
    for axes in panels[-1]:
        label_tokens(axes.xaxis, shown, span.start, figure.get_figwidth() / len(models) - 0.7)
    figure.legend(
        lines, [f"head {n}" for n in range(len(lines))], title=layer_name(layer),
        loc="outside upper center", ncols=min(MOST_LINES, int(figure.get_figwidth() / 0.8)),
        handlelength=1, columnspacing=1,
    )  # fmt: skip
    return figure


def _scale_by_half_life(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.set_yticks(half_life(DECAY_TICKS), [f"{decay:g}" for decay in DECAY_TICKS])
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_ylim(0.8 * HALF_LIVES[0], 1.25 * HALF_LIVES[1])


def around_articles(arrays: Arrays, starts: Any) -> Figure:
    layers = by_layer(arrays, "decay")
    across = min(4, len(layers), int((paper_width() or 12) / 1.5))
    down = -(-len(layers) // across)
    figure = new_figure(1.5 + 2.8 * across, 0.5 + (1.4 if paper_width() else 2.4) * down)
    for place, (layer, decay) in enumerate(layers.items(), 1):
        axes, decay = figure.add_subplot(down, across, place), decay[:, :MOST_LINES]
        lines = axes.plot(AROUND, decay[starts[:, None] + AROUND].mean(0), linewidth=1.1)
        for usual, colour in zip(decay.mean(0), COLOURS, strict=False):
            axes.axhline(usual, color=colour, linewidth=0.6, linestyle=":")
        axes.axvline(0, color="0.8", linewidth=0.8, zorder=0)
        axes.set_title(layer_name(layer))
    figure.legend(lines, [f"head {n}" for n in range(len(lines))], loc="outside right center")
    figure.supxlabel("tokens from the title's first =", size="medium")
    figure.supylabel("mean λ", size="medium")
    figure.suptitle(f"{len(starts)} articles. Dotted: the mean over the whole text.", size="medium")
    return figure
