"""The figures of a report. Different data shares a panel only along an axis of difficulty."""

import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from stpnt_lab.figures import COLOURS, MARKERS, WIDTHS, new_figure, save, style
from stpnt_lab.reports.comparison import Comparison
from stpnt_lab.reports.tables import ends_of, highest_of, summarise
from stpnt_lab.runs.run import Run

PANELS_ACROSS, MAX_PANELS = 3, 24
LABEL_INCHES = 0.6  # of a tick such as 131,072
MOST_BARS = 12
ONE_COLUMN, TWO_COLUMNS = WIDTHS["column"], WIDTHS["page"]
LETTERS_AN_INCH, LINE_HEIGHT = 14, 0.2


type Drawing = Callable[[float], Figure]
"""Lays a figure out for a width in inches."""

type Chart = tuple[str, str, Drawing]
"""A file name, a caption and a drawing."""


def save_charts(charts: Iterable[Chart], folder: Path) -> list[tuple[str, bytes, bytes]]:
    """Each at a paper's two widths. A page shows the first PNG, or on a phone the second."""
    with style():
        return [
            (
                caption,
                save(draw(TWO_COLUMNS), folder, name),
                save(draw(ONE_COLUMN), folder, f"{name}-one-column"),
            )
            for name, caption, draw in charts
        ]


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches * LETTERS_AN_INCH))


