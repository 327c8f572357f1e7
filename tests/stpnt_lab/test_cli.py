import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stpnt_lab
from stpnt_lab import Run, UserError
from stpnt_lab.cli import main
from stpnt_lab.runs import provenance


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


def test_evaluate_scores_again_only_if_asked_or_something_changed(stpnt, train, monkeypatch):
    def is_reused(*options):
        status, out, err = stpnt("evaluate", run.folder, "--json", *options)
        assert status == 0
        assert ("Nothing has changed" in err) == (json.loads(out)["test"]["loss"] == 99)
        return "Nothing has changed" in err

    run = train()
    run.write_results(run.results | {"test": run.results["test"] | {"loss": 99}})
    assert is_reused()
    assert not is_reused("--rescore")
    assert not is_reused("eval.carry_state=false")
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "_project_digests", lambda: ["edited"])
        assert not is_reused()
    settings = run.config_file.read_text()
    run.config_file.write_text(settings.replace("carry_state: true", "carry_state: false"))
    assert not is_reused()
    run.config_file.write_text(settings)
    assert is_reused()
    run.write_weights({name: 0.5 * x for name, x in run.weights().items()})
    assert not is_reused()


@pytest.mark.parametrize("options", [[], ["--rescore"]])
def test_evaluate_scores_one_split(stpnt, trained_run, options):
    _, out, _ = stpnt("evaluate", trained_run.folder, "--split", "valid", *options)
    assert f"loss {trained_run.results['valid']['loss']:.4f}" in out
    assert "test" not in out
    assert "valid or test" in stpnt("evaluate", trained_run.folder, "--split", "train")[2]


def test_using_a_run_imports_nothing_slow_that_it_does_not_need(trained_run):
    script = """
import sys, stpnt_lab
def imported(*names): return set(names) & set(sys.modules)
stpnt_lab.load(sys.argv[1], "cpu").generate(tokens=3)
stpnt_lab.evaluate(sys.argv[1], ["device=cpu"])
assert not (slow := imported("torch._dynamo", "pandas", "matplotlib", "tensorboard")), slow
stpnt_lab.inspect(sys.argv[1], "apple", device="cpu", figures="none")
stpnt_lab.report(sys.argv[1])
assert not (slow := imported("torch._dynamo", "scipy.stats")), slow
"""
    copy = shutil.copytree(trained_run.folder, "copy")
    subprocess.run([sys.executable, "-c", script, copy], check=True)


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


def test_a_console_without_the_samples_letters_still_gets_the_scores(config):
    Path("cjk.txt").write_text("".join(f"第{n}章 天下大勢\n" for n in range(99)), "utf-8")
    command = [sys.executable, "-m", "stpnt_lab", "train", config, "task.path=cjk.txt"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=environment, capture_output=True)
    assert done.returncode == 0 and b"perplexity" in done.stdout and b"\\u" in done.stdout


@pytest.mark.parametrize(
    "keys, message",
    [
        (["train.lr=1e300"], "train.lr: 1e+300 would overflow float32"),
        (["model.layers=[{kind: gla, rotate: true}]"], "rotation needs one λ for each head"),
    ],
)
def test_an_impossible_setting_is_named(keys, message, train):
    with pytest.raises(UserError, match=re.escape(message)):
        train(*keys)


def test_an_agent_has_no_return_before_its_first_episode_ends(capsys):
    keys = ["train.max_steps=2", "train.validations=1", "task.test_episodes=1"]
    stpnt_lab.train("cartpole", keys)
    assert "train return none yet" in capsys.readouterr().err


def test_a_sample_has_no_unknown_words_unless_they_are_asked_for(train):
    trained = stpnt_lab.load(train("task.tokenizer=word", "task.vocab_size=3"))
    assert "<unk>" not in trained.generate(tokens=50)
    assert "<unk>" in trained.generate(tokens=50, allow_unknown=True)


def test_a_stack_that_cannot_forget_resets_its_state_by_default(train):
    protocols = [
        train(f"model.layers=[stpnt-lstm, {layer}]", "train.max_steps=1", out=layer).results
        for layer in ("linear", "retnet")
    ]
    assert [results["protocol"]["carry_state"] for results in protocols] == [False, True]
