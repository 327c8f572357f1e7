"""A report's tables of word perplexity, bits per byte and loss by position, and that figure."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from stpnt_lab.experiments.text.measures import what_is_lost
from stpnt_lab.experiments.text.scorings import Scoring, adaptations
from stpnt_lab.figures import COLOURS, MARKERS, new_figure
from stpnt_lab.reports.charts import MAX_PANELS, Chart, legend_below
from stpnt_lab.reports.comparison import SPLITS
from stpnt_lab.reports.tables import Table, best_of, spread, summarise, with_intervals
from tasks.positions import position_groups

MEASURES = {
    "perplexity": ("token perplexity", 2),
    "word_perplexity": ("word perplexity", 2),
    "bits_per_byte": ("bits per byte", 4),
}
METHODS = "model_cache", "cache", "dynamic_segment"
LABELS = ["model", "parameters", "tokenizer", "protocol", "text"]
LONGEST_NUMBER = 1e9


def measure_table(scorings: Sequence[Scoring], split: str) -> Iterator[Table]:
    """Nothing, if all the scores are from before these measures."""
    rows = [
        _labels(scoring, split)
        | {key: scoring.results[split][key] for key in (*MEASURES, "lossless")}
        | {"methods": " ".join(key for key in METHODS if key in scoring.results["protocol"])}
        for scoring in scorings
        if "bits_per_byte" in scoring.results.get(split, {})
    ]
    if not rows:
        return
    runs = pd.DataFrame(rows).assign(status="finished", column="")
    runs["row"] = runs.groupby(LABELS, sort=False).ngroup()
    shown, numbers = runs.drop_duplicates("row")[LABELS].reset_index(drop=True), []
    is_lossless = runs.groupby("row")["lossless"].all()
    rivals = (runs["text"] + runs["methods"]).groupby(runs["row"]).first()
    best: set[tuple[int, int]] = set()
    for key, (name, digits) in MEASURES.items():
        summary = summarise(runs, ["row", "column"], key)
        cells = spread(summary, "row", digits)[""]
        shown[name] = cells.mask(summary["mean"] > LONGEST_NUMBER, "over a billion")
        compares = is_lossless & (summary["mean"] <= LONGEST_NUMBER) & (key != "perplexity")
        is_best = best_of(-summary["mean"].where(compares), rivals, digits)
        best |= {(row, len(shown.columns) - 1) for row in shown.index[is_best]}
        numbers.append(shown[LABELS].assign(measure=key).join(summary.iloc[:, 2:]))
    caption = (
        "Word perplexity and bits per byte compare across tokenizers, on the same text. "
        "Token perplexity does not."
    )
    if runs["methods"].nunique() > 1:
        caption += " Bold marks the best of the rows with the same caches and dynamic evaluation."
    title = f"{SPLITS[split]} scores for each token, word and byte"
    yield Table(
        f"{split}-measures",
        title,
        with_intervals(caption, summary),
        shown,
        pd.concat(numbers),
        frozenset(best),
    )


def _labels(scoring: Scoring, split: str) -> dict[str, str]:
    """What a tokenizer loses is said in the row, so that it travels with the table into a paper."""
    scores, tokenizer = scoring.results[split], scoring.results["protocol"]["tokenizer"]
    if not scores["lossless"]:
        tokenizer += f" ({what_is_lost(scores['lost_share'])})"
    return {
        "model": scoring.name,
        "parameters": f"{scoring.parameters:,}",
        "tokenizer": tokenizer,
        "protocol": scoring.protocol,
        "text": f"{scores['bytes']:,} bytes, {scores['words']:,} words",
    }


def by_position(scorings: Sequence[Scoring], split: str) -> pd.DataFrame:
    """One row for each scoring and group of positions. A `panel` has one text and tokenizer."""
    rows = [
        {
            "panel": f"{scoring.results['protocol']['tokenizer']}, {scores['tokens']:,} tokens",
            "model": (scoring.name, *adaptations(scoring.results["protocol"])),
            "row": f"{scoring.name}, {scoring.protocol}",
            "column": group.label,
            "status": "finished",
            **group._asdict(),
        }
        for scoring in scorings
        for scores in [scoring.results.get(split, {})]
        for group in position_groups(scores)
    ]
    return pd.DataFrame(rows)


def position_table(points: pd.DataFrame, split: str) -> Table:
    """Positions run down, since there are more of them than would fit across a page."""
    names = points["row"]
    if points["panel"].nunique() > 1:
        names = names + " [" + points["panel"] + "]"
    turned = points.assign(row=points["column"], column=names)
    turned = turned.sort_values(["first", "last"], kind="stable")
    summary = summarise(turned, ["row", "column", "tokens"], "loss")
    shown = spread(summary, "position", 4)
    caption = "In nats. A position counts the tokens read since the state was empty."
    title = f"{SPLITS[split]} loss by position in the context"
    return Table(f"{split}-positions", title, with_intervals(caption, summary), shown, summary)


def position_chart(points: pd.DataFrame, split: str) -> Chart:
    """Each model's longest context only, with a band over seeds."""
    reach = points.groupby(["panel", "row"])["last"].transform("max")
    longest = reach.groupby([points["panel"], points["model"]]).transform("max")
    summary = summarise(points[reach == longest], ["panel", "row", "first", "last"], "loss")
    summary["x"] = (summary["first"] * summary["last"]).map(math.sqrt)  # a group's middle
    return "by-position", "Loss by position in the context", partial(_draw, summary, split)


def _draw(summary: pd.DataFrame, split: str, width: float) -> Figure:
    panels = list(summary.groupby("panel", sort=False))[:MAX_PANELS]
    figure = new_figure(width, (1.8 + width / 5) * len(panels))
    rows: list[str] = list(summary["row"].unique())
    handles: dict[str, Any] = {}
    for place, (name, panel) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, place)
        for row, line in panel.groupby("row", sort=False):
            n = rows.index(row)
            x, mean, colour = line["x"], line["mean"], COLOURS[n % len(COLOURS)]
            marker = MARKERS[(n + n // len(MARKERS)) % len(MARKERS)]
            (handles[row],) = axes.plot(x, mean, color=colour, marker=marker, markersize=4)
            band = mean - line["interval"], mean + line["interval"]
            axes.fill_between(x, *band, color=colour, alpha=0.12, linewidth=0)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(title=name, xlabel="position in the context (tokens)")
        axes.set_ylabel(f"{SPLITS[split].lower()} loss (nats)")
        axes.grid(axis="y", alpha=0.25)
    legend_below(figure, list(handles.values()), list(handles))
    return figure
