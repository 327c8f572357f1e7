"""Intervals that suit their scores: shares of seeds, censored medians, and what is ruled out."""

import math
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stpnt_lab
from stpnt_lab.experiments.gym.experiment import GymExperiment
from stpnt_lab.experiments.gym.report import GymReport
from stpnt_lab.experiments.toy.experiment import ToyExperiment
from stpnt_lab.experiments.toy.report import ToyReport
from stpnt_lab.reports.comparison import Comparison
from stpnt_lab.reports.headline import headline
from stpnt_lab.reports.solving import Duration, censored_median, share_interval
from stpnt_lab.runs.results import Metric
from stpnt_lab.runs.sweep_folder import SweepFolder
from trading.evaluation.significance import Record, largest_difference, paired_difference


def compared(kind, metric, runs):
    """`runs` maps each model to the facts of each seed."""
    shared = {"stage": "final", "status": "finished", "data": "d", "tokenizer": "t", "steps": 900}
    rows = [
        shared | {"model": model, "seed": seed} | facts
        for model, seeds in runs.items()
        for seed, facts in enumerate(seeds)
    ]
    manifest = {"name": "trial", "axes": {"model": list(runs)}, "baseline": None}
    SweepFolder("sweep").write_manifest(manifest)
    with mock.patch("stpnt_lab.reports.comparison.table", return_value=pd.DataFrame(rows)):
        return kind(Path("sweep"), metric)


def cells(report, name):
    table = next(x for x in report.tables() if x.name == name)
    return dict(table.shown.to_numpy())


def accuracies(**scores):
    runs = {
        model: [{"test_accuracy": x} if x else {"status": "diverged"} for x in seeds]
        for model, seeds in scores.items()
    }
    return compared(Comparison, ToyExperiment.metric, runs)


def test_the_interval_of_a_share_has_its_closed_form_at_the_ends():
    assert share_interval(5, 5) == pytest.approx((0.025 ** (1 / 5), 1))
    assert share_interval(0, 3) == pytest.approx((0, 1 - 0.025 ** (1 / 3)))


@pytest.mark.parametrize("count", [5, 6, 10, 25])
def test_without_censoring_the_median_has_scipys_interval(count):
    values = np.random.default_rng(count).exponential(size=count)
    median, interval = censored_median([Duration(x, False) for x in values])
    assert median == (np.median(values), False)
    expected = tuple(stats.quantile_test(values).confidence_interval())
    np.testing.assert_equal([x.value for x in interval] if interval else [math.nan] * 2, expected)


