import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from stpnt_lab import Run
from stpnt_lab.cli import main


@pytest.fixture
def stpnt(capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return ending.value.code, *capsys.readouterr()

    return command


def test_train_ends_with_a_sample_the_scores_and_the_figures(stpnt):
    status, out, _ = stpnt(
        "train", "quickstart", "train.max_steps=2", "model.width=24", "--out", "q"
    )
    assert status == 0
    assert "Sample:" in out
    assert f"test   perplexity {Run('q').results['test']['perplexity']:.3f}" in out
    assert out.endswith(f"Figures: {Path('q/figures')}\n")


def test_train_py_is_stpnt_train(config, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", str(config), "--out", "run"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(Path(__file__).parents[2] / "train.py"), run_name="__main__")
    assert Run("run").results["status"] == "finished"


def test_evaluate_prints_json(stpnt, trained_run):
    _, out, _ = stpnt("evaluate", trained_run.folder, "device=cpu", "--json")
    assert json.loads(out)["test"] == trained_run.results["test"]


def test_a_prompt_stays_text(stpnt, trained_run):
    _, out, _ = stpnt("generate", trained_run.folder, "--prompt", "[red]${x}\x1b[2J", "--tokens", 0)
    assert out == "[red]${x}\\x1b[2J\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "quickstart", "train.lrr=1"], "train.lr?"),
        (["train", "quickstart", "task.path=missing.txt"], "missing.txt"),
        (["train", "quickstart", "device=cuda:99"], "cuda:99"),
        (["train", "quickstart", "device=gpu"], "device should be"),
        (["generate", "nowhere"], "not a run folder"),
    ],
)
def test_an_error_is_one_line_and_a_failure(arguments, cause, stpnt):
    status, _, err = stpnt(*arguments)
    assert status == 1
    assert cause in err
    assert err.count("\n") == 1


@pytest.mark.parametrize(
    ("code", "spared"),
    [("import stpnt_lab.cli", "torch"), ("import stpnt, stpnt.layers", "numba")],
)
def test_imports_stay_light(code, spared):
    check = f"{code}; import sys; print({spared!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
