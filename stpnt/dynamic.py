"""Dynamic evaluation (Krause et al. 2018): a model learns from the text that it scores."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from stpnt import boundaries
from stpnt import state as states
from stpnt.protocols import State, Trace
from stpnt.replay import Replay


class Rates(NamedTuple):
    """The settings of dynamic evaluation. Each holds for a weight of average RMS gradient."""

    lr: float = 0.1
    decay: float = 0.002
    """The share of the way back to the stored weight that is taken at each step."""
    damping: float = 0.3
    """Krause's ε over the mean RMS gradient. The larger it is, the closer the step is to SGD's."""


class DynamicModel:
    """Scores text with a copy of `model`, which takes a gradient step after every `segment` tokens.

    A segment is scored before anything is learned from it, and `model` itself never changes. With
    r as a weight's RMS gradient over the mean of all, and θ₀ as its stored value, the step is

        θ ← θ - lr (1 + damping) / (r + damping) ∇θ + min(1, decay r) (θ₀ - θ)

    Call `measure` once with batches of training text, and then `restart` before each text.
    """

    def __init__(self, model: nn.Module, segment: int) -> None:
        if segment < 1:
            raise ValueError(f"a segment must have at least 1 token, not {segment}")
        self.model: Any = copy.deepcopy(model).eval().requires_grad_()
        self.rnns = [part for part in self.model.modules() if isinstance(part, nn.RNNBase)]
        self.segment = segment
        self.weights: list[Tensor] = list(self.model.parameters())
        self.stored = [weight.detach() for weight in model.parameters()]
        self.relative_rms = [torch.ones_like(weight) for weight in self.stored]
        self.restart(Rates())

    @property
    def head(self) -> Tensor:
        """The model's output weights."""
        head: Tensor = self.model.head
        return head

    def measure(self, batches: Iterable[tuple[Tensor, Tensor, Tensor | None]]) -> None:
        """Find each weight's RMS gradient, from batches of (tokens, targets, starts or None)."""
        squares = [torch.zeros_like(weight) for weight in self.stored]
        for tokens, targets, starts in batches:
            gradients = self._score(tokens, targets, None, None, starts)[1]
            torch._foreach_addcmul_(squares, gradients, gradients)
        roots = [x.sqrt_() for x in squares]
        mean = torch.stack([x.sum() for x in roots]).sum() / sum(x.numel() for x in roots)
        self.relative_rms = [x.div_(mean) for x in roots]

    @torch.no_grad()
    def restart(self, rates: Rates) -> None:
        """Go back to the stored weights, and learn at these rates from now on."""
        lr, decay, damping = rates
        torch._foreach_copy_(self.weights, self.stored)
        self.steps = [-lr * (1 + damping) / (r + damping) for r in self.relative_rms]
        self.pulls = [(decay * r).clamp(max=1) for r in self.relative_rms]
        self.replay = Replay(self._score)

    def token_losses(
        self, tokens: Tensor, targets: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        """As a model's. The rows are learned from in order, so each must follow the one above."""
        rows = []
        for row in (slice(n, n + 1) for n in range(len(tokens))):
            carried, segments = states.index(state, row), []
            for start in range(0, tokens.shape[1], self.segment):
                place = row, slice(start, start + self.segment)
                flags = [None if x is None else x[place] for x in (mask, starts)]
                losses, carried, trace = self._step(tokens[place], targets[place], carried, *flags)
                segments.append(states.detach((losses, trace)))
            losses, trace = _joined(segments, 1)
            rows.append((losses, states.detach(carried), trace))
        results: tuple[Tensor, State, Trace] = _joined(rows, 0)
        return results

    @torch.no_grad()
    def _step(
        self, tokens: Tensor, targets: Tensor, state: State, *flags: Tensor | None
    ) -> tuple[Tensor, State, Trace]:
        is_usual = state is not None and tokens.shape[1] == self.segment and flags[0] is None
        score = self.replay if is_usual else self._score
        results: tuple[Tensor, State, Trace]
        results, gradients = score(tokens, targets, state, *flags)
        torch._foreach_lerp_(self.weights, self.stored, self.pulls)
        torch._foreach_addcmul_(self.weights, self.steps, gradients)
        return results

    @torch.enable_grad()
    def _score(
        self, tokens: Tensor, targets: Tensor, state: State,
        mask: Tensor | None, starts: Tensor | None,
    ) -> tuple[tuple[Tensor, State, Trace], list[Tensor]]:  # fmt: skip
        for rnn in self.rnns:  # cuDNN has no backward pass in evaluation mode
            rnn.training, rnn.dropout = True, 0
        results = self.model.token_losses(tokens, targets, state, **boundaries.given(mask, starts))
        loss = results[0].sum() / self.segment  # so that a short segment takes a short step
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        return states.detach(results), [x.contiguous() for x in gradients]


def _joined(parts: list[Any], axis: int) -> Any:
    def join(*leaves: Any) -> Any:
        return torch.cat(leaves, axis) if isinstance(leaves[0], Tensor) else leaves[0]

    return pytree.tree_map(join, *parts)
