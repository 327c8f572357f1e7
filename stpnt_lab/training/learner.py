"""What the training loop drives: the supervised `Trainer`, or whatever a family learns with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stpnt.protocols import Scores, Split
from stpnt_lab.hardware import evaluating
from stpnt_lab.runs.run import Run
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.progress import Progress

Evaluate = Callable[[nn.Module, Split], Scores]


class Learner(ABC):
    model: nn.Module
    """The one that is validated and kept."""
    device = torch.device("cpu")
    group = Processes()
    precision, compiled = "float32", False
    measure, unit = "loss", "tokens"
    """What its training curve shows, and what its speed counts."""
    stride = 1
    """The steps of the budget that one `step` takes."""
    tokens_per_step, steps_per_epoch, log_every, state_bytes = 1, 1, 1, 0
    keeps_last = False
    """Whether the last weights are kept in place of the best: earlier scores may not compare."""
    gates: Mapping[str, list[float]] = {}
    """Each head's `0.decay`, `0.gain`, `0.half_life`, ... in the step that `recent` ended on."""

    @abstractmethod
    def step(self, number: int, lr: float, spent: float) -> None:
        """`spent` is the share of the budget that is gone."""

    def recent(self) -> float | None:
        """The measure's mean in training since the last call, if there is any."""
        return None

    def diagnostics(self) -> dict[str, float]:
        """What else TensorBoard should show of the latest step."""
        return {}

    def efficiency(self, speed: float) -> dict[str, float]:
        """`tflops` and `mfu` at this many tokens a second, as far as they are known."""
        return {}

    def validate(self, evaluate: Evaluate) -> Scores:
        with evaluating(self.model):
            return evaluate(self.model, "valid")

    def weights(self) -> dict[str, Tensor]:
        """A copy on the CPU, fit to be stored."""
        return {
            name: weight.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, weight in self.model.state_dict().items()
        }

    def is_finite(self) -> bool:
        return all(bool(parameter.isfinite().all()) for parameter in self.model.parameters())

    def conclude(self, run: Run, progress: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its own facts of training, and its own curves."""
        return {}, {}

    def state_dict(self) -> dict[str, Any]:
        """All that the next step depends on."""
        return {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        return None
