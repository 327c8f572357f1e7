"""Tuning one cell: rounds of trials, each of which follows from the results of those before.

The runs' folders are all the state there is. A sweep that starts again replays the rounds.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from stpnt_lab.experiments.base import Experiment
from stpnt_lab.runs.results import Results
from stpnt_lab.runs.run import Run
from stpnt_lab.sweeps.cells import Cell
from stpnt_lab.sweeps.job import Job
from stpnt_lab.sweeps.job_maker import JobMaker
from stpnt_lab.sweeps.space import LR, Space, Tune, Values

TIE = 1e-3
"""Costs that differ by less than this share are level."""


@dataclass
class Trial:
    """Its properties are for after its job has ended."""

    values: Values
    job: Job
    experiment: Experiment

    @cached_property
    def status(self) -> str:
        return self.job.status

    @cached_property
    def results(self) -> Results:
        """Without the test scores, so that no choice can depend on them."""
        stored = Run(self.job.folder).results
        return {key: x for key, x in stored.items() if key not in ("test", "folds")}

    @cached_property
    def cost(self) -> float:
        return self.experiment.tuning_cost(self.results) if self.status == "finished" else math.inf

    def is_level_with(self, other: "Trial") -> bool:
        """Once a task is solved, a loss that is lower still says nothing about the settings."""
        if math.isinf(self.cost) or math.isinf(other.cost):
            return False
        is_solved = all(x.experiment.is_perfect(x.results) for x in (self, other))
        return is_solved or math.isclose(self.cost, other.cost, rel_tol=TIE)


class Tuning(ABC):
    def __init__(self, maker: JobMaker, cell: Cell, space: Space, tune: Tune) -> None:
        self.maker, self.cell, self.space, self.tune = maker, cell, space, tune
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        """None until the last round has ended."""

    @abstractmethod
    def next_round(self) -> list[Trial]:
        """Called when all trials so far have ended. An empty round ends the tuning."""

    @abstractmethod
    def rate_verdict(self) -> str | None:
        """`lowest` or `highest` if a better learning rate may lie beyond, or `flat`."""

    def advance(self) -> None:
        """Go as far as the results allow."""
        if not self.maker.can_start(self.cell, self.tune.seed):
            return
        while not self.best and all(trial.job.has_ended for trial in self.trials):
            if more := self.next_round():
                self.trials += more
            else:
                self.best = self.leader

    @property
    def leader(self) -> Trial:
        """Of equals, as when all diverged, the one with the lowest learning rate."""
        return min(self.trials, key=lambda trial: (trial.cost, trial.values.get(LR, 0)))

    def new_trial(self, values: Values) -> Trial:
        job = self.maker.job(self.cell, self.tune.seed, values, is_trial=True)
        return Trial(values, job, self.maker.experiment_of[job.folder])
