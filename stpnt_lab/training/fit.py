"""Spending the budget: step, log, validate, save. It knows no task or layer by name."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from stpnt_lab.hardware import evaluating
from stpnt_lab.messages import Interrupted, UserError
from stpnt_lab.run_folder import Run
from stpnt_lab.training.monitor import Monitor
from stpnt_lab.training.optimizers import learning_rate
from stpnt_lab.training.progress import Budget, Progress
from stpnt_lab.training.trainer import Trainer

LOG_EVERY = 10


class Diverged(UserError):
    """The loss or a weight is no longer finite. Nothing of it was saved."""


def fit(trainer: Trainer, progress: Progress, run: Run, monitor: Monitor | None) -> None:
    """Train until the budget is spent. `monitor` is None in every process but the first."""
    config, group = trainer.config, trainer.group
    budget = Budget(config, trainer.task.steps_per_epoch)
    tokens_per_step = math.prod(trainer.task.batch(0).inputs.shape[:2])
    losses: list[Tensor] = []
    saved_at = progress.seconds

    with _deferred_signals() as received:
        while progress.validations < config.validations:
            began = time.perf_counter()
            # The middle of the step, so that neither the first nor the last has a rate of 0.
            lr = learning_rate(config, budget.spent(progress.steps + 0.5, progress.seconds))
            losses.append(trainer.step(progress.steps, lr))
            progress.steps += 1
            progress.tokens += tokens_per_step
            logging = progress.steps % LOG_EVERY == 0
            if logging:  # waits for a GPU, so its work is on the clock
                _record(losses, progress, trainer)

            elapsed = time.perf_counter() - began if group.leads else 0.0
            elapsed, stop_signal = group.maximum(elapsed, max(received, default=0))
            progress.seconds += elapsed
            spent = budget.spent(progress.steps, progress.seconds)
            due = math.floor(spent * config.validations + 1e-9)
            validating = due > progress.validations
            overdue = progress.seconds - saved_at >= config.checkpoint_seconds
            saving = validating or overdue or stop_signal

            if saving and losses:
                began = time.perf_counter()
                _record(losses, progress, trainer)
                waited = time.perf_counter() - began if trainer.device.type == "cuda" else 0.0
                progress.seconds += group.maximum(waited)[0]
            if monitor and (logging or saving):
                monitor.training(progress, spent, lr)
            if saving and not trainer.is_finite():
                raise _diverged("a weight", progress)
            if validating:
                progress.validations = due
                _validate(trainer, progress, monitor)
            if saving:
                _save(trainer, progress, run)
                saved_at = progress.seconds
            if stop_signal:
                raise Interrupted(
                    f"Saved at step {progress.steps:,} in {run.folder}. The same command resumes.",
                    int(stop_signal),
                )


def _diverged(what: str, progress: Progress) -> Diverged:
    return Diverged(
        f"training diverged: {what} is not finite by step {progress.steps:,}. "
        "Any earlier checkpoint is untouched. A lower train.lr may help"
    )


def _record(losses: list[Tensor], progress: Progress, trainer: Trainer) -> None:
    by_process = trainer.group.gather(float(torch.stack(losses).mean()))
    loss = sum(by_process) / len(by_process)
    losses.clear()
    if not math.isfinite(loss):
        raise _diverged("the loss", progress)
    progress.train_curve.append((progress.steps, loss))


def _validate(trainer: Trainer, progress: Progress, monitor: Monitor | None) -> None:
    scores = None
    if trainer.group.leads:
        with evaluating(trainer.model), trainer.autocast():
            scores = trainer.task.evaluate(trainer.model, "valid")
    scores = trainer.group.gather(scores)[0]
    if not math.isfinite(scores["loss"]):
        raise _diverged("the validation loss", progress)
    progress.valid_curve.append((progress.steps, scores["loss"]))
    if scores["loss"] < progress.best_scores["loss"]:
        progress.best_step, progress.best_scores = progress.steps, scores
        progress.best_weights = {
            name: weight.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, weight in trainer.model.state_dict().items()
        }
    if monitor:
        monitor.validation(progress, scores)


def _save(trainer: Trainer, progress: Progress, run: Run) -> None:
    """The checkpoint holds the best weights too, so that one atomic write keeps all in step."""
    checkpoint = {"trainer": trainer.state_dict(), "progress": vars(progress)}
    if trainer.group.leads:
        run.write_checkpoint(checkpoint)
        if progress.best_step == progress.steps:
            run.write_weights(progress.best_weights)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold Ctrl-C and SIGTERM until the step has ended. A second Ctrl-C acts at once."""
    received: list[int] = []

    def defer(number: int, _: object) -> None:
        if (
            number == signal.SIGINT
            and number in received
            and not torch.distributed.is_initialized()
        ):
            raise KeyboardInterrupt
        received.append(number)

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
