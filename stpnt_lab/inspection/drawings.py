"""Figures by name, each drawn when it is first wanted. Drawing takes longer than all else."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from stpnt_lab import figures
from stpnt_lab.experiments.base import InspectOptions
from stpnt_lab.messages import UserError


@dataclass(frozen=True)
class Drawing:
    caption: str
    draw: Callable[[], Figure]
    is_main: bool = True


class Drawings(Mapping[str, Figure]):
    """Those that `options.figures` asks for, at `options.width`."""

    def __init__(self, offered: dict[str, Drawing], options: InspectOptions) -> None:
        wanted = [options.figures] if isinstance(options.figures, str) else list(options.figures)

        def answers(name: str, word: str) -> bool:
            is_main = word == "main" and offered[name].is_main
            return is_main or word in ("all", name, name.partition("-")[0])

        for word in wanted:
            if word not in ("main", "all", "none") and not any(answers(x, word) for x in offered):
                known = ", ".join(["main", "all", "none", *offered])
                raise UserError(f"there is no figure {word!r} here; choose from {known}")
        self.chosen = {n: x for n, x in offered.items() if any(answers(n, w) for w in wanted)}
        self.width, self.drawn = options.width, dict[str, Figure]()
        self.is_quick = wanted == ["main"] and options.width is None

    def __getitem__(self, name: str) -> Figure:
        if name not in self.drawn:
            with figures.style(self.width):
                self.drawn[name] = self.chosen[name].draw()
        return self.drawn[name]

    def __contains__(self, name: object) -> bool:
        return name in self.chosen

    def __iter__(self) -> Iterator[str]:
        return iter(self.chosen)

    def __len__(self) -> int:
        return len(self.chosen)

    def save(self, folder: Path) -> dict[str, tuple[str, bytes]]:
        """Write each, and give its caption and PNG."""
        return {
            name: (drawing.caption, figures.save(self[name], folder, name, pdf=not self.is_quick))
            for name, drawing in self.chosen.items()
        }
