import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import stpnt_lab
from stpnt_lab import UserError
from stpnt_lab.cli import app
from stpnt_lab.config import read_config
from stpnt_lab.experiments.trading.backtests import Backtests
from stpnt_lab.experiments.trading.cautions import cautions
from stpnt_lab.experiments.trading.desk import Session
from stpnt_lab.experiments.trading.folds import folds_of
from stpnt_lab.experiments.trading.records import record_of
from stpnt_lab.experiments.trading.walk_forward import runs_of
from stpnt_lab.runs.run import Run
from stpnt_lab.training import loop as fit
from trading.evaluation.backtest import backtest
from trading.market import series
from trading.strategies.rules import BUY_AND_HOLD, CASH, RandomTrades, Schedule

BARS, TEST_FROM = 400, 300
DATES = series.synthetic(BARS, 0).index
AGENT = ["train.max_steps=640", "agent.warm_up=160", "train.validations=2", "task.episode=30"]
FORECASTER = [
    "task.strategy=forecaster",
    "train.max_steps=6",
    "train.validations=2",
    "task.length=8",
]
PONDER_DNC = "model.layers=[{kind: ponder-dnc, max_ponder: 2, rows: 4, row_width: 4}]"
STRATEGIES = {
    "table": [*AGENT, "agent.kind=q-learning", "model.layers=[]", "task.components=2"],
    "mlp": [*AGENT, "model.layers=[]", "task.env=portfolio", "agent.standardise=true"],
    "heads": [*AGENT, "task.env=portfolio", "task.heads=true", "model.layers=[lstm]"],
    "stpnt": [*AGENT, "task.reward=exit"],
    "forecaster": [*FORECASTER, "task.components=3"],
    "ponder-dnc": [*FORECASTER, PONDER_DNC],
    "forest": ["task.strategy=forest", "task.trees=3"],
    "folds": [*FORECASTER, "task.folds=2", "task.rolling=true"],
}


def table_of(tickers=2, strength=0.0, bars=BARS):
    parts = []
    for n in range(tickers):
        part = series.synthetic(bars, n, 1, strength).droplevel(1, axis=1)
        parts.append(part.assign(ticker=f"T{n}", volume=1e6, pe=part["close"] / 7))
    return pd.concat(parts).reset_index().drop(index=[50, 310])


def write(table, path):
    table.to_csv(path, index=False, float_format="%.6f")
    return f"task.path={path}"


