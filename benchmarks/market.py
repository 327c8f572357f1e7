"""The trading environments beside gym-anytrading, and a million bars from a file to features."""

import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

import trading.market.envs  # noqa: F401  # registers ours
from benchmarks.timing import print_table, race, start
from trading import load_prices
from trading.market import series
from trading.market.features import features
from trading.market.scaler import Scaler

STEPS = 5000


def stepping(env: Any, rows: int = 0) -> Any:
    """An episode of random actions, as the action space gives them."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(STEPS // 10 if rows else STEPS)]

    def episode() -> None:
        env.reset(seed=0)
        for action in actions:
            env.step(action)

    return episode, len(actions) * (rows or 1)


def environments() -> None:
    import gym_anytrading  # noqa: F401

    one = series.nasdaq()
    parts = (series.synthetic(len(one), n).rename(columns={"SYNTHETIC": n}) for n in range(20))
    many = pd.concat(parts, axis=1)

    def ours(kind: str, prices: pd.DataFrame, rows: int = 0, **options: Any) -> Any:
        raw = features(prices)
        options |= {"prices": prices, "features": Scaler.fit(raw)(raw), "cash": 1e9}
        if rows:
            return stepping(gymnasium.make_vec(f"stpnt/{kind}-v0", rows, **options), rows)
        return stepping(gymnasium.make(f"stpnt/{kind}-v0", **options))

    table = one.droplevel(1, axis=1).rename(columns=str.capitalize)
    peer = gymnasium.make("stocks-v0", df=table, window_size=10, frame_bound=(10, len(table)))
    three = many.loc[:, (slice(None), [0, 1, 2])]
    rivals = {
        "gym-anytrading": stepping(peer),
        "one asset": ours("Position", one, shares=1000),
        "one asset, 1,000 at once": ours("Position", one, 1000, shares=1000),
        "3 stocks": ours("Portfolio", three),
        "3 stocks, 1,000 at once": ours("Portfolio", three, 1000),
        "20 stocks": ours("Portfolio", many, heads=True),
        "20 stocks, 1,000 at once": ours("Portfolio", many, 1000, heads=True),
    }
    times = race({name: episode for name, (episode, _) in rivals.items()}, 7)
    speeds = {name: 1000 * steps / times[name] for name, (_, steps) in rivals.items()}
    print_table(
        [
            {
                "environment": name,
                "steps a second": f"{x:,.0f}",
                "ratio": x / speeds["gym-anytrading"],
            }
            for name, x in speeds.items()
        ]
    )


def loading() -> None:
    rows = []
    for bars, tickers in (10_000, 1), (1_000_000, 1), (1_000_000, 200):
        random, each = np.random.default_rng(0), bars // tickers
        close = 100 * np.exp(random.normal(0, 3e-4, bars).cumsum())
        dates = pd.date_range("2000-01-03", periods=each, freq="min" if tickers == 1 else "D")
        table = pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], close.round(3)))
        table = table.assign(volume=random.integers(1, 10**6, bars), date=np.tile(dates, tickers))
        table["ticker"] = np.repeat([f"T{n}" for n in range(tickers)], each)
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(path := Path(folder) / "prices.csv", index=False)
            began = time.perf_counter()
            prices = load_prices(path)
            loaded = time.perf_counter()
            features(prices)
            done = time.perf_counter()
            pd.read_csv(path, parse_dates=["date"])
        seconds = {"load": loaded - began, "features": done - loaded}
        seconds["pandas.read_csv alone"] = time.perf_counter() - done
        rows.append(
            {"bars": f"{bars:,}", "tickers": tickers}
            | {f"{k} (s)": f"{x:.2f}" for k, x in seconds.items()}
        )
    print_table(rows)


if __name__ == "__main__":
    start(__doc__)
    environments()
    loading()
