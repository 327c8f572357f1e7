"""Showing a run as it trains: a progress bar, lines of validation scores, and TensorBoard."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from torch.utils.tensorboard import SummaryWriter

from stpnt.protocols import Scores
from stpnt_lab.training.progress import Progress


class Monitor:
    def __init__(self, bar: Bar, board: SummaryWriter) -> None:
        self.bar, self.board = bar, board
        self.line = bar.add_task("", total=1.0)

    def training(self, progress: Progress, spent: float, lr: float) -> None:
        step, loss = progress.train_curve[-1]
        speed = progress.tokens / progress.seconds
        for name, value in (("loss", loss), ("lr", lr), ("tokens_per_second", speed)):
            self.board.add_scalar(f"train/{name}", value, step)
        status = f"step {step:,}  loss {loss:.3f}  {speed:,.0f} tokens/s"
        self.bar.update(self.line, completed=spent, description=status)

    def validation(self, progress: Progress, scores: Scores) -> None:
        for name, value in scores.items():
            if isinstance(value, float):
                self.board.add_scalar(f"valid/{name}", value, progress.steps)
        self.bar.console.print(
            f"step {progress.steps:>7,}  {progress.seconds:6.0f} s  "
            f"train loss {progress.train_curve[-1][1]:.4f}  valid loss {scores['loss']:.4f}"
            + ("  (best)" if progress.best_step == progress.steps else "")
        )


@contextmanager
def watch(events: Path, first_step: int) -> Iterator[Monitor]:
    console = Console(stderr=True, highlight=False)
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    shown = console.is_terminal or console.is_jupyter
    with ExitStack() as stack:
        bar = Bar(
            *columns, console=console, transient=True, refresh_per_second=2, disable=not shown
        )
        # Steps that a killed process logged after its last checkpoint are taken again.
        board = SummaryWriter(str(events), purge_step=first_step + 1, flush_secs=5)
        yield Monitor(stack.enter_context(bar), stack.enter_context(board))
