"""What a report on agents adds: how quickly and how steadily they learned."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd

from stpnt_lab.reports.charts import Chart, lines
from stpnt_lab.reports.claims import NoVerdict
from stpnt_lab.reports.solving import SolvingReport
from stpnt_lab.runs.results import Metric
from stpnt_lab.runs.run import Run

STRETCHES = 25
AVERAGE = Metric("average_valid_return", "average return", higher_is_better=True, digits=1)
EPISODES = Metric("episodes", "episodes in training", digits=0)
LENGTH = Metric("test_mean_length", "steps in an episode", digits=1)
START_VALUE = Metric("test_start_value", "value at the start", digits=2)
BAR_FACTS = ["solved_return", "steps_to_solve"]


class GymReport(SolvingReport):
    UNITS = ("episodes", "steps")
    FURTHER: ClassVar[dict[Metric, str]] = {
        EPISODES: "Those that ended within the budget.",
        AVERAGE: "Over all validations.",
        Metric(
            "largest_fall", "largest fall", digits=1
        ): "Of the validation return, from its best.",
        LENGTH: "On test.",
        START_VALUE: "Of the agent's best action.",
    }
    UNRANKED = (EPISODES, LENGTH, START_VALUE)
    OPTIONAL_OUTPUTS = (*SolvingReport.OPTIONAL_OUTPUTS, "training-returns")
    curve = Metric("mean_return", "mean return", higher_is_better=True)

    @property
    def solved_means(self) -> str | None:
        """A stored run may say that it solved its task, and not what the bar was."""
        runs = self.runs.reindex(columns=BAR_FACTS)
        if len(bars := runs["solved_return"].dropna().unique()) == 1:
            return f"a mean return of {bars[0]:g}".replace("-", "−")
        return "task.solved_return" if runs.notna().any(axis=None) else None

    def with_solving(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Without the environments that set no bar, since their runs did not fail to reach one."""
        has_bar = runs.reindex(columns=BAR_FACTS).notna().any(axis=1)
        runs = runs[runs["source"].isin(runs["source"][has_bar]) | runs["source"].isna()]
        return runs.assign(is_solved=runs.reindex(columns=BAR_FACTS)["steps_to_solve"].notna())

    def require_same_bar(self, runs: pd.DataFrame) -> None:
        if runs.reindex(columns=BAR_FACTS)["solved_return"].nunique() > 1:
            raise NoVerdict("the two cells have different values of task.solved_return")
        super().require_same_bar(runs)

    def tuning_scores(self) -> tuple[Metric, pd.Series]:
        returns = pd.Series(self.tuning.get(AVERAGE.key), self.tuning.index, float)
        return Metric(AVERAGE.key, "Return over all validations", digits=1), returns

    def charts(self) -> Iterator[Chart]:
        yield from super().charts()
        if len(points := _by_episode(self.finished)):
            figure = lines(self, points, "episode", "return in training")
            extent = ", as far as every seed got" if self.has_seeds else ""
            yield "training-returns", f"Returns by episode{extent}", figure


def _by_episode(runs: pd.DataFrame) -> pd.DataFrame:
    """Mean returns over equal stretches of episodes."""
    points = []
    for _, seeds in runs.groupby("cell", sort=False):
        shared = int(seeds["episodes"].min())
        stretches = [part for part in np.array_split(range(shared), STRETCHES) if len(part)]
        for _, run in seeds.iterrows():
            returns = np.array([value for _, value in Run(run["folder"]).curves["episodes"]])
            points += [
                {**run, "x": part.mean() + 1, "y": returns[part].mean(), "panel": run["column"]}
                for part in stretches
            ]
    return pd.DataFrame(points)