def legend_below(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """In as many columns as fit. The figure grows to make room for it."""
    width, height = figure.get_size_inches()
    handle_room = 0.5
    labels = [wrapped(name, width - handle_room) for name in names]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    across = max(1, int(width / (handle_room + longest / LETTERS_AN_INCH)))
    down = math.ceil(sum(1 + label.count("\n") for label in labels) / across)
    figure.set_size_inches(width, height + LINE_HEIGHT * down)
    figure.legend(handles, labels, loc="outside lower center", ncols=across, columnspacing=1)


def learning_curves(comparison: Comparison) -> Chart:
    runs = comparison.finished
    points = [
        {**run, "x": step, "y": loss, "panel": run["column"]}
        for _, run in runs.iterrows()
        for step, loss in _by_validation(run, runs)
    ]
    labels = "step", f"validation {comparison.curve.name}"
    return "learning-curves", "Learning curves", lines(comparison, pd.DataFrame(points), *labels)


def along_axes(comparison: Comparison) -> Iterator[Chart]:
    """The score along each numeric axis, and against the size of the state."""
    runs, score = comparison.finished, f"test {comparison.metric.name}"

    def panels(points: pd.DataFrame, along: str | None) -> pd.Series:
        axes = [axis for axis in comparison.other_axes if axis != along]
        names = pd.Series(comparison.levels(points, axes), points.index)
        is_difficulty = along and comparison.is_difficulty(along)
        return names if is_difficulty else comparison.apart(points, names)

    size_axis = None
    for number, axis in enumerate(comparison.other_axes, 1):
        points = comparison.with_reference().dropna(subset="test")
        x = pd.to_numeric(points[axis], errors="coerce")
        if x.notna().all() and x.nunique() > 1:
            points = points.assign(x=x, y=points["test"], panel=panels(points, axis))
            yield (
                f"by-axis-{number}",
                f"Score by {axis}",
                lines(comparison, points, axis, score, True),
            )
            # An axis is a line through state sizes only if each level gives a size of its own.
            by_line = runs.groupby([runs["row"], panels(runs, axis)])
            own_sizes = (by_line["state_bytes"].nunique() == by_line[axis].nunique()).all()
            if own_sizes and axis.startswith(("size.", "model.")):
                size_axis = size_axis or axis

    points = runs.assign(x=runs["state_bytes"], y=runs["test"], panel=panels(runs, size_axis))
    if points["x"].nunique() > 1:
        drawing = lines(comparison, points, "state (bytes)", score, True)
        yield "by-state-size", "Score by state size", drawing


def _by_validation(run: pd.Series, runs: pd.DataFrame) -> list[tuple[float, float]]:
    """Under a time budget seeds validate at different steps; each is put at the cell's mean."""
    stretch = runs["steps"][runs["cell"] == run["cell"]].mean()
    curve = Run(run["folder"]).curves["valid"]
    return [(round(stretch * (n + 1) / len(curve)), loss) for n, (_, loss) in enumerate(curve)]


def lines(
    comparison: Comparison, points: pd.DataFrame, x: str, y: str, by_size: bool = False
) -> Drawing:
    """A line for each row of the comparison, through means with their 95% intervals."""
    summary = summarise(points, ["panel", "row", "x"], "y").sort_values("x", kind="stable")
    names = list(points["panel"].unique()[:MAX_PANELS])
    return partial(_draw_lines, comparison, summary, names, x, y, by_size)


def _draw_lines(
    comparison: Comparison, summary: pd.DataFrame, names: list[str], x: str, y: str, by_size: bool,
    width: float,
) -> Figure:  # fmt: skip
    across = 1 if width <= ONE_COLUMN else 2 if len(names) == 4 else min(len(names), PANELS_ACROSS)
    down, room = math.ceil(len(names) / across), width / across - 0.4
    figure = new_figure(width, down * (2.4 if room < ONE_COLUMN else 3.2))
    rows = [*comparison.axes[comparison.first_axis], comparison.REFERENCE_ROW]
    handles: dict[int, Any] = {}
    highest = highest_of(comparison.metric) if y.endswith(comparison.metric.name) else math.inf
    limits = ends_of(0, math.inf, highest)  # all that the score can be
    for place, name in enumerate(names, 1):
        axes, panel = figure.add_subplot(down, across, place), summary[summary["panel"] == name]
        for row, line in panel.groupby("row", sort=False):
            n = rows.index(row)
            if row == comparison.REFERENCE_ROW:
                handles[n] = axes.plot(line["x"], line["mean"], ":", color="0.4")
                continue
            colour, many = COLOURS[n % len(COLOURS)], len(line) > MOST_BARS and not by_size
            band = [(line["mean"] + side * line["interval"]).clip(*limits) for side in (-1, 1)]
            if many:
                axes.fill_between(line["x"], *band, color=colour, alpha=0.12, linewidth=0)
            bars = None if many else [(end - line["mean"]).abs() for end in band]
            handles[n] = axes.errorbar(
                line["x"], line["mean"], bars, color=colour,
                markevery=len(line) // 6 if many else None,
                marker=MARKERS[(n + n // len(MARKERS)) % len(MARKERS)], markersize=4,
                linewidth=1.2, elinewidth=0.6, capsize=1.5,
            )  # fmt: skip
        low, high = axes.get_ylim()  # an interval may reach past what the score can be
        may_be_negative = comparison.metric.higher_is_better and "loss" not in y
        floor = -2 if "%" in y else low if may_be_negative else 0
        axes.set_ylim(max(low, floor), min(high, 102) if "%" in y else high)
        axes.set(xlabel=wrapped(x, room), ylabel=wrapped(y, 2))
        axes.set_title(wrapped(name, room) if len(names) > 1 else "")
        axes.grid(axis="y", alpha=0.25)
        _set_x_scale(axes, panel["x"], by_size, room, at_each_value=x != "state (bytes)")
    if len(handles) > 1:
        order = sorted(handles)
        legend_below(figure, [handles[n][0] for n in order], [str(rows[n]) for n in order])
    return figure


def _set_x_scale(axes: Axes, x: pd.Series, by_size: bool, room: float, at_each_value: bool) -> None:
    if by_size and 0 < 4 * x.min() <= x.max():
        axes.set_xscale("log", base=2)
        if x.nunique() <= 8 and at_each_value:
            axes.set_xticks(x.unique())
        else:
            axes.xaxis.set_major_locator(LogLocator(2, numticks=max(2, int(room / LABEL_INCHES))))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    elif (x % 1 == 0).all():  # no tick at 1.5 layers
        axes.locator_params("x", integer=True, nbins=4 if x.max() >= 1000 else "auto")
