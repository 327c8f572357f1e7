"""The look of every figure, and saving one."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from stpnt_lab.files import write

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00",
    "#56b4e9", "#000000", "#999999", "#882255", "#332288",
]  # fmt: skip
MARKERS = "osD^vPX<>*"
DPI = 170


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this. Dollar signs in tokens and names stay text."""
    settings: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(width: float, height: float) -> Figure:
    """Without pyplot, which would disturb a notebook's own figures."""
    return Figure(figsize=(width, height), layout="constrained")


def render(figure: Figure, kind: str = "png") -> bytes:
    with _laid_out(figure):
        return _drawn(figure, kind)


def save(figure: Figure, folder: Path, name: str) -> bytes:
    """Write a PNG and a PDF, and return the PNG."""
    with _laid_out(figure):
        png, pdf = _drawn(figure, "png"), _drawn(figure, "pdf")
    write(folder / f"{name}.png", png)
    write(folder / f"{name}.pdf", pdf)
    return png


@contextmanager
def _laid_out(figure: Figure) -> Iterator[None]:
    """Left to itself, `savefig` lays the figure out anew and draws it twice for each file."""
    engine, dpi = figure.get_layout_engine(), figure.dpi
    with style():
        figure.dpi = DPI
        if engine:
            engine.execute(figure)
        figure.set_layout_engine(None)
        try:
            yield
        finally:
            figure.set_layout_engine(engine)
            figure.dpi = dpi


def _drawn(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=DPI)
    return buffer.getvalue()
