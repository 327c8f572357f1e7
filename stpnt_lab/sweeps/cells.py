"""The cells of a sweep's grid, and their names."""

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from stpnt_lab.messages import UserError, suggest

type Cell = dict[str, str]
"""The name of one level on each axis."""
type Axes = Mapping[str, Collection[str]]


def label(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(label, value))
    return value if isinstance(value, str) else json.dumps(value)


def describe(cell: Cell) -> str:
    return ", ".join(f"{axis}={level}" for axis, level in cell.items())


def check_level(axes: Axes, axis: str, level: str) -> None:
    if axis not in axes:
        raise UserError(f"the grid has no axis {axis}; {suggest(axis, axes)}")
    if level not in axes[axis]:
        raise UserError(f"{axis} has no level {level}; {suggest(level, axes[axis])}")


def cells_of(axes: Axes, skip: Sequence[Mapping[str, Any]]) -> list[Cell]:
    """Every combination of levels, less those that an entry of `skip` matches on all its axes."""
    holes = [{axis: _levels(axes, axis, x) for axis, x in entry.items()} for entry in skip]
    grid = (dict(zip(axes, levels, strict=True)) for levels in itertools.product(*axes.values()))
    cells = [
        cell
        for cell in grid
        if not any(all(cell[axis] in hole[axis] for axis in hole) for hole in holes)
    ]
    for axis, levels in axes.items():
        kept = {cell[axis] for cell in cells}
        for level in (x for x in levels if x not in kept):
            raise UserError(f"skip leaves no cell with {axis}={level}")
    return cells


def _levels(axes: Axes, axis: str, given: Any) -> list[str]:
    """One level or a list of them. A level may itself be a list, as in an axis `model.layers`."""
    is_one = not isinstance(given, list) or label(given) in axes.get(axis, ())
    levels = [label(given)] if is_one or not given else [label(x) for x in given]
    for level in levels:
        check_level(axes, axis, level)
    return levels
