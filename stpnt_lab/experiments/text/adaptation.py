"""The three ways for a model to adapt to the text that it scores, and fitting their settings."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stpnt import CachedModel, DynamicModel, LanguageModel, WithNeuralCache, fit_cache
from stpnt.cache import FIRST_SHARPNESS, Cache, NeuralCache
from stpnt.dynamic import Rates
from stpnt.protocols import Scores
from stpnt_lab.config.schema import Config, EvalConfig
from stpnt_lab.hardware import evaluating
from stpnt_lab.messages import UserError, note
from stpnt_lab.runs.results import Results
from stpnt_lab.training.learner import Evaluate
from stpnt_lab.training.trainer import Trainer
from tasks.text import TextTask, Tokens, read, score

MOST_FITTED = 2**16  # validation tokens that a cache's two settings are fitted on
RMS_BATCHES, RMS_TOKENS = 32, 1024
SEGMENTS_A_CALL = 128
# The search multiplies or divides one rate at a time by these.
FACTORS = {"lr": 3.0, "damping": 3.0, "decay": 4.0}
MOST_MOVES, LEAST_GAIN = 6, 1e-4


class CalibratingTrainer(Trainer):
    """Fits the two settings of `model.cache` before each validation, so the weights keep them.

    On training text the model is surer of itself than elsewhere, so the cache learns to copy less
    than it should.
    """

    task: TextTask

    def validate(self, evaluate: Evaluate) -> Scores:
        assert isinstance(self.model, CachedModel)
        with self.autocast(), evaluating(self.model):
            tokens = self.task.splits["valid"][:MOST_FITTED]
            blocks = read(self.model, tokens, self.task.tokenizer.start, self.task.evaluation)
            fit_cache(self.model.cache, lambda: (trace for _, trace in blocks))
        return super().validate(evaluate)


class Adapted:
    """A model with `eval.cache` and `eval.dynamic`, fitted on the task's validation text.

    `settings` records what was fitted. The model itself is left as it is.
    """

    def __init__(self, model: LanguageModel, task: TextTask, config: EvalConfig) -> None:
        self.task, self.reading, self.valid = task, task.evaluation, task.splits["valid"]
        self.scorer: Any = model
        self.settings: Results = {}
        self.rates = Rates()
        if isinstance(model, CachedModel):
            self._record(model.cache)
        with evaluating(model):
            if config.cache:
                self.scorer = WithNeuralCache(model, config.cache)
                self._fit(self.scorer.cache, self.valid[:MOST_FITTED])
            if config.dynamic:
                self._make_dynamic(config)
                if copied := getattr(self.scorer.model, "cache", None):  # it now has less to add
                    self._fit(copied, self.valid[: config.dynamic_tokens])

    @property
    def results(self) -> Results:
        return {"fitted": self.settings} if self.settings else {}

    def score(self, tokens: Tokens) -> Scores:
        """Each text begins from the stored weights."""
        scores = self._score(tokens)
        if "dynamic" in self.settings and not math.isfinite(scores["loss"]):
            raise UserError(
                f"dynamic evaluation diverged at the learning rate {self.rates.lr:.3g}. The stored "
                "weights are untouched: use `stpnt evaluate` with a lower eval.dynamic_lr, or with "
                "more eval.dynamic_tokens to tune it on"
            )
        return scores

    def _score(self, tokens: Tokens) -> Scores:
        is_dynamic = isinstance(self.scorer, DynamicModel)
        if is_dynamic:
            self.scorer.restart(self.rates)
        with evaluating(self.scorer.model if is_dynamic else self.scorer):
            return score(self.scorer, tokens, self.task.tokenizer, self.reading)

    def _fit(self, fitted: Cache, tokens: Tokens) -> None:
        if isinstance(self.scorer, DynamicModel):
            self.scorer.restart(self.rates)
        blocks = read(self.scorer, tokens, self.task.tokenizer.start, self.reading)
        fit_cache(fitted, lambda: (trace for _, trace in blocks))
        self._record(fitted)

    def _record(self, fitted: Cache) -> None:
        sharpening, lift = float(fitted.sharpening), float(fitted.lift)
        if isinstance(fitted, NeuralCache):
            mix = 1 / (1 + math.exp(-lift))
            self.settings["cache"] = {"theta": FIRST_SHARPNESS * sharpening, "mix": mix}
        else:
            self.settings["model_cache"] = {"sharpening": sharpening, "lift": lift}

    def _make_dynamic(self, config: EvalConfig) -> None:
        segment, tokens = config.dynamic_segment, self.valid[: config.dynamic_tokens]
        if self.reading.carry_state:  # so that no segment is cut short by the end of a call
            self.reading = replace(self.reading, length=segment, batch_size=SEGMENTS_A_CALL)
        self.scorer = DynamicModel(self.scorer, segment)
        self.scorer.measure(_training_batches(self.task, self.scorer.head.device))

        def loss_at(rates: Rates) -> float:
            self.rates = rates
            scores = self._score(tokens)
            said = ", ".join(f"{name} {value:.3g}" for name, value in rates._asdict().items())
            note(f"Dynamic evaluation with {said}: validation loss {scores['loss']:.4f}")
            return float(scores["loss"]) if math.isfinite(scores["loss"]) else math.inf

        wanted = {name: getattr(config, f"dynamic_{name}") for name in Rates._fields}
        given = {name: value for name, value in wanted.items() if value is not None}
        free = [name for name in FACTORS if name not in given]
        self.rates = _search(loss_at, Rates(**given), free)
        self.settings["dynamic"] = self.rates._asdict() | {"tuned": free}


def protocol(config: Config) -> Results:
    """Which of the three a score used."""
    used = {
        "model_cache": config.model.cache,
        "cache": config.eval.cache,
        "dynamic_segment": config.eval.dynamic and config.eval.dynamic_segment,
    }
    return {name: size for name, size in used.items() if size}


def summary(results: Results) -> Iterator[str]:
    fitted = results.get("text", results).get("fitted", {})
    for name, key, words in (
        ("model_cache", "model_cache", "Plastic cache of {:,} tokens"),
        ("cache", "cache", "Neural cache of {:,} tokens"),
        ("dynamic", "dynamic_segment", "Dynamic evaluation every {:,} tokens"),
    ):
        if size := results["protocol"].get(key):
            values = [f"{k} {x:.3g}" for k, x in fitted.get(name, {}).items() if k != "tuned"]
            yield ", ".join([words.format(size), *values]) + "."


def _training_batches(
    task: TextTask, device: torch.device
) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
    """Windows from all over the training text, the same for every seed."""
    text, random = task.splits["train"], np.random.default_rng(0)
    length = min(task.training.length, RMS_TOKENS, len(text) - 1)
    for _ in range(RMS_BATCHES):
        firsts = random.integers(len(text) - length, size=(RMS_TOKENS // length, 1))
        windows = torch.from_numpy(text[firsts + np.arange(length + 1)].astype(np.int64)).to(device)
        inputs = windows[:, :-1]
        yield inputs, windows[:, 1:], task.training.starts(inputs).get("starts")


def _search(loss_at: Callable[[Rates], float], best: Rates, free: list[str]) -> Rates:
    """Move each free rate for as long as that helps, and at last the learning rate more finely."""
    loss_at = cache(loss_at)
    moves = [(name, FACTORS[name]) for name in free]
    for name, factor in moves + [(name, factor**0.5) for name, factor in moves if name == "lr"]:
        for step in (1 / factor, factor):
            before = best
            for _ in range(MOST_MOVES):
                moved = best._replace(**{name: getattr(best, name) * step})
                if loss_at(best) < math.inf and loss_at(moved) > loss_at(best) - LEAST_GAIN:
                    break
                best = moved
            if best != before:
                break
    return best
