"""The look of every figure, and saving one."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from stpnt_lab.files import write
from stpnt_lab.messages import UserError

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00",
    "#56b4e9", "#000000", "#999999", "#882255", "#332288",
]  # fmt: skip
MARKERS = "osD^vPX<>*"
SCREEN_DPI, PAPER_DPI = 170, 300

WIDTHS = {"column": 3.25, "page": 6.75}
"""In inches: one column and both columns of a paper in the ICML style."""
SMALLEST_TYPE = 7  # points, as printed

_FOR_PAPER = "for-paper"
_width: ContextVar[float | None] = ContextVar("width", default=None)


def inches(width: str | float | None) -> float | None:
    """A width in a paper, by its name or as a number. None, for a screen, stays None."""
    if width is None or width in WIDTHS:
        return WIDTHS.get(str(width))
    with suppress(ValueError):
        if 2 <= float(width) <= 20:
            return float(width)
    raise UserError(f"width must be column, page, or 2 to 20 inches, not {width!r}")


def paper_width() -> float | None:
    """The width that `style` was given, for a figure that lays itself out to suit it."""
    return _width.get()


@contextmanager
def style(width: str | float | None = None) -> Iterator[None]:
    """Draw inside this. Dollar signs in tokens and names stay text.

    With a `width`, each new figure is exactly that wide, so a paper need not scale its type.
    """
    paper = inches(width) or paper_width()
    settings: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": SMALLEST_TYPE if paper else 9,
        "axes.titlesize": SMALLEST_TYPE + 1 if paper else 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    }
    before = _width.set(paper)
    try:
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            yield
    finally:
        _width.reset(before)


def new_figure(width: float, height: float) -> Figure:
    """Without pyplot, which would disturb a notebook's own figures."""
    paper = paper_width()
    figure = Figure(figsize=(paper or width, height), layout="constrained")
    figure.set_gid(_FOR_PAPER if paper else None)
    return figure


def render(figure: Figure, kind: str = "png") -> bytes:
    with _laid_out(figure):
        return _drawn(figure, kind)


def save(figure: Figure, folder: Path, name: str, pdf: bool = True) -> bytes:
    """Write a PNG and a PDF, and return the PNG."""
    with _laid_out(figure):
        files = {kind: _drawn(figure, kind) for kind in (("png", "pdf") if pdf else ("png",))}
    for kind, content in files.items():
        write(folder / f"{name}.{kind}", content)
    return files["png"]


@contextmanager
def _laid_out(figure: Figure) -> Iterator[None]:
    """Left to itself, `savefig` lays the figure out anew and draws it twice for each file."""
    engine, dpi = figure.get_layout_engine(), figure.dpi
    is_for_paper = figure.get_gid() == _FOR_PAPER
    with style(figure.get_figwidth() if is_for_paper else None):  # some ticks are made only now
        figure.dpi = PAPER_DPI if is_for_paper else SCREEN_DPI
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
    figure.savefig(buffer, format=kind, dpi=figure.dpi)
    return buffer.getvalue()
