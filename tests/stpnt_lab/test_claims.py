"""A sweep's claims, from the file to the verdict."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pytest
from scipy import stats

import stpnt_lab
from stpnt_lab.experiments.gym.experiment import GymExperiment
from stpnt_lab.experiments.gym.report import GymReport
from stpnt_lab.messages import UserError
from stpnt_lab.runs.sweep_folder import SweepFolder
from stpnt_lab.sweeps.spec import read_sweep


def judged(ours, theirs, score="test"):
    """The claim that ours is better. Each side gives the facts of each seed."""
    shared = {"stage": "final", "status": "finished", "data": "d", "tokenizer": "t", "steps": 900}
    shared["folder"] = "run"
    # Neither the rows nor the seeds come in the claim's order, and one row has no part in it.
    runs = {"other": [(0, theirs[0])], "theirs": reversed(list(enumerate(theirs)))}
    runs["ours"] = enumerate(ours)
    rows = [shared | {"model": m, "seed": n} | facts for m in runs for n, facts in runs[m]]
    claim = {"better": {"model": "ours"}, "than": {"model": "theirs"}, "score": score}
    manifest = {"name": "trial", "axes": {"model": list(runs)}, "baseline": None}
    SweepFolder("sweep").write_manifest(manifest | {"claims": {"ours wins": claim}})
    with mock.patch("stpnt_lab.reports.comparison.table", return_value=pd.DataFrame(rows)):
        report = GymReport(Path("sweep"), GymExperiment.metric)
    run = SimpleNamespace(settings={"train": {"validations": 9}})
    with mock.patch("stpnt_lab.reports.solving.Run", return_value=run):
        return next(report.tables()).numbers.iloc[0]


def returns(*values):
    return [{"test_mean_return": x} for x in values]


def solving(*durations, **facts):
    return [{"solved_return": 195, "steps_to_solve": x} | facts for x in durations]


def test_the_lead_has_the_interval_of_a_paired_t_test():
    ours, theirs = (10, 52, 33, 71), (8, 49, 31, 66)
    claim = judged(returns(*ours), returns(*theirs))
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert (claim["low"], claim["high"]) == pytest.approx(tuple(expected))
    assert claim["verdict"] == "holds"
    assert judged(returns(*theirs), returns(*ours))["verdict"] == "fails"


def test_an_unclear_claim_gives_the_farther_end():
    """The leads are -1, 1 and 3, so the interval is 1 ± 4.303 × 2 / √3."""
    assert judged(returns(4, 6, 8), returns(5, 5, 5))["verdict"] == "no difference larger than 6.0"


def test_lower_is_better_for_a_fall():
    ours, theirs = ([{"largest_fall": x} for x in side] for side in ((1, 2, 3), (11, 13, 12)))
    claim = judged(ours, theirs, "largest-fall")
    assert (claim["verdict"], claim["lead"]) == ("holds", 10)


def test_durations_are_cut_off_at_the_shortest_unsolved_run():
    """Their 2,000 steps count as 900, since our unsolved run may have needed even more."""
    claim = judged(solving(100, 300, None), solving(600, 2000, 800), "steps-to-solve")
    assert claim["score"] == "steps to solve, counted up to 900"
    assert claim["lead"] == pytest.approx((500 + 600 - 100) / 3)


@pytest.mark.parametrize(
    ("ours", "theirs", "score", "reason"),
    [
        ([*returns(9, 9), {"status": "diverged"}], returns(1, 2, 3), "test", "1 diverged"),
        ([*solving(9, 9), {"status": "pending"}], solving(90, 91, 92), "steps-to-solve", "1 pend"),
        ([{"status": "pending"}] * 2, [{"status": "pending"}] * 2, "steps-to-solve", "4 pending"),
        (returns(9, 9), returns(1, 2), "steps-to-solve", "4 without this score"),
        (solving(None, None), solving(950, 990), "steps-to-solve", "in fewer than 900 steps"),
        (solving(100, 200), solving(400, 600, steps=1800), "steps-to-solve", "every 200"),
        (solving(100, 200, solved_return=50), solving(400, 600), "steps-to-solve", "solved_return"),
        (returns(9, 8), returns(2, 1), "test", "the same lead"),
        (returns(9), returns(1), "test", "two seeds"),
        (returns(9, 8), [x | {"data": "e"} for x in returns(1, 2)], "test", "different data"),
        (returns(9, 8), returns(1, 2), "largest-fal", "largest-fall"),
    ],
)
def test_without_the_evidence_there_is_no_verdict(ours, theirs, score, reason):
    verdict = judged(ours, theirs, score)["verdict"]
    assert verdict.startswith("no verdict: ")
    assert reason in verdict


def with_claim(**claim):
    grid = {"model.width": [8, 16], "model.heads": [1, 2], "model.conv": [4]}
    return {"base": "art", "grid": grid, "claims": {"wider": claim}}


def test_a_side_takes_its_other_levels_from_at():
    sweep = read_sweep(with_claim(better=16, than={"model.width": 8}, at={"model.heads": 2}))
    rest = {"model.heads": "2", "model.conv": "4"}
    expected = {"model.width": "16"} | rest, {"model.width": "8"} | rest
    assert sweep.cells_compared("wider") == expected


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"better": 16, "than": 8}, "needs a level of model.heads"),
        ({"better": 16, "than": 9, "at": {"model.heads": 1}}, "has no level 9"),
        ({"better": 8, "than": 8, "at": {"model.heads": 1}}, "with itself"),
        ({"better": 16, "than": 8, "at": {"model.heads": 1}, "carried": "both"}, "evaluate.carr"),
        ({"better": 16, "then": 8}, "claims.wider.than"),
    ],
)
def test_a_claim_must_name_two_cells(claim, message):
    with pytest.raises(UserError, match=message):
        read_sweep(with_claim(**claim))


def test_trading_keeps_its_own_verdict():
    claims = {"more": {"better": 0.9, "than": 0.5}}
    sweep = {"base": "trading", "grid": {"agent.discount": [0.5, 0.9]}, "claims": claims}
    with pytest.raises(UserError, match="cannot settle claims"):
        stpnt_lab.sweep(sweep, out="sweep")
    assert not Path("sweep").exists()


def test_a_text_claim_says_how_its_cells_were_scored():
    Path("text.txt").write_text("".join(f"{n * n % 97} " for n in range(2000)), "utf-8")
    base = {
        "model": {"width": 8, "heads": 1, "layers": ["gru"]},
        "task": {"path": "text.txt", "length": 8},
        "train": {"max_steps": 1, "validations": 1},
    }
    claims = {"carrying helps": {"better": True, "than": False}}
    claims["in the same runs"] = {"better": False, "than": False, "carried": "better"}
    claims["with both carried"] = {"better": True, "than": False, "carried": "both"}
    claims["carried already"] = {"better": True, "than": True, "carried": "better"}
    sweep = {"base": base, "grid": {"eval.carry_state": [True, False]}, "claims": claims}
    sweep["evaluate"] = {"carried": True}
    runs = stpnt_lab.sweep(sweep | {"seeds": [1, 2], "workers": 1}, out="sweep")
    table = pd.read_csv(stpnt_lab.report("sweep").with_name("claims.csv"))
    losses = runs.groupby("eval.carry_state")["test_loss"].mean()
    gain = losses["false"] - losses["true"]
    assert gain != 0
    assert list(table["lead"][:3]) == pytest.approx([gain, gain, 0])
    protocols = table["score"][:3].str.removeprefix("test loss (nats) ")
    assert list(protocols) == [*["[carried, against reset every 8]"] * 2, "[carried]"]
    assert table["verdict"][3] == "no verdict: its own scores already carry the state"
