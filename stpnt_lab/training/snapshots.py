"""Keeping the weights at even steps through the budget, for `train.snapshots`."""

import math

from stpnt_lab.runs.run import Run
from stpnt_lab.training.learner import Learner


class Snapshots:
    """The first weights, and `count` more. Each is written before the checkpoint after it."""

    def __init__(self, learner: Learner, run: Run, count: int, step: int, spent: float) -> None:
        self.learner, self.run, self.count = learner, run, count
        self.taken = self._due(spent)
        # A killed process may have got past its checkpoint, and this one may take another path.
        run.remove_snapshots_after(step)
        if step == 0:
            run.write_snapshot(0, learner.weights())

    def keep_if_due(self, step: int, spent: float) -> None:
        if (due := self._due(spent)) > self.taken and self.learner.is_finite():
            self.run.write_snapshot(step, self.learner.weights())
            self.taken = due

    def _due(self, spent: float) -> int:
        return math.floor(spent * self.count + 1e-9)
