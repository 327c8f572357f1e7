"""What logging the gates and the gradient norm adds to a training step."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from benchmarks.timing import print_table, race, start
from stpnt_lab.config import read_config
from stpnt_lab.experiments.base import open_experiment
from stpnt_lab.training.monitor import watch
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.progress import Progress
from stpnt_lab.training.trainer import Trainer

TINY = ["model.width=32", "model.heads=4", "model.depth=1", "task.length=24", "train.batch_size=8"]
CASES = {
    "tiny": ([*TINY, "train.compile=false"], 200),
    "quickstart": (["train.compile=false"], 15),
    "quickstart, compiled": (["train.compile=true"], 15),
}
"""Overrides of `quickstart`, and the number of rounds."""


def up_to_a_log(
    overrides: list[str], device: torch.device, logs_gates: bool, stack: ExitStack
) -> Callable[[], None]:
    """The steps between two logs, and the second log, with no thinning of the gates."""
    experiment = open_experiment(read_config("quickstart", overrides))
    task: Any = experiment.task
    if not logs_gates:
        loss = task.loss
        task.loss = lambda *arguments: (*loss(*arguments)[:2], {})
    torch.manual_seed(0)
    trainer = Trainer(experiment.build_model(), task, experiment.config, device, Processes())
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    monitor, progress = stack.enter_context(watch(folder, 0, trainer)), Progress(seconds=1)

    def run() -> None:
        for _ in range(trainer.log_every):
            trainer.step(progress.steps, 1e-3)
            progress.steps += 1
        trainer.recent()
        if not logs_gates:
            trainer.gradient_norm = None
        monitor.training(progress, 1.0, 1e-3)

    return run


if __name__ == "__main__":
    device, rows = start(__doc__), []
    for name, (overrides, rounds) in CASES.items():
        with ExitStack() as stack:
            sides = {"without": False, "with": True}
            rivals = {x: up_to_a_log(overrides, device, on, stack) for x, on in sides.items()}
            times = race(rivals, rounds)
        steps = {f"ms a step {x}": f"{ms / Trainer.log_every:.2f}" for x, ms in times.items()}
        rows.append(
            {"model": name, **steps, "cost": f"{times['with'] / times['without'] - 1:+.1%}"}
        )
    print_table(rows)