def trained(folder, *overrides, table=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    source = write(table_of() if table is None else table, Path(folder) / "prices.csv")
    own = [source, "device=cpu", "task.columns=[pe]", "task.label_window=20", *overrides]
    return stpnt_lab.train("trading", own, Path(folder) / "run")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    class Runs(dict):
        def __missing__(self, name):
            return self.setdefault(name, trained(tmp_path_factory.mktemp(name), *STRATEGIES[name]))

    return Runs()


def command(arguments):
    app(arguments, standalone_mode=False)


def out_of_sample(run):
    return stpnt_lab.backtest(run).sessions["out of sample"]


@pytest.mark.parametrize("name", STRATEGIES)
@settings(max_examples=3)
@given(last_kept=st.integers(TEST_FROM, BARS - 20), seed=st.integers(0, 100))
def test_nothing_up_to_a_date_depends_on_later_prices(runs, name, last_kept, seed):
    table, random = table_of(), np.random.default_rng(seed)
    later, numbers = table["date"] > DATES[last_kept], ["open", "high", "low", "close", "pe"]
    table.loc[later, numbers] *= random.uniform(0.7, 1.3, (later.sum(), 1))
    table.loc[later, "volume"] = random.integers(1, 10**4, later.sum())
    with tempfile.TemporaryDirectory() as folder:
        pair = runs[name], trained(folder, *STRATEGIES[name], table=table)
        for old, new in zip(*(runs_of(run, run.config()) for run in pair), strict=True):
            if pd.Timestamp(old.market["dates"]["test"][0]) <= DATES[last_kept]:
                assert old.market == new.market
                torch.testing.assert_close(old.weights(), new.weights(), rtol=0, atol=0)
        old, new = map(out_of_sample, pair)

    kept, steps = slice(last_kept + 1), slice(last_kept + 1 - TEST_FROM)
    assert np.array_equal(old.desk.features[kept], new.desk.features[kept], equal_nan=True)
    assert np.array_equal(old.features[kept], new.features[kept])
    assert not np.array_equal(old.features[last_kept + 1], new.features[last_kept + 1])
    for part in ("actions", "observations", "equity"):
        assert np.array_equal(getattr(old.played, part)[steps], getattr(new.played, part)[steps])
    if old.forecasts:
        assert torch.allclose(
            old.forecasts["logits"][steps], new.forecasts["logits"][steps], atol=1e-5
        )
    for rule in (
        lambda: BUY_AND_HOLD,
        lambda: CASH,
        lambda: RandomTrades(np.eye(3, 2) * 2, 0.3, 1, 0),
    ):
        curves = (backtest(x.desk.market, rule(), x.bars).equity[steps] for x in (old, new))
        assert np.array_equal(*curves)


@pytest.mark.parametrize("name", ["mlp", "forecaster", "forest"])
def test_training_reads_no_price_of_validation(name, tmp_path):
    table = table_of()
    table.loc[table["date"] >= DATES[240], ["open", "close", "pe"]] *= 1.5
    pair = [
        trained(tmp_path / str(n), *STRATEGIES[name], table=x) for n, x in enumerate([None, table])
    ]
    assert pair[0].market["dates"]["valid"][0] == str(DATES[240])
    assert pair[0].market == pair[1].market
    assert pair[0].curves["train"] == pair[1].curves["train"] != []
    assert pair[0].curves["valid"] != pair[1].curves["valid"]


def test_folds_are_in_date_order_with_gaps_for_the_labels():
    def folds(*more):
        keys = ["task.strategy=forest", "task.folds=2", "task.horizon=5", *more]
        return folds_of(read_config("trading", keys).task, DATES, 25)

    assert folds() == [
        (range(25, 235), range(240, 295), range(300, 350)),
        (range(25, 285), range(290, 345), range(350, 400)),
    ]
    assert folds("task.rolling=true")[1].train == range(50, 285)
    dated = folds(f"task.valid_from={DATES[100].date()}", f"task.test_from={DATES[200].date()}")
    assert dated[0] == (range(25, 95), range(100, 195), range(200, 300))
    with pytest.raises(UserError, match="validation period would have only 0 bars"):
        folds("task.valid_from=2001-06-01")


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_moved_run_gives_its_scores_again(runs, name, tmp_path):
    moved = shutil.copytree(runs[name].folder, tmp_path / "moved")
    again, stored = stpnt_lab.evaluate(moved), runs[name].results
    assert (again["valid"], again["test"]) == (stored["valid"], stored["test"])
    periods = stpnt_lab.backtest(moved).scores
    assert (periods["validation, in sample"], periods["out of sample"]) == (
        stored["valid"],
        stored["test"],
    )
    curve = Run(moved).equity["strategy"]
    assert curve[-1] / 1e6 - 1 == pytest.approx(stored["test"]["total_return"])
    assert not stpnt_lab.load(moved).model.training


def test_each_fold_trades_its_own_test_period(runs):
    run = runs["folds"]
    whole = out_of_sample(run).played.actions
    for fold, bars in zip(runs_of(run, run.config()), (slice(50), slice(50, None)), strict=True):
        own = out_of_sample(fold).played.actions
        assert np.array_equal(whole[bars], own[: len(whole[bars])])
    assert run.results["train"]["steps"] == 12
    firsts = [fold["test"]["first"] for fold in run.results["folds"]]
    assert list(pd.to_datetime(firsts)) == list(DATES[[300, 350]])


@pytest.mark.parametrize("name", ["heads", "forest", "folds"])
def test_a_resumed_run_ends_as_one_left_alone(runs, name, tmp_path, monkeypatch):
    save = fit._save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit, "_save", save_and_stop)
        trained(tmp_path, *STRATEGIES[name])
    with pytest.raises(UserError, match=r"task.cash was 1000000.0"):
        trained(tmp_path, *STRATEGIES[name], "task.cash=5000")
    assert trained(tmp_path, *STRATEGIES[name]).results["test"] == runs[name].results["test"]


