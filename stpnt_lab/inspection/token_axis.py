"""An axis with a token at each whole number."""

from collections.abc import Sequence

from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from stpnt_lab.figures import SMALLEST_TYPE, paper_width
from stpnt_lab.inspection.measures import visible

LONGEST_LABEL = 16
LETTER_WIDTH, LINE_HEIGHT = 0.62, 0.9  # of monospaced type, in units of its size
POINTS = 72  # to the inch


def label_tokens(axis: Axis, tokens: Sequence[str], first: int, inches: float) -> None:
    """Name each token, or give positions from `first` on if `inches` is too short to read names."""
    is_across = axis.axis_name == "x"  # type: ignore[attr-defined]
    if len(tokens) > labels_that_fit(tokens, inches, is_across):
        label_positions(axis, first, inches)
    else:
        on_end = is_across and not _are_letters(tokens)
        axis.set_tick_params(length=0, labelrotation=90 if on_end else 0)
        axis.set_tick_params(labelsize=_type_size(), labelfontfamily="monospace")
        labels = _labels(tokens)
        ticks = axis.set_ticks(range(len(tokens)), labels)
        # Measuring every label for the layout takes longer than drawing the figure.
        longest = max(range(len(labels)), key=lambda place: len(labels[place]))
        for place, tick in enumerate(ticks):
            tick.label1.set_in_layout(place in (0, longest, len(labels) - 1))
    if is_across:
        axis.axes.set_xlim(-0.5, len(tokens) - 0.5)


def label_positions(axis: Axis, first: int, inches: float) -> None:
    axis.set_major_locator(MaxNLocator(max(2, int(inches * 1.5)), integer=True))
    axis.set_major_formatter(FuncFormatter(lambda place, _: f"{first + place:,.0f}"))


def labels_that_fit(tokens: Sequence[str], inches: float, is_across: bool = True) -> int:
    pitch = LETTER_WIDTH if is_across and _are_letters(tokens) else LINE_HEIGHT
    return int(inches * POINTS / (pitch * _type_size()))


def label_room(tokens: Sequence[str]) -> float:
    """Inches beside a panel for the longest label."""
    return LETTER_WIDTH * _type_size() / POINTS * max(map(len, _labels(tokens)))


def page_width(tokens: Sequence[str]) -> float:
    """In inches, of a figure for a screen."""
    return max(5.0, 2 + 0.115 * len(tokens))


def _labels(tokens: Sequence[str]) -> list[str]:
    return [visible(token)[:LONGEST_LABEL] for token in tokens]


def _are_letters(tokens: Sequence[str]) -> bool:
    return all(len(label) <= 1 for label in _labels(tokens))


def _type_size() -> float:
    return SMALLEST_TYPE if paper_width() else 8
