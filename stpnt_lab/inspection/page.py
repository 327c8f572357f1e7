"""The page of coloured text, for one run or for several side by side."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stpnt_lab.inspection.measures import TITLES, Arrays, least_count, measures_in, visible
from stpnt_lab.inspection.reads import Reads
from stpnt_lab.pages import write_page
from stpnt_lab.reports.tables import Table

MOST_VALUES = 1_000_000  # of four bytes each. Beyond them the page holds an excerpt of the text.
LEVELS = 127  # of a weight's size, so that it fits a signed byte
RANKED = 12
RANKINGS = {
    "decay": "most forgotten on (λ)",
    "relative_gain": "highest γ",
    "relative_write": "most strongly written",
    "ponder_steps": "most pondered on",
}
PAGE_TITLES = TITLES | {
    "untrained": "write strength, untrained",
    "loss": "loss (nats)",
    "difference": "loss minus that of the others",
}


@dataclass(frozen=True)
class Pane:
    """One run. The panes of a page hold the same pieces of text, each in its own tokens."""

    name: str
    tokens: Sequence[str]
    bounds: Any
    """The first token of each piece, and then the number of tokens."""
    arrays: Arrays
    reads: Reads
    span: range
    heads: pd.DataFrame
    token_means: pd.DataFrame
    line_length: int | None

    def piece_of(self, token: int) -> int:
        return int(np.searchsorted(self.bounds, token, side="right")) - 1


def write_text_page(
    path: Path, title: str, notes: list[str], panes: Sequence[Pane], tables: list[Table],
    figures: Mapping[str, tuple[str, bytes]],
) -> None:  # fmt: skip
    edges, pieces = _parts(panes), len(panes[0].bounds) - 1
    names = measures_in({name: x for pane in panes for name, x in pane.arrays.items()})
    data = {
        "measures": [(name, PAGE_TITLES.get(name, name)) for name in names],
        "edges": edges,
        "opening": panes[0].piece_of(panes[0].span.start),
        "panes": [_pane_data(pane, edges[0], edges[-1]) for pane in panes],
    }
    if edges[-1] - edges[0] < pieces:
        first, end = panes[0].bounds[[edges[0], edges[-1]]]
        notes = [
            *notes,
            f"The text on this page is tokens {first:,} to {end - 1:,}, and --start chooses "
            "others. The tables cover the whole text.",
        ]
    leading = [name for name in figures if name.startswith("memory")]
    write_page(
        path, "inspection.html", title=title, notes=notes, data=data, tables=tables, appendix=[],
        leading=[figures[name] for name in leading],
        trailing=[figure for name, figure in figures.items() if name not in leading],
        figures=[], least_count=min(least_count(pane.tokens) for pane in panes),
    )  # fmt: skip


def _parts(panes: Sequence[Pane]) -> list[int]:
    """The pieces at which the page turns. One part is the stretch where all runs have attention."""
    pieces = len(panes[0].bounds) - 1
    first = max(pane.piece_of(pane.reads.stretch.start) for pane in panes)
    length = max(1, min(pane.piece_of(pane.reads.stretch.stop) for pane in panes) - first)
    if first + length == pieces:  # the end of the text cut the stretch short
        length = max(length, 500)
    values = sum(x.size for pane in panes for x in pane.arrays.values())
    fitting = max(1, MOST_VALUES * pieces // max(1, values) // length) * length
    begin, end = (0, pieces) if values <= MOST_VALUES else (first, min(pieces, first + fitting))
    return sorted({begin, *range(first, begin, -length), *range(first, end, length), end})


def _pane_data(pane: Pane, first_piece: int, end_piece: int) -> dict[str, Any]:
    bounds = pane.bounds[first_piece : end_piece + 1]
    held, reads = slice(bounds[0], bounds[-1]), pane.reads
    heads = pane.heads.astype(object).where(pane.heads.notna(), None).replace(np.inf, "Infinity")
    return {
        "name": pane.name,
        "tokens": pane.tokens[held],
        "bounds": bounds.tolist(),
        "lineLength": pane.line_length,
        "arrays": {name: _floats(x[held].T) for name, x in pane.arrays.items()},
        "stretch": [reads.stretch.start, reads.stretch.stop],
        "shown": [pane.span.start, pane.span.stop],
        "reads": {
            layer: _packed_shares(shares)
            | {"earlier": _floats(reads.earlier[layer]), "isSoftmax": layer in reads.softmax}
            for layer, shares in reads.shares.items()
        },
        "heads": heads.to_dict("records"),
        "rankings": _rankings(pane.token_means),
    }


def _floats(values: Any) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _packed_shares(shares: Any) -> dict[str, Any]:
    """Each row up to its diagonal, as the signed square root of each weight over the row's peak."""
    sizes = np.abs(shares)
    peaks = sizes.max(-1, keepdims=True)
    sizes *= LEVELS**2 / peaks.clip(1e-20)
    levels = np.copysign(np.sqrt(sizes, out=sizes).round(out=sizes), shares, out=sizes)
    rows = levels.astype(np.int8)[:, np.tri(shares.shape[1], dtype=bool)]
    packed = base64.b64encode(zlib.compress(rows.tobytes(), 1)).decode()
    return {"heads": len(shares), "levels": packed, "peaks": _floats(peaks / LEVELS**2)}


def _rankings(means: pd.DataFrame) -> dict[str, list[Any]]:
    rankings: dict[str, list[Any]] = {}
    tokens, values, counts = (means[name].to_numpy() for name in ("token", "mean", "count"))
    groups = means.groupby(["measure", "layer", "head"], sort=False).indices
    for (measure, layer, head), rows in sorted(groups.items(), key=lambda group: group[1][0]):
        if 1e-6 < np.ptp(values[rows]) < np.inf:  # a constant gate favours no token
            top = rows[np.argsort(values[rows] * (1 if measure == "decay" else -1))[:RANKED]]
            table = [[visible(tokens[n]), float(values[n]), int(counts[n])] for n in top]
            rankings.setdefault(f"{layer}/{head}", []).append([RANKINGS[measure], table])
    return rankings