def test_unsolved_runs_count_as_censored():
    def seeds(*steps):
        facts = {"solved_return": 195, "test_mean_return": 1.0, "episodes": 50}
        return [facts | {"steps_to_solve": x, "episodes_to_solve": x and x // 10} for x in steps]

    runs = {
        "steady": seeds(300, 400, 500, 600, 700, None),
        "lucky": seeds(100, None, None),
        "half": seeds(100, None),
        "broken": [
            *seeds(200),
            {"status": "diverged"},
            {"status": "diverged"},
            {"status": "failed"},
        ],
    }
    report = compared(GymReport, GymExperiment.metric, runs)
    assert cells(report, "steps-to-solve") == {
        "steady": "550 [300, >900]",
        "lucky": ">900",
        "half": ">500",
        "broken": "never (1 failed)",
    }
    # The unsolved run had 50 episodes, and might have needed 51 or any number more.
    assert cells(report, "episodes-to-solve")["steady"] == ">50 [30, >70]"
    assert cells(report, "solved")["lucky"] == "1/3 [1%, 91%]"
    assert cells(report, "solved")["broken"] == "1/3 [1%, 91%] (1 failed)"
    assert "a mean return of 195 with only some seeds for steady" in list(report.findings())[-1]


def test_no_seed_is_said_to_fail_without_a_bar_or_to_solve_without_ending():
    unsolved = {"test_mean_return": 1.0, "episodes": 50, "steps_to_solve": None}
    solved = unsolved | {"solved_return": 195, "steps_to_solve": 100, "episodes_to_solve": 10}
    runs = {"a": [solved, {"status": "failed"}], "barless": [unsolved | {"data": "other"}] * 2}
    report = compared(GymReport, GymExperiment.metric, runs)
    assert list(cells(report, "solved")) == ["a"]
    assert list(report.findings())[-1].endswith("195 with every seed that ended for a.")


def test_a_toy_task_is_solved_when_its_accuracy_first_reaches_the_bar():
    keys = ["train.max_steps=3", "train.validations=3", "task.test_examples=50"]
    run = stpnt_lab.train("art", [*keys, "task.valid_examples=50", "model.layers=[lstm]"], "run")
    curves, results = run.curves, run.results
    by_step = dict(curves["valid_accuracy"])
    assert list(by_step) == [1, 2, 3]
    assert by_step[results["train"]["best_step"]] == results["valid"]["accuracy"]

    run.write_curves(curves | {"valid_accuracy": [[1, 0.94], [2, 0.95], [3, 0.2]]})
    assert cells(ToyReport(run.folder, ToyExperiment.metric), "steps-to-solve") == {"run": "2"}

    del curves["valid_accuracy"]  # as in a run that an earlier release stored
    run.write_curves(curves)
    facts = {"folder": "run", "test_accuracy": 0.5, "valid_accuracy": 0.5}
    report = compared(
        ToyReport, ToyExperiment.metric, {"a": [facts, facts | {"valid_accuracy": 1}]}
    )
    assert cells(report, "solved") == {"a": "1/2 [1%, 99%]"}


def test_an_accuracy_interval_stays_within_what_accuracy_can_be():
    # Student's t for 2 degrees of freedom is 4.3027, and 4.3027 × 1 / √3 = 2.48.
    report = accuracies(a=[0.98, 0.99, 1.0], b=[0.49, 0.5, 0.51], c=[0.01, 0.02, 0.03])
    assert cells(report, "test") == {
        "a": "99.00 [96.52, 100.00] (n=3)",
        "b": "50.00 ± 2.48 (n=3)",
        "c": "2.00 [0.00, 4.48] (n=3)",
    }
    assert "(96.52 to 100.00 over 3 seeds)" in next(headline(accuracies(a=[0.98, 0.99, 1.0])))


def test_an_accuracy_that_is_already_in_percent_is_not_cut_off_at_1():
    runs = {"a": [{"test_accuracy": x} for x in (49, 50, 51)]}
    report = compared(Comparison, Metric("accuracy", "accuracy", digits=2), runs)
    assert cells(report, "test") == {"a": "50.00 ± 2.48 (n=3)"}


def test_an_unclear_difference_says_what_it_rules_out():
    report = accuracies(
        a=[0.5, 0.6, 0.7], close=[0.5, 0.61, 0.72], same=[0.5, 0.6, 0.7],
        worse=[0.1, 0.21, 0.3], lacking=[0.5, 0.59, None], wild=[0.99, 0.01, 0.6],
    )  # fmt: skip
    paired = cells(report, "test-paired")
    assert paired.pop("close") == "+1.00 ± 2.48 (n=3), no difference larger than 3.48"
    assert paired["wild"] == "−6.67 [−100.00, +100.00] (n=3)"
    assert not any("larger" in text for text in paired.values())
    opening = next(headline(accuracies(a=[0.5, 0.6, 0.7], close=[0.5, 0.61, 0.72])))
    assert opening.endswith("includes 0 and shows no difference larger than 3.48 points.")


def test_what_a_trading_verdict_rules_out_allows_for_its_doubts():
    ours, theirs = map(Record, np.random.default_rng(0).normal(0, 0.01, (2, 2500, 3)))

    def ends(*sides):
        difference = paired_difference(*sides, 252)
        assert difference.verdict == "cannot tell"
        return max(-difference.low, difference.high)

    # With next to nothing invested, neither a crash nor interest could change anything.
    idle = [side._replace(invested=1e-9) for side in (ours, theirs)]
    assert largest_difference(*idle, 252) == pytest.approx(ends(*idle))
    assert math.isnan(largest_difference(ours._replace(trades=19), theirs, 252))
    # Two sides that move together have a narrow interval, which a crash of one would leave.
    twin = Record(0.999 * ours.returns + 0.001 * theirs.returns)
    assert largest_difference(ours, twin, 252) > 0.5 > 10 * ends(ours, twin)
