"""An agent in a Gymnasium environment."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from torch import nn

from stpnt.protocols import Scores, Split
from stpnt_lab.experiments.agents.experiment import AgentExperiment
from stpnt_lab.experiments.agents.networks import build_policy
from stpnt_lab.experiments.agents.settings import require_extra
from stpnt_lab.experiments.base import splits_in
from stpnt_lab.experiments.gym.settings import GymSettings
from stpnt_lab.messages import note
from stpnt_lab.runs.results import Metric, Results
from stpnt_lab.runs.run import Run

if TYPE_CHECKING:
    from stpnt_lab.experiments.gym.task import GymTask


class GymExperiment(AgentExperiment):
    Settings = GymSettings
    metric = Metric("mean_return", "mean return", higher_is_better=True, digits=1)
    criterion = Metric("mean_return", "return", higher_is_better=True)

    @cached_property
    def episodes(self) -> "GymTask":
        require_extra()
        from stpnt_lab.experiments.gym.task import GymTask  # a report needs no Gymnasium

        return GymTask(self.config)

    @property
    def fingerprint(self) -> str:
        return self.episodes.fingerprint

    @cached_property
    def own_code(self) -> dict[str, bytes]:
        return super().own_code | self.episodes.own_sources()

    def build_model(self) -> nn.Module:
        return build_policy(self.config, self.episodes.spaces)

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        return self.episodes.evaluate(model, split)

    def protocol(self) -> Results:
        return {"tokenizer": "observations", "policy": "greedy"} | super().protocol()

    def conclude(self, run: Run, model: nn.Module) -> Results:
        from stpnt_lab.experiments.gym.policy_figure import draw_policy  # it needs Gymnasium

        draw_policy(model, self.episodes, run.figures)
        return {}

    @classmethod
    def summary(cls, results: Results) -> Iterator[str]:
        for split in splits_in(results):
            scores = results[split]
            yield (
                f"{split:<5}  mean return {scores['mean_return']:.2f}  "
                f"lowest {scores['lowest_return']:.2f}  "
                f"({scores['episodes']:,} greedy episodes of {scores['mean_length']:.1f} steps)"
            )

    def rescore(self, trained: Self, keys: Sequence[str], splits: Sequence[Split]) -> Results:
        """The model is built for the environment that it is scored in, so that a misfit shows."""
        for name, source in self.episodes.own_sources().items():
            if (copy := self.run.code / name).is_file() and copy.read_bytes() != source:
                note(f"The environment's code has changed since training. It was {copy}")
        if self.episodes.changes:
            self.episodes.clock = self.run.checkpoint()["progress"]["best_step"]
        return super().rescore(self, keys, splits)

    @classmethod
    def report(cls, path: Path, trust_code: bool) -> Path:
        from stpnt_lab.experiments.gym.report import GymReport  # slow to import

        return GymReport(path, cls.metric).write()
