"""Where a model's cache copies from, as a table and a figure."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stpnt_lab.figures import COLOURS, new_figure
from stpnt_lab.inspection.measures import Arrays, visible
from stpnt_lab.inspection.token_axis import LONGEST_LABEL, label_room, label_tokens, page_width


def copy_table(tokens: Sequence[str], arrays: Arrays) -> pd.DataFrame:
    """For each token after the first: what the cache offered in its place, and where from."""
    if "cache.share" not in arrays:
        return pd.DataFrame()
    share, distance = (arrays[f"cache.{name}"][:-1, 0] for name in ("share", "distance"))
    places, words = np.arange(1, len(tokens)), np.array(tokens, object)
    sources = places - 1 - distance.astype(int)
    found = (share > 0) & (sources >= 0)  # it may be a token that leads the text
    table = pd.DataFrame({"place": places, "token": words[1:], "share": share})
    table["source"] = pd.Series(sources, dtype="Int64").where(found)
    table["offered"] = np.where(found, words[sources.clip(min=0)], "")
    return table


def copy_figure(table: pd.DataFrame, span: range) -> Figure:
    """A bar for each token that was predicted, labelled with the cache's likeliest slot."""
    shown = table[table["place"].between(span.start, span.stop - 1)]
    tokens, is_right = shown["token"].tolist(), (shown["token"] == shown["offered"]).to_numpy()
    figure = new_figure(page_width(tokens), 3.6 + label_room(tokens))
    axes, columns = figure.subplots(), np.arange(len(shown))
    for chosen, colour, name in ((is_right, COLOURS[0], "this"), (~is_right, "0.75", "another")):
        heights = shown["share"][chosen]
        axes.bar(columns[chosen], heights, color=colour, label=f"it offers {name} token")
    offers = shown[["place", "share", "source", "offered"]].to_numpy()
    for column, (place, share, source, offered) in enumerate(offers):
        if offered:
            word = visible(offered)[:LONGEST_LABEL]
            label = f" {word}, {place - source:,} back"
            axes.text(column, share, label, rotation=90, ha="center", va="bottom", fontsize=7)
    axes.set(ylabel="probability of copying", ylim=(0, 1.6), yticks=[0, 0.5, 1])
    label_tokens(axes.xaxis, tokens, max(1, span.start), figure.get_figwidth() - 0.6)
    figure.legend(loc="outside upper center", ncols=2)
    return figure
