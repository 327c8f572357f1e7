"""Noticing that dynamic evaluation has diverged, which seldom makes the loss infinite."""

from typing import Any

import torch
from torch import Tensor

from stpnt import DynamicModel, State, Trace

# What one stretch may lose: 1% of the whole text's perplexity, and more than chance in a short one.
TOLERATED_NATS_A_TOKEN, LEAST_TOLERATED_NATS = 0.01, 200.0


class DynamicDiverged(Exception):
    pass


class Watched:
    """Scores one text of `size` tokens as `dynamic` does, with the `frozen` model beside it.

    It raises `DynamicDiverged` once `dynamic` has fallen far behind over any stretch, so that what
    it gained earlier hides nothing.
    """

    def __init__(self, dynamic: DynamicModel, frozen: Any, size: int) -> None:
        self.dynamic, self.frozen, self.head = dynamic, frozen, dynamic.head
        self.tolerated = max(LEAST_TOLERATED_NATS, TOLERATED_NATS_A_TOKEN * size)
        self.behind = 0.0  # in nats, since `dynamic` was furthest ahead

    def token_losses(
        self, tokens: Tensor, targets: Tensor, state: State = None, **flags: Tensor
    ) -> tuple[Tensor, State, Trace]:
        own, other = state or (None, None)
        losses, own, trace = self.dynamic.token_losses(tokens, targets, own, **flags)
        unadapted, other, _ = self.frozen.token_losses(tokens, targets, other, **flags)
        lost = self.behind + (losses - unadapted).flatten().cpu().double().cumsum(0)
        behind = lost - torch.cummin(lost, 0).values.clamp(max=0)
        if not (behind <= self.tolerated).all():  # NaN too
            raise DynamicDiverged
        self.behind = float(behind[-1])
        return losses, (own, other), trace
