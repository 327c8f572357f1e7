"""What a reader of a backtest should know before trusting its figures."""

from collections.abc import Iterator

import numpy as np

from stpnt_lab.markets.desk import Session
from trading.market.prices import summarise
from trading.market.settings import Costs

SURVIVORS = (
    "This is a simulation. A list of today's tickers carries survivorship bias: it leaves out "
    "the companies that failed, which flatters every strategy that buys."
)
RUINED = "The strategy lost everything, whatever its Sharpe ratio says."
FULLY_INVESTED = 0.8


def terms_of(costs: Costs) -> str:
    when = "next bar's open" if costs.fill == "next-open" else "close that they were decided on"
    cap = f", up to {100 * costs.volume_share:g}% of the volume" if costs.volume_share else ""
    return (
        f"Orders fill at the {when}{cap}, with {100 * costs.commission:g}% commission, "
        f"{costs.fee:g} a trade, {100 * costs.impact:g}% impact and {100 * costs.borrow:g}% a year "
        "to borrow."
    )


def cautions(session: Session, first_bar: int) -> list[str]:
    """About that session, and about the prices from `first_bar` on."""
    return [*_of_trading(session), *summarise(session.desk.prices.iloc[first_bar:])[1]]


def _of_trading(session: Session) -> Iterator[str]:
    task, played, held = session.desk.task, session.played, session.held
    if played.equity[-1, 0] <= 0:
        yield RUINED
    longs = played.holdings["wanted"][played.holdings["side"] > 0]
    if task.shares and (longs < task.shares).any():
        yield f"The cash did not always buy {task.shares:,} shares, so some longs were smaller."
    closes = held.market.quotes["close"][held.bars.start + 1 : held.bars.stop]
    invested = np.mean((held.holdings["shares"] * closes).sum(1) / held.equity[1:, 0])
    if not task.shares and invested < FULLY_INVESTED:
        yield (
            f"Buy-and-hold was only {invested:.0%} invested on average. Late listings, too little "
            "task.cash for whole shares, and task.costs.volume_share can each hold it back."
        )
    if task.env == "portfolio":
        yield (
            "A portfolio buys equal numbers of shares, so prices set its weights, and adjusted "
            "prices hold later splits. Buy-and-hold has equal weights."
        )
    if len(played.bars) < played.frequency / 2:
        yield "The period is under half a year, so figures by the year are far extrapolated."
