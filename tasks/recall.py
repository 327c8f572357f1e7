"""What ART, AdaptART and MQAR share: sequences of symbols, some of which ask a question."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from stpnt import Batch, State, Trace
from stpnt.protocols import Scores, Split

NO_QUERY = -100
NO_BINDING = 0
STREAMS = {"train": 0, "valid": 1, "test": 2, "order": 3}
ENDLESS_EPOCH = 100_000  # examples, where every batch is new


class Examples(NamedTuple):
    """Each [examples, length]. The last three matter only where the target is not NO_QUERY."""

    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]
    distances: NDArray[np.int64]
    """Tokens from the value that answers to the query, or NO_BINDING."""
    kinds: NDArray[np.int64]
    """Indices into the generator's `kinds`."""

    @classmethod
    def blank(cls, count: int, length: int) -> "Examples":
        inputs, targets, distances, kinds = np.zeros((4, count, length), np.int64)
        targets[:] = NO_QUERY
        return cls(inputs, targets, distances, kinds)


class Generator(Protocol):
    @property
    def symbols(self) -> Sequence[str]: ...

    @property
    def kinds(self) -> Sequence[str]: ...

    def __call__(self, random: np.random.Generator, count: int) -> Examples: ...


def key_names(count: int) -> list[str]:
    return [chr(ord("a") + n) if count <= 26 else f"k{n}" for n in range(count)]


def distinct(random: np.random.Generator, rows: int, size: int, of: int) -> NDArray[np.int64]:
    """[rows, size]: in each row, `size` different numbers below `of`, in random order."""
    if size * size > of:
        return random.random((rows, of)).argsort(1)[:, :size]
    drawn = random.integers(of, size=(rows, size))  # few of many: redraw the rows with a repeat
    while (repeats := (np.diff(np.sort(drawn), axis=1) == 0).any(1)).any():
        drawn[repeats] = random.integers(of, size=(repeats.sum(), size))
    return drawn


class RecallTask:
    """`sizes` gives the examples in each split. A training size of None makes every batch new."""

    def __init__(
        self,
        generate: Generator,
        sizes: dict[str, int | None],
        batch_size: int,
        eval_batch_size: int,
        seed: int,
    ) -> None:
        self.generate, self.sizes, self.seed = generate, sizes, seed
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self.examples = functools.cache(self._examples)
        self._order = functools.lru_cache(maxsize=1)(self._shuffled)

    def _random(self, stream: str, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, STREAMS[stream], number])

    def _examples(self, split: str) -> Examples:
        return self.generate(self._random(split), self.sizes[split] or 0)

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        return self._random("order", epoch).permutation(self.sizes["train"] or 0)

    @property
    def steps_per_epoch(self) -> int:
        return (self.sizes["train"] or max(ENDLESS_EPOCH, self.batch_size)) // self.batch_size

    def batch(self, step: int) -> Batch:
        if self.sizes["train"] is None:
            inputs, targets = self.generate(self._random("train", step), self.batch_size)[:2]
        else:
            epoch, position = divmod(step, self.steps_per_epoch)
            rows = self._order(epoch)[position * self.batch_size :][: self.batch_size]
            inputs, targets = (part[rows] for part in self.examples("train")[:2])
        return Batch(torch.from_numpy(inputs), torch.from_numpy(targets), continues=False)

    def loss(
        self, model: Any, inputs: Tensor, targets: Tensor, state: State
    ) -> tuple[Tensor, State, Trace]:
        """Each sequence counts the same, so it does not matter how a batch's rows are divided."""
        logits, state, trace = model(inputs, state)
        losses = _losses(logits, targets)
        return (losses.sum(1) / (targets != NO_QUERY).sum(1).clamp(min=1)).mean(), state, trace

    def evaluate(self, model: Any, split: Split) -> Scores:
        examples, device = self.examples(split), next(model.parameters()).device
        asked = examples.targets != NO_QUERY
        total, guesses = 0.0, []
        batches = (torch.from_numpy(x).to(device).split(self.eval_batch_size) for x in examples[:2])
        for inputs, targets in zip(*batches, strict=True):
            logits = model(inputs)[0]
            total += float(_losses(logits, targets).double().sum())
            guesses.append(logits[targets != NO_QUERY].argmax(-1).cpu().numpy())

        answers, distances, kinds = (part[asked] for part in examples[1:])
        right = np.concatenate(guesses) == answers
        loss = total / len(answers)
        bands = np.frexp(distances - 1)[1]  # 1, 2, 3-4, 5-8, ...
        bound = distances != NO_BINDING

        def among(chosen: NDArray[np.bool_]) -> Scores:
            return {"accuracy": float(right[chosen].mean()), "tokens": int(chosen.sum())}

        return {
            "loss": loss,
            "perplexity": math.exp(loss) if loss < 700 else math.inf,
            "tokens": len(answers),
            "accuracy": float(right.mean()),
            "majority_rate": float(np.bincount(answers).max() / len(answers)),
            "by_kind": {self.generate.kinds[k]: among(kinds == k) for k in np.unique(kinds)},
            "by_distance": {
                f"{2 ** (band - 1) + 1}-{2**band}" if band > 1 else str(2**band): among(
                    bound & (bands == band)
                )
                for band in np.unique(bands[bound]).tolist()
            },
        }


def _losses(logits: Tensor, targets: Tensor) -> Tensor:
    flat = F.cross_entropy(
        logits.flatten(0, 1), targets.flatten(), ignore_index=NO_QUERY, reduction="none"
    )
    return flat.view(targets.shape)
