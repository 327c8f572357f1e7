"""The figures of an equity curve. Its first value is the starting cash, so a first loss counts."""

import numpy as np
import pandas as pd

from trading.agents.protocols import Array
from trading.market.accounts import YEAR


def years_of(dates: pd.DatetimeIndex) -> float:
    return float((dates[-1] - dates[0]) / YEAR)


def bars_a_year(dates: pd.DatetimeIndex) -> float:
    """As they really came: 252 for an exchange's days, 365 for a coin's, far more for minutes."""
    return (len(dates) - 1) / years_of(dates)


def returns_of(equity: Array) -> Array:
    """Along the first axis. Ruin is a loss of everything, and nothing follows it."""
    left = equity.clip(min=0) * np.minimum.accumulate(equity > 0)
    return np.divide(left[1:], left[:-1], out=np.ones(left[1:].shape), where=left[:-1] > 0) - 1


def sharpe(returns: Array, frequency: float = 1.0) -> Array:
    """With no interest on cash. Returns that never vary score 0."""
    return ratio(returns.mean(0), returns.std(0, ddof=1)) * frequency**0.5


def ratio(mean: Array, spread: Array) -> Array:
    found: Array = np.divide(mean, spread, out=np.zeros(np.shape(mean)), where=spread > 1e-12)
    return found


def drawdown(equity: Array) -> Array:
    """The share lost since the highest value so far."""
    lost: Array = (1 - equity / np.maximum.accumulate(equity)).clip(max=1)
    return lost


def after_fees(
    equity: Array, dates: pd.DatetimeIndex, management: float = 0.02, performance: float = 0.2
) -> Array:
    """What an investor keeps under two-and-twenty.

    The management fee accrues by the day. The performance fee is on gains above the high-water
    mark; it accrues too, and is paid at the end of each year from the first date.
    """
    years = ((dates - dates[0]) / YEAR).to_numpy()
    growth = (1 + returns_of(equity)) * (1 - management) ** np.diff(years)
    kept, mark = [equity[:1]], equity[0]
    for year in np.split(growth, np.flatnonzero(np.diff(np.ceil(years[1:]))) + 1):
        gross = kept[-1][-1] * year.cumprod()
        kept.append(gross - performance * (gross - mark).clip(min=0))
        mark = max(mark, kept[-1][-1])
    return np.concatenate(kept)


def cagr(equity: Array, dates: pd.DatetimeIndex) -> float:
    with np.errstate(over="ignore"):  # a good hour, compounded over a year
        return float(np.prod(1 + returns_of(equity)) ** (1 / years_of(dates)) - 1)


def summary(equity: Array, dates: pd.DatetimeIndex, traded: float) -> dict[str, float]:
    """`traded` is the value of all purchases and sales."""
    net = after_fees(equity, dates)
    return {
        "sharpe": float(sharpe(returns_of(equity), bars_a_year(dates))),
        "total_return": float(equity[-1] / equity[0] - 1),
        "cagr": cagr(equity, dates),
        "max_drawdown": float(drawdown(equity).max()),
        "turnover": float(traded / equity.clip(min=0).mean() / years_of(dates)),
        "return_after_fees": float(net[-1] / net[0] - 1),
        "cagr_after_fees": cagr(net, dates),
    }
