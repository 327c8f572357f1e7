"""What a family of experiments tells the shared code. docs/architecture.md walks through it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import torch
from torch import nn

from stpnt import Task
from stpnt.protocols import Scores, Split
from stpnt_lab import hardware
from stpnt_lab.config.schema import Config, TaskSettings
from stpnt_lab.experiments.registry import experiment_class
from stpnt_lab.messages import UserError, note
from stpnt_lab.models.layers import with_resolved_layers
from stpnt_lab.models.stack import load_weights
from stpnt_lab.runs.results import LOSS, Metric, Results
from stpnt_lab.runs.run import Run
from stpnt_lab.training.gpu_paths import GpuPath, machine_fingerprint, use_kernels
from stpnt_lab.training.learner import Learner
from stpnt_lab.training.placement import Demand, demand_of
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.trainer import Trainer
from stpnt_lab.user_code.classes import sources_of
from tasks.tokenizer import Tokenizer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type FilePath = str | os.PathLike[str]
SPLITS: tuple[Split, ...] = ("valid", "test")


@dataclass(frozen=True)
class InspectOptions:
    """The arguments of `stpnt_lab.inspect`."""

    text: str | None = None
    file: FilePath | None = None
    tokens: int = 20_000
    start: int = 0
    shown: int | None = None
    ticker: str | None = None
    figures: str | Sequence[str] = "all"
    width: str | float | None = None
    heads: Sequence[str] | None = None


class Findings(Protocol):
    """What `stpnt_lab.inspect` returns."""

    @property
    def figures(self) -> "Mapping[str, Figure]": ...

    def summary(self) -> list[str]: ...

    def save(self, folder: FilePath, title: str = ...) -> Path: ...


class Experiment(ABC):
    """One config's data, model, learner and scores. Data is read when it is first needed.

    A subclass gives `Settings`, `task`, `fingerprint` and `build_model`. The rest has defaults.
    """

    Settings: ClassVar[type[TaskSettings]] = TaskSettings
    """The keys of `task`, with their defaults and checks."""
    metric: ClassVar[Metric] = LOSS
    """The score that a report compares."""
    criterion: Metric = LOSS
    """The validation score that picks the weights to keep, and a sweep's learning rate."""
    evaluation_keys: ClassVar[Sequence[str]] = ("eval.*", "task.*", "model.backend", "device")
    """What `stpnt evaluate` may override."""
    uses_trainer = True
    """False if `learner` gives another, which then takes the plain path on a GPU."""
    takes_several_processes = True
    takes_claims = True
    """False where the seeds' spread is not all the luck in a score, so they cannot settle one."""
    reports_after_training = False
    is_sized_whole = False
    """True if a sweep's `size.parameters` counts all of the model, and not its stack alone."""

    def __init__(self, config: Config, stored: Run | None = None) -> None:
        """`stored` is this experiment's own run, if its model is to be loaded from there."""
        self.config, self.stored = config, stored
        parents = [Run(path) for path in map(config.value_of, config.PARENT_KEYS) if path]
        self.parent = parents[0] if parents else None

    @classmethod
    def variant_for(cls, config: Config) -> type["Experiment"]:
        """For a family whose settings choose among subclasses."""
        return cls

    # Its inputs, which are its identity.

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the data, which does not depend on the seed."""

    def scored_data(self) -> Results | None:
        """All that scores depend on besides the run's files and code. None forbids reusing them."""
        return None

    @cached_property
    def own_code(self) -> dict[str, bytes]:
        """The user's files that it runs, by their names in a run's `code` folder."""
        references = dict.fromkeys(self.config.own_classes().values())
        return {name: x for reference in references for name, x in sources_of(reference).items()}

    @cached_property
    def first_weights(self) -> str | None:
        """Their checksum. None if the run starts from no other, or that one is gone."""
        has_weights = self.parent and self.parent.weights_file.is_file()
        return self.parent.weights_checksum() if self.parent and has_weights else None

    # Training.

    @property
    def task(self) -> Task:
        """The batches, the loss and the scores."""
        raise NotImplementedError(f"{type(self).__name__} needs a task, or a learner of its own")

    @property
    def tokenizer(self) -> Tokenizer | None:
        return None

    @abstractmethod
    def build_model(self) -> nn.Module:
        """With fresh weights. Given `stored`, it should not need the data."""

    def initialise(self, model: nn.Module) -> Results:
        """Set the weights that a new run starts from. Returns facts to record about them."""
        if self.parent:
            load_weights(model, self.parent)
        return {}

    def resume(self, model: nn.Module, run: Run) -> None:
        """Restore what `initialise` decided besides the weights, before `run` goes on training."""
        return None

    def learner(
        self, model: nn.Module, device: torch.device, group: Processes, path: GpuPath | None = None
    ) -> Learner:
        return Trainer(model, self.task, self.config, device, group, path)

    def folds(self) -> Sequence[Self]:
        """Each is trained as a run of its own, and then `join_folds` is called."""
        return []

    def join_folds(self, run: Run) -> None:
        raise NotImplementedError

    def demand(self, model: nn.Module) -> Demand:
        return demand_of(self.config, model, self.config.train.batch_size * self.config.length)

    def memory_advice(self) -> str:
        train = self.config.train
        return (
            f"Raise train.accumulation (now {train.accumulation}), which divides each batch and "
            f"keeps its gradient, or set train.checkpoint_activations=true. Or lower "
            f"train.batch_size ({train.batch_size}), task.length ({self.config.length}), "
            f"eval.batch_size or model.width ({self.config.model.width})"
        )

    # Scores, and what is stored with them.

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        return self.task.evaluate(model, split)

    def evaluate_together(self, model: nn.Module, split: Split, group: Processes) -> Scores:
        """Every process calls this and gets the scores. Override it to divide the work."""
        scores: Scores = group.gather(self.evaluate(model, split) if group.leads else None)[0]
        return scores

    def validation_sample_size(self, trained_tokens: int) -> int | None:
        """The tokens to read in a validation after training on so many. None means all."""
        return None

    def evaluate_sample(self, model: nn.Module, size: int, group: Processes) -> Scores:
        """As `evaluate_together`, on `size` tokens of validation data: the same ones every time."""
        raise NotImplementedError

    def protocol(self) -> Results:
        """All that a reported score depends on, besides the weights and the data."""
        return {"precision": "float32"}

    def training_facts(self) -> Results:
        return {}

    def non_embedding(self, model: nn.Module) -> nn.Module:
        return getattr(model, "stack", model)

    def save_assets(self, run: Run) -> None:
        """Store whatever a later `build_model` or `evaluate` needs besides the weights."""
        if self.tokenizer:
            run.write_tokenizer(self.tokenizer)

    def conclude(self, run: Run, model: nn.Module) -> Results:
        """Called after the test. It may store files of its own, and add to the results."""
        return {}

    @property
    def uses_learning_rate(self) -> bool:
        """If not, a sweep does not tune it. This must not need the data."""
        return True

    def tuning_cost(self, results: Results) -> float:
        return self.criterion.cost(results["valid"])

    def is_perfect(self, results: Results) -> bool:
        """Whether validation leaves nothing to gain, so that a sweep need try no further rates."""
        return bool(results["valid"].get("accuracy") == 1)

    @classmethod
    def summary(cls, results: Results) -> Iterator[str]:
        """The lines that the command line prints."""
        for split in splits_in(results):
            scores = [f"{key} {x:.4f}" for key, x in results[split].items() if isinstance(x, float)]
            yield "  ".join([f"{split:<5}", *scores])

    # Using a stored run.

    @property
    def run(self) -> Run:
        assert self.stored is not None
        return self.stored

    def load_model(self) -> nn.Module:
        """The stored run's best weights, in evaluation mode, on the device that suits them."""
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            model = self.build_model()
        load_weights(model, self.run)
        device = hardware.pick_device(self.config.device)
        if device.type == "cpu" or self.demand(model) == "cpu":
            return model.eval()
        if self.config.model.backend == "auto" and self.run.results_file.is_file():
            path = GpuPath(**self.run.results["train"].get("gpu_path", {}))
            if path.kernels and path.checked_on == machine_fingerprint(self.own_code, device):
                use_kernels(model)
        return model.to(device).eval()

    def rescore(self, trained: Self, keys: Sequence[str], splits: Sequence[Split]) -> Results:
        """For `stpnt evaluate`, which overrode `keys`. `trained` has the task that the run had."""
        model = trained.load_model()
        self.require_same_data(keys)
        with hardware.evaluating(model):
            scores = self.held_out_scores(model, splits)
        return scores | {"fingerprints": {"data": self.fingerprint}}

    def require_same_data(self, keys: Sequence[str]) -> None:
        """As the stored run had, unless one of the overridden `keys` asks for other data."""
        if self.fingerprint != self.run.manifest["data"]:
            if not any(key.startswith("task.") for key in keys):
                raise UserError(
                    f"the data changed since {self.run.folder} was trained. "
                    "To score it all the same, name it with task.path or --text"
                )
            note("This is not the data that the run was trained on.")

    def held_out_scores(self, model: nn.Module, splits: Sequence[Split] = SPLITS) -> Results:
        return {split: self.evaluate(model, split) for split in splits}

    def score_file(self, file: Path, keys: Sequence[str]) -> Scores:
        raise UserError(f"only a run on text can score a file; this is {self.config.task.kind}")

    def sample(self) -> str | None:
        """Something to show when training has ended."""
        return None

    def inspect(self, options: InspectOptions) -> Findings:
        raise UserError(f"inspect has nothing to show for task.kind={self.config.task.kind}")

    @classmethod
    def report(cls, path: Path, trust_code: bool) -> Path:
        """Write the report on a run or a sweep, and return its page."""
        from stpnt_lab.reports.report import Report  # pandas and the figures are slow to import

        return Report(path, cls.metric).write()


def splits_in(results: Results) -> list[Split]:
    """`stpnt evaluate` may have scored only one."""
    return [split for split in SPLITS if split in results]


def open_experiment(config: Config, stored: Run | None = None) -> Experiment:
    """Its `config` has every option of every layer written out."""
    family: Any = experiment_class(type(config.task))
    experiment: Experiment = family.variant_for(config)(with_resolved_layers(config), stored)
    return experiment
