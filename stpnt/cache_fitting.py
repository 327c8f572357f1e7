"""Fitting a cache's two settings to held-out text, in one pass of the model."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from stpnt.cache import Cache
from stpnt.cache_lookup import mixed
from stpnt.protocols import Trace

FURTHEST_LIFT = 12.0  # log odds beyond which a cache is as good as off, or alone
ROUNDS, LIFTS_A_ROUND = 4, 9


def fit_cache(cache: Cache, read: Callable[[], Iterable[Trace]]) -> None:
    """Set the `sharpening` and the `lift` of `cache` to those that give a text the lowest loss.

    `read()` scores the text with `token_losses` in evaluation mode, and yields the traces. They
    hold what each of the cache's `SHARPENINGS` would copy, and the lift needs no model.
    """
    cache.is_fitting = True
    try:
        parts = [_trials_in(trace) for trace in read()]
    finally:
        cache.is_fitting = False
    trials, log_odds, model_losses = (torch.cat(x) for x in zip(*parts, strict=True))

    def loss(lifts: Tensor) -> Tensor:
        return -mixed(-model_losses, trials, log_odds + lifts).double().mean(0)

    # For every sharpening at once: a grid of lifts, then a finer one around the best.
    lifts, reach = trials.new_zeros(len(cache.SHARPENINGS)), FURTHEST_LIFT
    for _ in range(ROUNDS):
        grid = lifts + torch.linspace(-reach, reach, LIFTS_A_ROUND, device=lifts.device)[:, None]
        losses, places = torch.stack([loss(row) for row in grid]).min(0)
        lifts, reach = grid.gather(0, places[None])[0], 2 * reach / (LIFTS_A_ROUND - 1)
    best = int(losses.argmin())
    cache.sharpening.fill_(cache.SHARPENINGS[best])
    cache.lift.copy_(lifts[best])


def _trials_in(trace: Trace) -> tuple[Tensor, Tensor, Tensor]:
    """[tokens, sharpenings], and twice [tokens, 1]."""
    part = next(name for name in trace if name.endswith("cache.trials")).removesuffix("trials")
    trials = trace[f"{part}trials"].detach().flatten(0, -2)
    log_odds, model_losses = (trace[part + name].detach() for name in ("log_odds", "model_loss"))
    return trials, log_odds.reshape(-1, 1), model_losses.reshape(-1, 1)
