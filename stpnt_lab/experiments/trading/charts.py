"""Figures of trading."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from stpnt_lab.figures import COLOURS, new_figure
from stpnt_lab.reports.charts import ONE_COLUMN, legend_below, wrapped
from trading.evaluation.backtest import Backtest
from trading.evaluation.metrics import drawdown

HOLDING: dict[str, Any] = {"color": "0.45", "linewidth": 1, "label": "buy-and-hold"}
MOST_TICKERS, MOST_BARS, MOST_POINTS = 4, 1500, 4000


def label_dates(axes: Axes, most: int = 9) -> None:
    most = max(most, 6)  # with fewer, some spans of dates have no interval that suits them
    locator = AutoDateLocator(minticks=2, maxticks=most)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    axes.grid(axis="y", alpha=0.25)
    axes.margins(x=0)


def gains(curve: Any) -> Any:
    return curve / curve[0] - 1


def equity(
    periods: Mapping[str, tuple[Backtest, Backtest]],
    random: Backtest,
    shaded: Sequence[str],
    width: float,
) -> Figure:
    """Two panels for each period. `random` belongs to the last."""
    across = 1 if width <= ONE_COLUMN else 2 if len(periods) == 4 else len(periods)
    down = len(periods) // across
    figure = new_figure(width, 3.2 * down)
    grid = figure.subplots(2 * down, across, height_ratios=[5, 2] * down, squeeze=False)
    panels = zip(grid[::2].flat, grid[1::2].flat, strict=True)
    for (top, bottom), (name, pair) in zip(panels, periods.items(), strict=True):
        top.sharex(bottom)
        top.tick_params(labelbottom=False)
        own = {"color": COLOURS[0], "linewidth": 1.1, "label": "strategy", "zorder": 3}
        for played, look in zip(pair, (own, HOLDING), strict=True):
            top.plot(played.dates, gains(played.equity[:, 0]), **look)
            bottom.plot(played.dates, -drawdown(played.equity[:, 0]), **look)
        top.set_title(name)
        for axes in (top, bottom):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.set_facecolor("#fdf0e3" if name in shaded else "white")
            axes.tick_params(labelsize=7 if across > 2 else None)
            label_dates(axes, round(1.5 * width / across))
        top.xaxis.get_offset_text().set_visible(False)
    some = slice(None, None, 1 + len(random.dates) // MOST_POINTS)
    band = np.quantile(gains(random.equity[some]), [0.05, 0.95], axis=1)
    label = "random trades, 5% to 95%"
    top.fill_between(random.dates[some], *band, color=COLOURS[5], alpha=0.2, lw=0, label=label)
    for axes, label in zip(grid[:, 0], ["return", "drawdown"] * down, strict=True):
        axes.set_ylabel(label)
    legend_below(figure, *top.get_legend_handles_labels())
    return figure


def price_and_trades(axes: Axes, played: Backtest, ticker: int, steps: slice, x: Any) -> None:
    """`x` places the bars of the whole backtest."""
    closes = played.market.prices["close"].iloc[played.bars.start : played.bars.stop, ticker]
    axes.plot(x[steps], closes.to_numpy()[steps], color="0.25", linewidth=0.8)
    done, delay = played.holdings[steps, ticker], played.market.terms.costs.fill == "next-open"
    places = x[int(delay) :][steps][: len(done)]
    for sign, marker, colour, label in ((1, "^", COLOURS[2], "buy"), (-1, "v", COLOURS[1], "sell")):
        own = done["traded"] * sign > 0
        look: dict[str, Any] = {"color": colour, "linewidth": 0}
        axes.scatter(
            places[own], done["price"][own], 16, marker=marker, label=label, zorder=3, **look
        )
        axes.fill_between(
            places, 0, done["shares"] * sign > 0, step="post", alpha=0.1,
            transform=axes.get_xaxis_transform(), label="long" if sign > 0 else "short", **look,
        )  # fmt: skip
    axes.set_ylabel(played.market.tickers[ticker][:30])


def trades(played: Backtest, width: float) -> Figure:
    tickers = played.market.tickers
    shown = min(len(tickers), MOST_TICKERS)
    figure = new_figure(width, 0.8 + 1.7 * shown)
    for ticker, axes in enumerate(figure.subplots(shown, sharex=True, squeeze=False)[:, 0]):
        price_and_trades(axes, played, ticker, slice(MOST_BARS), played.dates)
        label_dates(axes, round(1.5 * width))
    legend_below(figure, *axes.get_legend_handles_labels())
    limits = [f"{shown} of {len(tickers)} tickers"] * (shown < len(tickers))
    limits += [f"{MOST_BARS:,} of {len(played.bars):,} bars"] * (len(played.bars) > MOST_BARS)
    if limits:
        note = f"The first {' and '.join(limits)}. trades.csv has every trade."
        axes.set_xlabel(wrapped(note, width - 0.6))
    return figure
