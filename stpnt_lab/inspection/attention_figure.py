"""The attention matrices, implied and real, with a panel for each head."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import FuncNorm, PowerNorm
from matplotlib.figure import Figure

from stpnt_lab.figures import new_figure, paper_width
from stpnt_lab.inspection.measures import Arrays, layer_name
from stpnt_lab.inspection.token_axis import (
    label_positions,
    label_room,
    label_tokens,
    labels_that_fit,
)
from stpnt_lab.messages import UserError

SCREEN_WIDTH, SMALLEST_PANEL, COLOUR_BAR = 14, 0.75, 0.55  # inches
FEWEST_TOKENS, MOST_ACROSS = 16, 8
TICKS = 0.01, 0.1, 0.3, 0.6, 1


def chosen_heads(shares: Arrays, heads: Sequence[str] | None) -> list[tuple[str, int]]:
    """From names such as `0.1`, for head 1 of layer 0, and `0`, for all of that layer's."""
    every = [(layer, head) for layer, x in shares.items() for head in range(len(x))]
    chosen = []
    for name in heads or ():
        found = [(layer, head) for layer, head in every if name in (layer, f"{layer}.{head}")]
        if not found:
            known = ", ".join(f"{layer}.0 to {layer}.{len(x) - 1}" for layer, x in shares.items())
            raise UserError(f"{name!r} names no head with attention; there are {known or 'none'}")
        chosen += found
    return chosen or every


def attention(
    tokens: Sequence[str], first: int, shares: Arrays, softmax: Sequence[str],
    heads: list[tuple[str, int]], may_shorten: bool,
) -> Figure:  # fmt: skip
    """A row for each token that reads, and a column for each that is read. `shares` is [H,t,s].

    With `may_shorten`, the last tokens are left out if that lets the rest be named.
    """
    beside = 0.3 + label_room(tokens)
    room = (paper_width() or SCREEN_WIDTH) - beside - COLOUR_BAR
    widest_layer = max(sum(layer == own for own, _ in heads) for layer in shares)
    across = max(1, min(widest_layer, MOST_ACROSS, int(room / SMALLEST_PANEL)))
    if len(heads) == 2:  # such as a plastic and a softmax head, in one column above each other
        across = 2 if room > 4 else 1
    down = -(-len(heads) // across)
    side = room / across - 0.1
    if not paper_width():
        side = min(side, max(2.5, 0.115 * len(tokens)))
    fitting = labels_that_fit(tokens, side, is_across=False)
    tokens = tokens[:fitting] if may_shorten and fitting >= FEWEST_TOKENS else tokens
    size, is_named = len(tokens), len(tokens) <= fitting
    figure = new_figure(
        beside + COLOUR_BAR + across * (side + 0.1),
        (beside if is_named else 0.4) + down * (side + (0.25 if side > 1.6 else 0.4)),
    )
    panels = figure.subplots(down, across, squeeze=False).flatten()

    # A square root keeps the many small weights visible beside a few large ones.
    is_signed = any(shares[layer][head].min() < -1e-4 for layer, head in heads)
    roots = lambda x: np.sign(x) * np.abs(x) ** 0.5, lambda x: np.sign(x) * x**2
    norm = FuncNorm(roots, -1, 1) if is_signed else PowerNorm(0.5, 0, 1)
    for place, (axes, (layer, head)) in enumerate(zip(panels, heads, strict=False)):
        weights = np.ma.masked_where(~np.tri(size, dtype=bool), shares[layer][head, :size, :size])
        image = axes.imshow(
            weights, cmap="RdBu" if is_signed else "Blues", norm=norm, interpolation="none"
        )
        kind = "softmax" if layer in softmax else "implied"
        gap = " " if side > 1.6 else "\n"
        axes.set_title(f"{layer_name(layer)}, head {head}{gap}({kind})", size="medium")
        for axis, is_outer in (
            (axes.xaxis, place + across >= len(heads)),
            (axes.yaxis, place % across == 0),
        ):
            if not is_outer:
                axis.set_ticks([])
            elif is_named:
                label_tokens(axis, tokens, first, side)
            else:
                label_positions(axis, first, side)
    for axes in panels[len(heads) :]:
        axes.remove()
    ticks = [-1, -0.3, 0, 0.3, 1] if is_signed else TICKS
    figure.colorbar(
        image, ax=list(panels[: len(heads)]), ticks=ticks, format="{x:g}", pad=0.01,
        fraction=0.12 / room, aspect=min(down * side, 3) / 0.1, label="share of the weight",
    )  # fmt: skip
    figure.supxlabel("the token that is read", size="medium")
    figure.supylabel("the token that reads", size="medium")
    return figure
