"""Toy tasks: each split draws its examples from a generator."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray
from torch import nn

from stpnt.protocols import Split
from stpnt_lab.experiments.base import SPLITS, Experiment, Findings, InspectOptions, splits_in
from stpnt_lab.experiments.tokens import build_token_model
from stpnt_lab.experiments.toy.settings import (
    EXAMPLE_COUNTS,
    BitsSettings,
    SymbolSettings,
    ToySettings,
)
from stpnt_lab.messages import UserError
from stpnt_lab.models.stack import build_vector_model
from stpnt_lab.runs.results import Metric, Results
from tasks.adapt_art import AdaptART
from tasks.art import ART
from tasks.bits import BitTask
from tasks.chain import Chain
from tasks.copying import Copy
from tasks.generated import NO_QUERY, Examples, GeneratedTask, Generator, TooFewExamples
from tasks.mqar import MQAR
from tasks.parity import Parity
from tasks.recall import RecallTask
from tasks.tokenizer import Tokenizer, symbol_tokenizer

if TYPE_CHECKING:
    from stpnt_lab.inspection.passages import Passage

GENERATORS = {
    "art": ART,
    "adapt-art": AdaptART,
    "mqar": MQAR,
    "parity": Parity,
    "copy": Copy,
    "repeat-copy": Copy,
    "chain": Chain,
}
FINGERPRINTED_EXAMPLES = 256


class ToyExperiment(Experiment):
    metric = Metric("accuracy", "accuracy (%)", higher_is_better=True, scale=100, digits=2)
    Task: ClassVar[type[RecallTask | BitTask]]

    @property
    def settings(self) -> ToySettings:
        return cast(ToySettings, self.config.task)

    def generator(self, split: str) -> Generator:
        """`test_lengths` stands for `lengths` in the test split, and so on."""
        given = self.settings.model_dump(exclude={"kind", "disjoint", *EXAMPLE_COUNTS.values()})
        shared = [key for key in given if not key.startswith(("valid_", "test_"))]
        options = {key: given.get(f"{split}_{key}") or given[key] for key in shared}
        generator: Generator = GENERATORS[self.settings.kind](**options)
        return generator

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Of the symbols, or of the names of the input's channels."""
        own = symbol_tokenizer(self.generator("train").symbols)
        source = self.stored or self.parent
        if source and source.tokenizer().vocabulary() != own.vocabulary():
            raise UserError("this task has other symbols than the run was trained on")
        return own

    @cached_property
    def task(self) -> GeneratedTask:
        settings, train = self.settings, self.config.train
        try:
            task = self.Task(
                {split: self.generator(split) for split in EXAMPLE_COUNTS},
                {split: getattr(settings, key) for split, key in EXAMPLE_COUNTS.items()},
                train.batch_size,
                self.config.eval.batch_size or train.batch_size // train.accumulation,
                self.config.seed,
                settings.disjoint,
            )
        except TooFewExamples as error:
            raise UserError(
                f"this {settings.kind} task is too small to split: {error}. Make its examples "
                "larger, or set task.disjoint=false to score on examples that training has seen"
            ) from None
        if any((task.examples(split).targets == NO_QUERY).all() for split in SPLITS):
            raise UserError("the task asks no query: raise task.length, task.query or its examples")
        return task

    @cached_property
    def fingerprint(self) -> str:
        """Runs that differ only in their seed draw from one distribution, and are compared."""
        unused = None if self.task.divided_splits else {"disjoint"}
        return hashlib.sha256(self.settings.model_dump_json(exclude=unused).encode()).hexdigest()

    def initialise(self, model: nn.Module) -> Results:
        if self.task.steps_per_epoch == 0:
            raise UserError("task.train_examples is too short for one batch of train.batch_size")
        return super().initialise(model)

    def protocol(self) -> Results:
        reading = {"tokenizer": "symbols", "length": self.config.length, "carry_state": False}
        return reading | super().protocol()

    @classmethod
    def summary(cls, results: Results) -> Iterator[str]:
        for split in splits_in(results):
            scores = results[split]
            line = (
                f"{split:<5}  accuracy {scores['accuracy']:.2%}  loss {scores['loss']:.4f} nats  "
                f"({scores['tokens']:,} queries, majority class {scores['majority_rate']:.2%})"
            )
            if "bit_error" in scores:
                line += f"  bits wrong {scores['bit_error']:.3%}"
            if "ponder_steps" in scores:
                line += f"  ponder steps {scores['ponder_steps']:.2f}"
            yield line
        for name in ("kind", "distance") if "test" in results else ():
            if groups := results["test"][f"by_{name}"].items():
                accuracies = ", ".join(f"{level}: {x['accuracy']:.1%}" for level, x in groups)
                yield f"test by {name}: {accuracies}"

    def rescore(self, trained: Self, keys: Sequence[str], splits: Sequence[Split]) -> Results:
        _ = self.tokenizer  # refuses other symbols
        limit = trained.config.length
        if self.config.model.preset == "thesis" and self.config.length > limit:
            raise UserError(f"this model has absolute positions for {limit} tokens only")
        return super().rescore(trained, keys, splits)

    @abstractmethod
    def passage(self, options: InspectOptions) -> "Passage":
        """The text given, or else the start of the validation examples."""

    def inspect(self, options: InspectOptions) -> Findings:
        from stpnt_lab.inspection import inspection, ponder_figures  # slow to import

        passage = self.passage(options)
        subject = inspection.Subject(
            passage,
            note=f"{len(passage.tokens):,} tokens, in examples of {passage.reset_every:,}.",
            score=lambda model: self.evaluate(model, "valid"),
            difficulty=lambda scores, *_: ponder_figures.difficulty_of_queries(scores()),
            scored_passage=self.passage(InspectOptions()),
        )
        return inspection.inspect_subject(self, subject, options)

    @classmethod
    def report(cls, path: Path, trust_code: bool) -> Path:
        from stpnt_lab.experiments.toy.report import ToyReport  # slow to import

        return ToyReport(path, cls.metric).write()


