"""Reading a run's results: its status, and the one score by which it is ranked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

type Results = dict[str, Any]
"""The content of `results.json`."""


@dataclass(frozen=True)
class Metric:
    """A score, by its `key`. Tables show it times `scale`, with so many `digits`."""

    key: str
    name: str
    higher_is_better: bool = False
    scale: float = 1
    digits: int = 4

    def cost(self, scores: Mapping[str, Any]) -> float:
        """Lower is better."""
        return float(-scores[self.key] if self.higher_is_better else scores[self.key])


LOSS = Metric("loss", "loss")
# Results of the first release name no criterion. It was the first of these that they hold.
FIRST_CRITERIA = {"loss": "loss", "mean_return": "return", "sharpe": "Sharpe"}
# Nor do they name a metric, which likewise was the first of these.
FIRST_METRICS = (
    Metric("sharpe", "Sharpe ratio", higher_is_better=True, digits=2),
    Metric("mean_return", "mean return", higher_is_better=True, digits=1),
    Metric("accuracy", "accuracy (%)", higher_is_better=True, scale=100, digits=2),
    LOSS,
)


def metric_of(results: Results) -> Metric | None:
    """The score by which a finished run is compared, for readers that import no family."""
    named = [Metric(**results["metric"])] if "metric" in results else FIRST_METRICS
    return next((metric for metric in named if metric.key in results["valid"]), None)


def headline(results: Results) -> str:
    """The validation score that chose the run's weights."""
    criteria, scores = results.get("criterion", FIRST_CRITERIA), results["valid"]
    return next(f"{name} {scores[key]:.4f}" for key, name in criteria.items() if key in scores)


def status_of(results: Results | None, has_error: bool) -> str:
    """A run that trained, and then failed in a further evaluation, has failed."""
    status = str(results["status"]) if results else "pending"
    return "failed" if has_error and status != "diverged" else status
