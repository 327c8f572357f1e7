"""Showing a run as it trains: a progress bar, lines of validation scores, and TensorBoard."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from stpnt.protocols import Scores
from stpnt_lab.runs.results import Metric
from stpnt_lab.training.events import Events
from stpnt_lab.training.learner import Learner
from stpnt_lab.training.progress import Progress

GATE_POINTS = 500  # in a whole run: a large model has hundreds of curves


class Monitor:
    def __init__(self, bar: Bar, board: Events, learner: Learner) -> None:
        self.bar, self.board, self.measure, self.unit = bar, board, learner.measure, learner.unit
        self.learner, self.gates_due = learner, 0.0
        self.line = bar.add_task("", total=1.0)

    def training(self, progress: Progress, spent: float, lr: float) -> None:
        speed = progress.tokens / progress.seconds
        scalars = {"train/lr": lr, "train/tokens_per_second": speed}
        facts = self.learner.efficiency(speed) | self.learner.diagnostics()
        scalars |= {f"train/{name}": x for name, x in facts.items()}
        if progress.train_curve and progress.train_curve[-1][0] == progress.steps:
            scalars[f"train/{self.measure}"] = progress.train_curve[-1][1]
        if self.learner.gates and spent >= self.gates_due:
            scalars |= _by_head(self.learner.gates)
            self.gates_due = min(1.0, spent + 1 / GATE_POINTS)
        self.board.add(progress.steps, scalars)
        status = f"step {progress.steps:,}  {self.measure} {_latest(progress)}"
        status += f"  {speed:,.0f} {self.unit}/s{self._utilisation(progress)}"
        self.bar.update(self.line, completed=spent, description=status)

    def validation(self, progress: Progress, scores: Scores, criterion: Metric) -> None:
        scalars = {f"valid/{name}": x for name, x in scores.items() if isinstance(x, float)}
        self.board.add(progress.steps, scalars)
        self.bar.console.print(
            f"step {progress.steps:>7,}  {progress.seconds:6.0f} s  "
            f"train {self.measure} {_latest(progress)}  "
            f"valid {criterion.name} {scores[criterion.key]:.4f}"
            + (f" on {progress.valid_sample:,} tokens" if progress.valid_sample else "")
            + ("  (best)" if progress.best_step == progress.steps else "")
            + self._utilisation(progress),
            soft_wrap=True,
        )

    def _utilisation(self, progress: Progress) -> str:
        share = self.learner.efficiency(progress.tokens / progress.seconds).get("mfu")
        return "" if share is None else f"  MFU {share:.1%}"


def _by_head(gates: Mapping[str, list[float]]) -> dict[str, float]:
    """TensorBoard groups by the first part of a tag. It cannot draw an endless half-life."""
    scalars = {}
    for name, values in gates.items():
        layer, _, measure = name.rpartition(".")
        for head, value in enumerate(values):
            if math.isfinite(value):
                scalars[f"{measure}/layer_{layer}/head_{head}"] = value
    return scalars


def _latest(progress: Progress) -> str:
    """An agent has no return before its first episode ends."""
    return f"{progress.train_curve[-1][1]:.4f}" if progress.train_curve else "none yet"


@contextmanager
def watch(events: Path, first_step: int, learner: Learner) -> Iterator[Monitor]:
    console = Console(stderr=True, highlight=False)
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    shown = console.is_terminal or console.is_jupyter
    with Bar(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not shown
    ) as bar:
        yield Monitor(bar, Events(events, first_step), learner)