@pytest.mark.parametrize(
    "strategy",
    [
        ["agent.kind=q-learning", "model.layers=[]", "train.max_steps=8000", "agent.discount=0.0"],
        ["model.layers=[]", "train.max_steps=16000", "train.lr=0.01", "agent.discount=0.0"],
        ["task.strategy=forecaster", "train.max_steps=60", "train.lr=0.02"],
        ["task.strategy=forest", "task.trees=10"],
    ],
)
def test_every_kind_of_strategy_finds_a_plain_signal(strategy):
    signal = ["task.synthetic={bars: 2000, lag: 1, strength: 0.5}", "task.features=[return]"]
    run = stpnt_lab.train("trading", [*signal, "task.horizon=1", *strategy], "run")
    assert run.results["test"]["sharpe"] > 4


def test_twenty_stocks_have_a_head_each(tmp_path):
    keys = [*AGENT, "model.layers=[]", "task.env=portfolio"]
    run = trained(tmp_path, *keys, table=table_of(20))
    assert stpnt_lab.load(run).model.head[-1].out_features == 60
    assert out_of_sample(run).played.actions.shape == (99, 20)
    with pytest.raises(UserError, match="trades 20 stocks"):
        stpnt_lab.backtest(run, [write(table_of(), tmp_path / "two.csv")])


def test_a_backtest_on_another_file_marks_the_dates_that_were_seen(runs, tmp_path, capsys):
    table = table_of(1, 0.2, 500).assign(ticker="=CMD|<b>")
    table["date"] -= pd.offsets.BDay(60)
    command(
        [
            "backtest",
            str(runs["stpnt"].folder),
            write(table, tmp_path / "other.csv"),
            "--out",
            "out",
        ]
    )
    assert "chosen on 2000-02-07 to 2001-02-23" in capsys.readouterr().out
    spans = pd.read_csv("out/equity.csv").groupby("period", sort=False)["date"].agg(["min", "max"])
    assert list(spans.index) == [
        "before training", "training, in sample", "validation, in sample", "out of sample",
    ]  # fmt: skip
    assert spans.loc["out of sample", "min"] == str(DATES[TEST_FROM].date())
    assert set(pd.read_csv("out/trades.csv")["ticker"]) == {"'=CMD|<b>"}
    page = Path("out/report.html").read_text()
    assert "survivorship" in page and "<b>" not in page

    inside = stpnt_lab.backtest(runs["stpnt"], ["task.start=2000-03-01", "task.end=2000-06-30"])
    assert list(inside.sessions) == ["training, in sample"]
    assert inside.summary()[0].startswith("None of these dates is out of sample")


def test_a_report_agrees_with_the_results(runs):
    run = runs["mlp"]
    folder, test = stpnt_lab.report(run).parent, run.results["test"]
    summary = pd.read_csv(folder / "summary.csv").set_index(["period", "trader"])
    assert summary["sharpe"]["out of sample", "strategy"] == pytest.approx(test["sharpe"])
    costs = pd.read_csv(folder / "by-costs.csv").set_index("costs times")
    assert costs["sharpe"][1] == pytest.approx(test["sharpe"]) != costs["sharpe"][4]
    trades = pd.read_csv(folder / "trades.csv").query("period == 'out of sample'")
    assert (len(trades), trades["cost"].sum()) == (test["trades"], pytest.approx(test["costs"]))


@pytest.mark.parametrize(
    ("name", "column"), [("stpnt", "0.decay.1"), ("ponder-dnc", "0.ponder_steps.0")]
)
def test_inspection_has_a_row_for_each_decision(runs, name, column):
    command(["inspect", str(runs[name].folder), "--ticker", "T1", "--out", "out"])
    bars = pd.read_csv("out/bars.csv")
    assert len(bars) == runs[name].results["valid"]["bars"] - 1 and (bars[column] > 0).all()
    assert bars["date"][0] == runs[name].results["valid"]["first"]
    caption = stpnt_lab.inspect(runs[name], start=5, shown=10).notes[0]
    assert "10 bars of T0" in caption and f"{bars['date'][5]} to {bars['date'][14]}." in caption


