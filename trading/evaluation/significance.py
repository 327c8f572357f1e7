"""Is a higher Sharpe ratio more than luck? Returns are [bars, seeds]."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from trading.agents.protocols import Array
from trading.evaluation.metrics import ratio, sharpe

DRAWS, LEVEL = 4000, 0.95
FEWEST_SEEDS, FEWEST_BARS = 3, 60
BETTER, WORSE, UNKNOWN = "better", "worse", "cannot tell"


class Difference(NamedTuple):
    """In the annual Sharpe ratio, as a mean over seeds."""

    mean: float
    low: float
    high: float
    seeds: int
    bars: int

    @property
    def verdict(self) -> str:
        if self.seeds < FEWEST_SEEDS:
            return f"{UNKNOWN}: under {FEWEST_SEEDS} seeds"
        if self.bars < FEWEST_BARS:
            return f"{UNKNOWN}: under {FEWEST_BARS} bars"
        return BETTER if self.low > 0 else WORSE if self.high < 0 else UNKNOWN


def paired_difference(
    ours: Array, theirs: Array, frequency: float, comparisons: int = 1, seed: int = 0
) -> Difference:
    """Each draw resamples the seeds, and blocks of bars, alike for both sides.

    The intervals of so many `comparisons` hold together at LEVEL (Bonferroni). A few seeds make a
    poor bootstrap, so an interval is never narrower than Student's over the seeds alone.
    """
    from arch.bootstrap import StationaryBootstrap

    both = np.stack(np.broadcast_arrays(ours, theirs), 1)
    bars, _, seeds = both.shape
    random, tail = np.random.default_rng(seed), (1 - LEVEL) / 2 / comparisons
    blocks = StationaryBootstrap(_block_length(both), np.arange(bars), seed=random)
    powers = np.stack([both, both**2], 1).reshape(bars, -1)
    drawn = np.empty(DRAWS)
    for draw in range(DRAWS):
        weights = np.bincount(blocks.update_indices(), minlength=bars) / bars
        mean, square = (weights @ powers).reshape(2, 2, seeds)
        first, second = ratio(mean, np.sqrt((square - mean**2).clip(min=0) * bars / (bars - 1)))
        drawn[draw] = (first - second)[random.integers(seeds, size=seeds)].mean()
    low, high = np.quantile(drawn * frequency**0.5, [tail, 1 - tail])

    by_seed = np.subtract(*sharpe(both, frequency))
    if seeds >= FEWEST_SEEDS:
        half = stats.t.ppf(1 - tail, seeds - 1) * stats.sem(by_seed)
        low, high = min(low, by_seed.mean() - half), max(high, by_seed.mean() + half)
    return Difference(float(by_seed.mean()), float(low), float(high), seeds, bars)


def _block_length(both: Array) -> int:
    """Politis and White's for the gap in returns, and at least the cube root of the bars."""
    from arch.bootstrap import optimal_block_length

    gap = (both[:, 0] - both[:, 1]).mean(1)
    usable = len(gap) >= FEWEST_BARS and np.count_nonzero(gap) >= FEWEST_BARS // 2
    optimal = optimal_block_length(gap)["stationary"].fillna(0).iloc[0] if usable else 0
    return math.ceil(max(optimal, len(gap) ** (1 / 3)))


def deflated(
    ratio_a_bar: float, bars: int, skew: float, kurtosis: float, trials: int, variance: float
) -> float:
    """The chance that the true ratio is above the best that so many trials would give by luck.

    Bailey and López de Prado (2014). `variance` is that of the trials' ratios.
    """
    quantiles = stats.norm.ppf([1 - 1 / trials, 1 - 1 / (trials * math.e)])
    best = quantiles @ [1 - np.euler_gamma, np.euler_gamma] if trials > 1 else 0.0
    spread = 1 - skew * ratio_a_bar + (kurtosis - 1) / 4 * ratio_a_bar**2
    score = (ratio_a_bar - best * variance**0.5) * ((bars - 1) / max(spread, 1e-12)) ** 0.5
    return float(stats.norm.cdf(score))


def deflated_sharpe(returns: Array, trials: int) -> float:
    """Of the mean seed, among independent trials with no skill. One that never trades scores 0."""
    active = returns[:, returns.std(0) > 1e-12]
    if not active.size:
        return 0.0
    shape = stats.skew(active).mean(), stats.kurtosis(active, fisher=False).mean()
    return deflated(sharpe(returns).mean(), len(returns), *shape, trials, 1 / (len(returns) - 1))


def has_edge(over_holding: Difference, deflated_chance: float) -> bool:
    return over_holding.verdict == BETTER and deflated_chance >= LEVEL
