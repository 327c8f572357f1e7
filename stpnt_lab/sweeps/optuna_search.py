"""A budget of trials, drawn by optuna's tree-structured Parzen estimator (Bergstra et al., 2011).

Rounds have a fixed size, and a trial is only compared with earlier rounds. So the order in which
runs end, and with it the number of workers, changes nothing.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from stpnt_lab.messages import UserError
from stpnt_lab.runs.run import Run
from stpnt_lab.sweeps.cells import describe
from stpnt_lab.sweeps.pruning import Pruning
from stpnt_lab.sweeps.space import LR, Choices, Range, Values
from stpnt_lab.sweeps.tuning import Trial, Tuning

RANDOM_TRIALS = 8
MOST_DRAWS = 1000
EDGE = 0.1
"""The share of a range that counts as its end."""


def distribution_of(choices: Choices) -> BaseDistribution:
    """That of a list is over its indices, since optuna takes no lists or mappings as values."""
    if isinstance(choices, list):
        return CategoricalDistribution(range(len(choices)))
    low, high, log, step = choices.low, choices.high, choices.log, choices.step
    if choices.is_whole:
        return IntDistribution(int(low), int(high), log, int(step or 1))
    return FloatDistribution(low, high, log, step)


class OptunaSearch(Tuning):
    @cached_property
    def study(self) -> optuna.Study:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces each study
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=self.tune.seed)
        study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        return study

    @cached_property
    def random_sampler(self) -> optuna.samplers.RandomSampler:
        return optuna.samplers.RandomSampler(self.tune.seed + 1 & 0xFFFFFFFF)

    @cached_property
    def asked(self) -> list[tuple[optuna.Trial, Trial]]:
        """The round in progress."""
        return []

    def next_round(self) -> list[Trial]:
        for question, trial in self.asked:
            self._tell(question, trial)
        self.asked.clear()
        pruning = self._pruning()
        for _ in range(min(self.tune.parallel, self.tune.budget(self.space) - len(self.trials))):
            if not (drawn := self._draw()):
                break
            trial = self.new_trial(drawn[1])
            trial.job = replace(trial.job, pruning=pruning)
            self.asked.append((drawn[0], trial))
        if not (self.trials or self.asked):
            raise UserError(f"in {describe(self.cell)}: tune's values give no valid config")
        return [trial for _, trial in self.asked]

    def _draw(self) -> tuple[optuna.Trial, Values] | None:
        """Values that are new and valid together. The estimator would only repeat a refused one."""
        tried = [trial.values for trial in self.trials + [trial for _, trial in self.asked]]
        distributions = {key: distribution_of(choices) for key, choices in self.space.items()}
        estimator = self.study.sampler
        for attempt in range(MOST_DRAWS):
            self.study.sampler = self.random_sampler if attempt else estimator
            question = self.study.ask(distributions)
            self.study.sampler = estimator
            values = {key: _value(x, question.params[key]) for key, x in self.space.items()}
            if values not in tried and self.maker.allows(self.cell, values):
                return question, values
            self.study.tell(question, state=TrialState.FAIL)
        return None

    def _tell(self, question: optuna.Trial, trial: Trial) -> None:
        """Optuna ranks a pruned trial by how far it got, and one that reported nothing last."""
        if math.isfinite(trial.cost):
            self.study.tell(question, trial.cost)
            return
        if stop := trial.job.pruned_at:
            question.report(stop["cost"], round(1000 * stop["share"]))
        self.study.tell(question, state=TrialState.PRUNED)

    def _pruning(self) -> Pruning | None:
        finished = [trial for trial in self.trials if trial.status == "finished"]
        if not (self.tune.prune and finished):
            return None
        sign = -1 if finished[0].experiment.criterion.higher_is_better else 1
        curves = (Run(trial.job.folder).curves["valid"] for trial in finished)
        return Pruning(sign, [[sign * value for _, value in curve] for curve in curves if curve])

    def rate_verdict(self) -> str | None:
        rates, best = self.space.get(LR), self.leader
        if rates is None:
            return None
        if math.isinf(best.cost):
            return "lowest"
        if best.experiment.is_perfect(best.results):
            return None
        scored = [trial for trial in self.trials if math.isfinite(trial.cost)]
        if len(scored) > 1 and all(map(best.is_level_with, scored)):
            return "flat"
        if isinstance(rates, Range):
            position = rates.position(best.values[LR])
            return "lowest" if position < EDGE else "highest" if position > 1 - EDGE else None
        ends = {min(rates): "lowest", max(rates): "highest"}
        return ends.get(best.values[LR]) if len(rates) > 1 else None


def _value(choices: Choices, drawn: Any) -> Any:
    return choices[drawn] if isinstance(choices, list) else choices.nearest(drawn)