def test_without_the_extra_each_command_says_how_to_get_it(runs):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["arch", "gymnasium", "sklearn"]))
import stpnt_lab
for name in ("report", "backtest", "inspect", "evaluate"):
    try:
        getattr(stpnt_lab, name)({str(runs["stpnt"].folder)!r})
    except stpnt_lab.UserError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("pip install 'stpnt[trading]'") == 4, done.stderr


def test_weights_that_have_seen_the_test_period_are_refused(runs, tmp_path):
    keys = [*STRATEGIES["stpnt"], f"agent.encoder_from={runs['forecaster'].folder}"]
    keys.append("task.components=3")
    with pytest.raises(UserError, match="has seen prices up to 2001-02-23"):
        trained(tmp_path, *keys, "task.test_share=0.4")
    assert trained(tmp_path, *keys).results["train"]["loaded_tensors"]


def test_changed_prices_are_refused_by_evaluate(runs, tmp_path):
    with pytest.raises(UserError, match="stpnt backtest takes them"):
        stpnt_lab.evaluate(runs["mlp"], [write(table_of(2, 0.1), tmp_path / "new.csv")])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["task.features=[rsl]"], "no feature is named rsl"),
        (["task.tickers=[JPM]"], "set task.path to prices that have JPM"),
        (["task.start=01/02/2020"], "should be like 2020-12-31"),
        (["task.costs=free"], "should be frictionless"),
        (["task.costs.comission=0"], "did you mean task.costs.commission"),
        (["task.env=portfolio", "task.reward=exit"], "for env=position"),
        (["task.strategy=forest", "train.max_steps=9"], "a forest takes no budget"),
        (["task.strategy=forecaster", "agent.discount=0.5"], "task.strategy=agent"),
        (["task.strategy=forecaster", "task.length=9000"], "no labelled window"),
        (["task.interest=4"], "0.04 is 4%"),
        (["task.interest=4%"], "0.04 is 4%"),
        (["task.interest=bills"], "set task.path to prices that have bills"),
        (["task.delisting_return=-30"], "from -1"),
        (["task.cash=100"], "not one share or contract can be bought"),
        (["task.end=1999-01-20"], "too few for the features"),
    ],
)
def test_bad_settings_are_named(keys, message):
    with pytest.raises(UserError, match=message):
        stpnt_lab.train("trading", keys, "run")
    assert not Path("run").exists()


def test_a_sweep_gives_its_verdict(capsys):
    sweep = {
        "base": "trading",
        "set": {"task.strategy": "forest", "task.trees": 5, "task.horizon": 1},
        "grid": {"task.features": [["volatility"], ["return"], ["volatility-21"]]},
        "earlier_trials": 4,
        "workers": 1,
    }
    Path("sweep.yaml").write_text(json.dumps(sweep))
    command(
        ["sweep", "sweep.yaml", "task.synthetic={bars: 2000, lag: 1, strength: 0.5}", "--out", "s"]
    )
    verdicts = pd.read_csv("s/report/verdict.csv")
    assert verdicts["base_verdict"].fillna("").tolist() == ["", "better", "cannot tell"]
    assert verdicts["edge"].tolist() == [False, True, False]
    page = Path("s/report/report.html").read_text()
    assert "Out of sample, return did better than volatility." in page and "7 in all" in page
    assert "return beat buy-and-hold" in page and "That is a clear edge." in page
    assert "0.02% commission" in page and "The test period is 2005" in page
    printed = capsys.readouterr().out
    assert (
        "against buy-and-hold" in printed and "Out of sample, return beat buy-and-hold" in printed
    )
    years = pd.read_csv("s/report/by-year.csv")
    assert list(years)[2:] == ["volatility", "return", "volatility-21", "buy-and-hold"]


def test_a_walk_forward_is_tuned_before_its_first_test_period(tmp_path):
    sweep = {"base": "trading", "tune": {"lr": [0.01]}, "seeds": [1], "workers": 1}
    keys = [write(table_of(), tmp_path / "prices.csv"), *STRATEGIES["folds"]]
    trial, final = map(Run, stpnt_lab.sweep(sweep, "s", overrides=keys)["folder"])
    assert trial.market["dates"]["seen"][1] < final.results["test"]["first"]
    assert final.results["valid"]["last"] < final.results["test"]["first"]