class RecallExperiment(ToyExperiment):
    """Symbols come in, and a symbol is the answer."""

    Task = RecallTask

    def build_model(self) -> nn.Module:
        return build_token_model(self.config, self.tokenizer.vocab_size)

    def passage(self, options: InspectOptions) -> "Passage":
        from stpnt_lab.inspection.passages import Passage, given_tokens

        ids = given_tokens(self.tokenizer, options)
        ids = self.task.examples("valid").inputs.flatten()[: options.tokens] if ids is None else ids
        return Passage.of_tokens(ids, self.tokenizer, self.config.length)


class BitsExperiment(ToyExperiment):
    """Vectors come in, and a word of bits is the answer."""

    Task = BitTask

    def build_model(self) -> nn.Module:
        outputs = cast(BitsSettings, self.settings).outputs
        return build_vector_model(self.config, self.tokenizer.vocab_size, outputs)

    def passage(self, options: InspectOptions) -> "Passage":
        from stpnt_lab.inspection.passages import Passage, check_options

        check_options(options)
        if options.text is not None or options.file is not None:
            raise UserError(f"{self.settings.kind} reads vectors, not text; leave the text out")
        examples = self.task.examples("valid").inputs
        length = examples.shape[1]
        steps = np.concatenate(examples[: -(-options.tokens // length)])
        generator = cast(Parity | Copy | Chain, self.task.generators["valid"])
        labels = [f" {generator.spell(step)}" for step in steps]  # with a space, as words have
        return Passage(labels, steps, length)


class SymbolExperiment(RecallExperiment):
    """The base for a toy task of your own: give `Settings`, `symbols` and `generate`."""

    Settings = SymbolSettings
    symbols: Sequence[str]
    """The name of each token, by its number."""

    @abstractmethod
    def generate(
        self, random: np.random.Generator, count: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Inputs and targets, each [count, length]. A target of `NO_QUERY` is not scored."""

    def generator(self, split: str) -> Generator:
        return _OwnGenerator(self)

    @cached_property
    def fingerprint(self) -> str:
        """By its examples, since the settings do not say what `generate` does."""
        digest = hashlib.sha256(self.settings.model_dump_json(exclude={"kind"}).encode())
        examples = self.generator("train")(np.random.default_rng(0), FINGERPRINTED_EXAMPLES)
        digest.update(examples.inputs.tobytes() + examples.targets.tobytes())
        return digest.hexdigest()


class _OwnGenerator:
    kinds = ("all",)
    min_entropy = 0.0  # it is unknown, so the splits are always kept apart

    def __init__(self, experiment: SymbolExperiment) -> None:
        self.symbols, self.generate = experiment.symbols, experiment.generate
        self.length = experiment.config.length

    def __call__(self, random: np.random.Generator, count: int) -> Examples:
        inputs, targets = (np.asarray(x, np.int64) for x in self.generate(random, count))
        if not inputs.shape == targets.shape == (count, self.length):
            raise UserError(
                f"generate must give two arrays [count, task.length], here {[count, self.length]}, "
                f"not {list(inputs.shape)} and {list(targets.shape)}"
            )
        used = np.append(inputs, targets[targets != NO_QUERY])
        if not 0 <= used.min() <= used.max() < len(self.symbols):
            raise UserError(f"generate must give symbols from 0 to {len(self.symbols) - 1}")
        return Examples.blank(count, self.length)._replace(inputs=inputs, targets=targets)
