"""What the first release stored still opens, and training still gives its numbers."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import stpnt_lab
from stpnt_lab import Run
from stpnt_lab.serving.accounts import Accounts
from stpnt_lab.serving.sessions import Refused, Sessions

TEXT = ["text", "linear", "own-gate", "init-from"]
TOYS = ["parity", "art"]
AGENTS = ["maze", "cartpole"]
TRADING = ["position", "portfolio", "forecaster", "forest", "walk-forward"]
RUNS = TEXT + TOYS + AGENTS + TRADING
SWEEPS = ["text-sweep", "toy-sweep"]
# Processors and versions of torch round differently. See tests/released/README.md.
TOLERANCE = {"rel": 1e-4, "abs": 1e-6}


def tolerance_in_training(name):
    return TOLERANCE | {"rel": 1e-3} if name in [*TEXT, "text-sweep"] else TOLERANCE


def flat(scores, prefix=""):
    if not isinstance(scores, dict | list | tuple):
        return {prefix: scores}
    parts = scores.items() if isinstance(scores, dict) else enumerate(scores)
    return {key: x for name, part in parts for key, x in flat(part, f"{prefix}/{name}").items()}


def assert_same_scores(now, stored, tolerance=TOLERANCE):
    """Every score that was stored. There may be further ones today."""
    now, stored = (flat({split: x[split] for split in ("valid", "test")}) for x in (now, stored))
    for key in [key for key in stored if key.endswith("perplexity")]:  # or rounding is magnified
        now[key], stored[key] = np.log(now[key]), np.log(stored[key])
    close = {k: pytest.approx(x, **tolerance) for k, x in stored.items() if isinstance(x, float)}
    assert {key: now[key] for key in stored} == stored | close


def curves_of(run):
    parts = map(Run, sorted(run.folds.glob("*"))) if run.folds.exists() else [run]
    return np.array([point for x in parts for point in x.curves["train"] + x.curves["valid"]])


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_evaluates_to_its_scores_and_reports(name, released):
    run = Run(released[name]["folder"])
    assert_same_scores(stpnt_lab.evaluate(run, ["device=cpu"], trust_code=True), run.results)
    page = stpnt_lab.report(run, trust_code=True)
    assert run.folder.name in page.read_text("utf-8")


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_resumes_to_the_scores_of_one_left_alone(name, released, capsys):
    stopped = released[f"{name}-stopped"]
    run = Run(stopped["folder"])
    stpnt_lab.train(run.config(), out=run)
    assert "Resuming from step" in capsys.readouterr().err
    assert_same_scores(run.results, stopped["left_alone"], tolerance_in_training(name))


@pytest.mark.parametrize("name", RUNS)
def test_training_afresh_gives_the_curves_of_the_release(name, released):
    """A stored config names every old default, so a new default does not show here."""
    stored = Run(released[name]["folder"])
    fresh = stpnt_lab.train(stored.config(), out="fresh")
    assert len(curves_of(stored)) >= 4
    assert curves_of(fresh) == pytest.approx(curves_of(stored), **tolerance_in_training(name))
    assert_same_scores(fresh.results, stored.results, tolerance_in_training(name))


@pytest.mark.parametrize("name", ["text", "parity", "art", "cartpole", "forecaster"])
def test_a_learning_rate_two_percent_higher_would_be_noticed(name, released):
    stored = Run(released[name]["folder"])
    faster = f"train.lr={1.02 * stored.config().train.lr}"
    changed = stpnt_lab.train(stored.config([faster]), out="changed")
    with pytest.raises(AssertionError):
        assert_same_scores(changed.results, stored.results, tolerance_in_training(name))


def test_a_text_run_samples_from_its_own_alphabet(released):
    sample = stpnt_lab.load(released["text"]["folder"], "cpu").generate("apple ", 40, top_k=5)
    assert len(sample) == 46
    assert set(sample) <= set("apple brick cloud dwarf café\n")


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_reports_and_its_stopped_run_resumes(name, released):
    sweep = released[name]
    runs = stpnt_lab.table(sweep["folder"])
    assert list(runs["status"]) == ["finished"] * (len(runs) - 1) + ["pending"]
    assert "3 finished, 1 pending" in stpnt_lab.report(sweep["folder"]).read_text("utf-8")
    for run in map(Run, runs["folder"][:-1]):
        assert_same_scores(stpnt_lab.evaluate(run), run.results)

    stopped = Run(sweep["stopped_run"])
    stpnt_lab.train(stopped.config(), out=stopped)
    last = stpnt_lab.table(sweep["folder"]).iloc[-1]
    wanted = sweep["left_alone"]["test"]["loss"]
    assert last["test_loss"] == pytest.approx(wanted, **tolerance_in_training(name))


def test_an_account_still_logs_in(released, monkeypatch):
    monkeypatch.setenv("STPNT_ACCOUNTS", "accounts.sqlite")
    assert Accounts().emails() == ["ada@example.org"]
    mailed = []
    Sessions().begin("ada@example.org", "Released-1", "here", lambda to, _: mailed.append(to))
    assert mailed == ["ada@example.org"]
    with pytest.raises(Refused):
        Sessions().begin("ada@example.org", "Released-2", "here", print)


def test_the_fixtures_name_no_folder_but_their_own():
    with tarfile.open(Path(__file__).parents[1] / "released" / "folders.tar.xz") as archive:
        content = b"\n".join(archive.extractfile(x).read() for x in archive if x.isfile())
    homes = set(re.findall(rb"/(?:tmp|home|root|work|Users)/[\w.-]+", content))
    assert homes == {b"/tmp/stpnt-released"}