@pytest.mark.parametrize(
    ("key", "levels"), [("task.test_from", ["2008-01-01", "2016-01-01"]), ("task.fold", [1, 2])]
)
def test_a_rate_is_not_tuned_on_later_dates(key, levels):
    sweep = {"base": "trading", "set": {"task.folds": 2}, "grid": {key: levels}}
    with pytest.raises(UserError, match=f"{key}, tuning could see the test period"):
        stpnt_lab.sweep(sweep | {"tune": {"lr": [0.01], "at": {key: levels[1]}}}, "s")


def test_one_cost_changes_the_frictionless_preset_and_leaves_the_rest():
    costs = read_config("trading", ["task.costs=frictionless", "task.costs.fee=1"]).task.costs
    assert (costs.fee, costs.commission, costs.fill) == (1, 0, "same-close")


def test_a_dead_tickers_last_bar_counts_once_in_the_scaler(tmp_path):
    table = table_of().query("ticker == 'T0' or date <= @DATES[100]").copy()
    table.loc[table.index[-1], "close"] /= 2
    keys = *STRATEGIES["forest"], "task.features=[return]", "task.delisting_return=0"
    run = trained(tmp_path, *keys, table=table)
    returns = table.groupby("ticker")["close"].pct_change()[table["date"] < DATES[235]]
    assert run.market["scaler"]["centre"][0] == pytest.approx(returns.mean(), rel=0.05)


def ending_at(bar):
    return table_of().query(f"ticker == 'T0' or date <= '{DATES[bar]}'")


@pytest.mark.parametrize("bar", [100, 260, 350])
def test_a_run_over_the_end_of_a_tickers_prices_is_refused(tmp_path, bar):
    with pytest.raises(UserError, match=f"T1 on {DATES[bar].date()}.*delisting_return.*task.end"):
        trained(tmp_path, *STRATEGIES["folds"], table=ending_at(bar))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("bar", "key"), [(350, f"end={DATES[350]}"), (40, f"start={DATES[41]}")])
def test_other_dates_avoid_a_delisting(tmp_path, bar, key):
    run = trained(tmp_path, *STRATEGIES["forest"], f"task.{key}", table=ending_at(bar))
    assert not any("Prices end" in line for line in run.results["cautions"])


def test_a_bankruptcy_costs_buy_and_hold_its_share(tmp_path):
    table = ending_at(350)
    keys = *STRATEGIES["mlp"], "task.costs=frictionless", "task.delisting_return=-1"
    results = trained(tmp_path, *keys, table=table).results
    survivor = table.query("ticker == 'T0'").set_index("date")["close"]
    expected = survivor.iloc[-1] / survivor[results["test"]["first"]] / 2 - 1
    assert results["test"]["buy_and_hold"]["total_return"] == pytest.approx(expected, abs=1e-4)
    assert any(f"T1 on {DATES[350].date()}" in x and "-100%" in x for x in results["cautions"])


def test_a_run_stored_without_the_newer_keys_keeps_its_rules(tmp_path):
    old = "task.allocation=equal-shares", "task.delisting_return=frozen"
    run = trained(tmp_path, *STRATEGIES["mlp"], *old, table=ending_at(350))
    stored = yaml.safe_load(run.config_file.read_text())
    for key in ("allocation", "delisting_return", "interest"):
        del stored["task"][key]
    run.config_file.write_text(yaml.safe_dump(stored))
    run.manifest_file.write_text(json.dumps(run.manifest | {"format_version": 1}))
    assert stpnt_lab.evaluate(run)["test"] == run.results["test"]
    assert "hides a bankruptcy" in stpnt_lab.report(run).read_text()
    with pytest.raises(UserError, match="prices end before"):  # other prices get no such pass
        stpnt_lab.backtest(run, [write(ending_at(340), tmp_path / "other.csv")])


