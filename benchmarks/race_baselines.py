"""The baselines of `benchmarks.race`: their models, their training and their scores."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.language_model import gpt2
from stpnt.ops import head_loss
from tasks.text import Reading, TextTask, Tokens

WARM_UP = 0.05
TIED_STD = 0.1
SCORED_AT_ONCE = 4096
RATE_FACTOR, MOST_RATES = 2, 9


@dataclass(frozen=True)
class Baseline:
    kind: Literal["lstm", "gpt-2"]
    width: int
    depth: int
    batch_size: int
    length: int
    lr: float
    """The best that is known, and the middle of the list that a search begins with."""
    embedding: int | None = None
    """The width of an LSTM's own input embedding. Without one, the head is the embedding."""


@dataclass(frozen=True)
class Mode:
    bf16: bool = False
    compiled: bool = False

    def __str__(self) -> str:
        return f"{'bf16' if self.bf16 else 'float32'}, {'compiled' if self.compiled else 'eager'}"


class Recurrent(nn.Module):
    def __init__(self, baseline: Baseline, vocab_size: int) -> None:
        super().__init__()
        inputs = baseline.embedding or baseline.width
        self.head = nn.Parameter(TIED_STD * torch.randn(vocab_size, baseline.width))
        self.embedding = self.head
        if baseline.embedding:
            self.embedding = nn.Parameter(torch.randn(vocab_size, inputs))
        self.lstm = nn.LSTM(inputs, baseline.width, baseline.depth, batch_first=True)

    def forward(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        hidden, state = self.lstm(F.embedding(tokens, self.embedding), state)
        return hidden, tuple(x.detach() for x in state)

    def read(self, inputs: Tensor) -> Iterator[Tensor]:
        """What the head sees of each token, with the state carried through the whole text."""
        state = None
        for block in inputs.split(SCORED_AT_ONCE):
            hidden, state = self(block[None], state)
            yield hidden[0]


class Transformer(nn.Module):
    def __init__(self, baseline: Baseline, vocab_size: int) -> None:
        super().__init__()
        self.length = baseline.length
        shape = baseline.width, baseline.width // 32, baseline.depth
        self.body: Any = gpt2(*shape, vocab_size, self.length).transformer
        self.head = self.body.wte.weight

    def forward(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        return self.body(tokens, use_cache=False).last_hidden_state, None

    def read(self, inputs: Tensor) -> Iterator[Tensor]:
        """Windows overlap, so that each token after the first few has half a window behind it."""
        stride = self.length // 2
        padded = F.pad(inputs, (0, self.length))
        windows = padded.unfold(0, self.length, stride)
        yield self(windows[:1], None)[0][0, :-stride]
        for rows in windows.split(SCORED_AT_ONCE // self.length):
            yield self(rows, None)[0][:, -stride:].flatten(0, 1)


class Entrant:
    """A baseline with AdamW. It gets our batches, our first output bias and our fused loss."""

    def __init__(self, baseline: Baseline, text: TextTask, mode: Mode) -> None:
        torch.manual_seed(0)
        is_recurrent = baseline.kind == "lstm"
        kind = Recurrent if is_recurrent else Transformer
        self.model, self.mode = kind(baseline, text.tokenizer.vocab_size), mode
        self.bias = nn.Parameter(text.log_frequencies())
        self.parameters = [*self.model.parameters(), self.bias]
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": 0.1},
            {"params": [p for p in self.parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        reading = Reading(baseline.length, baseline.batch_size, carry_state=is_recurrent)
        self.task = TextTask(text.splits, text.tokenizer, reading, reading, seed=0)
        self.objective = torch.compile(self._loss, dynamic=False) if mode.compiled else self._loss
        self.steps, self.state = 0, None

    def _loss(self, inputs: Tensor, targets: Tensor, state: Any) -> tuple[Tensor, Any]:
        hidden, state = self.model(inputs, state)
        head = self.model.head, self.bias
        return head_loss.mean_loss(hidden.flatten(0, 1), *head, targets.flatten()), state

    def step(self, lr: float = 0.0) -> None:
        inputs, targets, continues = self.task.batch(self.steps)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.mode.bf16):
            loss, self.state = self.objective(
                inputs.contiguous(), targets.contiguous(), self.state if continues else None
            )
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps += 1

    def train(self, lr: float, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        """A linear warm-up, and a linear decay to 0."""
        for _ in range(2):  # with and without a state, so that any compiling is off its clock
            self.step()
        began = clock()
        while (spent := (clock() - began) / seconds) < 1:
            self.step(lr * min(spent / WARM_UP, (1 - spent) / (1 - WARM_UP)))

    @torch.no_grad()
    def loss_on(self, tokens: Tokens) -> float:
        """The mean over every token, in float32, as our own runs are scored."""
        stream = torch.from_numpy(np.append(self.task.tokenizer.start, tokens)).long()
        total, targets = 0.0, stream[1:]
        for hidden in self.model.read(stream[:-1]):
            wanted, targets = targets[: len(hidden)], targets[len(hidden) :]
            if len(wanted):  # the last windows may hold only padding
                head = self.model.head, self.bias
                total += float(head_loss.token_losses(hidden[: len(wanted)], *head, wanted).sum())
        return total / len(tokens)


def search_rates(loss_at: Callable[[float], float], middle: float) -> dict[float, float]:
    """The loss at each learning rate tried, best first. The list grows until that is inside it."""
    losses: dict[float, float] = {}
    untried = [middle / RATE_FACTOR, middle, middle * RATE_FACTOR]
    while True:
        for lr in untried:
            loss = loss_at(lr)
            losses[lr] = loss if math.isfinite(loss) else math.inf
        ranked = sorted(losses, key=lambda lr: (losses[lr], lr))
        if min(losses) < ranked[0] < max(losses):
            return {lr: losses[lr] for lr in ranked}
        if len(losses) >= MOST_RATES:
            raise RuntimeError(f"the best learning rate is still at an end of the list: {losses}")
        is_lowest = ranked[0] == min(losses)
        untried = [ranked[0] / RATE_FACTOR if is_lowest else ranked[0] * RATE_FACTOR]