def test_sharpe_ratios_are_over_a_column_of_interest(tmp_path):
    table = table_of()
    table["Bills"] = np.where(table["date"] < DATES[350], 2.0, 9.0)
    run = trained(tmp_path, *STRATEGIES["forest"], "task.interest=bills", table=table)
    value = pd.Series(run.equity["strategy"], DATES[TEST_FROM:])
    years = np.diff(value.index) / np.timedelta64(1, "D") / 365.25
    excess = value.pct_change()[1:] - (
        np.where(value.index[:-1] < DATES[350], 1.02, 1.09) ** years - 1
    )
    expected = excess.mean() / excess.std() * run.results["test"]["bars_a_year"] ** 0.5
    assert run.results["test"]["sharpe"] == pytest.approx(expected)
    assert np.allclose(record_of([run.equity], "strategy").returns[:, 0], excess)
    stated = re.search(r"which earns the column bills, (\S+)%", stpnt_lab.report(run).read_text())
    assert float(stated[1]) == pytest.approx((2 + 9) / 2, abs=0.15)


def test_without_a_rate_holding_a_treasury_bill_fund_is_no_edge(tmp_path, monkeypatch):
    """The runs are played again by a strategy that holds the fund, and not the falling stock."""
    table, random = table_of(bars=2000), np.random.default_rng(0)
    for ticker, (drift, noise) in {"T0": (2e-4, 1e-4), "T1": (-1e-3, 0.01)}.items():
        own = table["ticker"] == ticker
        close = 100 * np.cumprod(1 + random.normal(drift, noise, own.sum()))
        table.loc[own, ["open", "high", "low", "close"]] = np.tile(close[:, None], 4)
    keys = [write(table, tmp_path / "prices.csv"), *STRATEGIES["forest"], "task.costs=frictionless"]
    listed = stpnt_lab.sweep({"base": "trading", "workers": 1}, "s", overrides=keys)
    in_the_fund = np.where(np.arange(500)[:, None] % 40 < 39, [2, 1], [1, 1])
    monkeypatch.setattr(Session, "_strategy", lambda self: Schedule(in_the_fund, self.bars.start))
    for run in map(Run, listed["folder"]):
        session = out_of_sample(run)
        run.write_equity(session.returns())
        run.write_results(
            run.results | {"test": session.scores(), "cautions": cautions(session, 0)}
        )
    page = stpnt_lab.report("s").read_text()
    verdict = pd.read_csv("s/report/verdict.csv").iloc[0]
    assert verdict["sharpe"] > 10 and verdict["holding_low"] > 5 and not verdict["edge"]
    assert verdict["holding_verdict"] == "cannot tell: may be interest"
    assert "The strategy earned as steadily as cash" in page


def test_a_report_cautions_about_a_handful_of_trades(runs, monkeypatch):
    five = np.ones((100, 2), int)
    five[10:20, 0] = five[40:60, 0] = five[80:, 0] = 2
    assert "under 20 trades" not in stpnt_lab.report(runs["forecaster"]).read_text()
    monkeypatch.setattr(Session, "_strategy", lambda self: Schedule(five, self.bars.start))
    session = out_of_sample(runs["forecaster"])
    assert session.scores()["trades"] == 5
    assert "under 20 trades" in Backtests({"out of sample": session}, []).save("out").read_text()


def test_a_file_may_grow_and_a_portfolio_keeps_its_order(tmp_path):
    run = trained(tmp_path, *STRATEGIES["mlp"], "task.tickers=[T1, T0]")
    later = table_of(3, bars=450).query("date > @DATES[-1]")
    grown = write(pd.concat([table_of(), later]), tmp_path / "prices.csv")
    assert stpnt_lab.evaluate(run)["test"] == run.results["test"]
    again = stpnt_lab.backtest(run, [grown]).sessions["out of sample"].played
    assert again.market.tickers == ["T1", "T0"] and len(again.bars) == 150


def test_a_table_stays_out_in_states_that_it_never_visited(tmp_path):
    keys = *STRATEGIES["table"], "agent.levels=40", "task.shares=100000"
    session = out_of_sample(run := trained(tmp_path, *keys))
    values = stpnt_lab.load(run).model(torch.from_numpy(session.played.observations))[0]
    unvisited = (values == 0).all(2).numpy()
    assert unvisited.any() and (session.played.actions[unvisited] == 1).all()
