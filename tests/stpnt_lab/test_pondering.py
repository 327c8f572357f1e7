"""The layers that ponder, through the trainer, sweeps and `inspect`."""

import numpy as np
import pytest
import torch

import stpnt_lab
from stpnt import detailed_traces
from stpnt_lab import UserError
from stpnt_lab.cli import main
from stpnt_lab.experiments.base import open_experiment

QUICK = ["device=cpu", "train.validations=1", "task.valid_examples=40", "task.test_examples=40"]
LAYERS = ["dnc", "ponder-lstm", "ponder-dnc"]


def quickly(name, *overrides, steps=2):
    return stpnt_lab.train(name, [*QUICK, f"train.max_steps={steps}", *overrides])


@pytest.mark.parametrize("layer", LAYERS)
def test_each_learns_text_from_a_change_of_layers_alone(train, layer):
    test = train(f"model.layers=[{layer}]", "train.max_steps=40").results["test"]
    assert test["loss"] < 1  # the frequencies of the characters alone give 2.8
    assert (test["ponder_steps"] > 1) == (layer != "dnc")


@pytest.mark.parametrize("name", ["art", "adapt-art", "parity-64", "repeat-copy", "chain"])
def test_every_toy_task_takes_any_stack_and_evaluates_as_it_trained(name):
    run = quickly(name, "model.layers=[ponder-dnc,stpnt-lstm]", "train.batch_size=4")
    assert stpnt_lab.evaluate(run, ["device=cpu"])["test"] == run.results["test"]


def test_parity_is_learned_and_the_penalty_stays_out_of_the_reported_loss():
    run = quickly(
        "parity", "task.bits=4", "task.disjoint=false", "train.penalty_warmup=0", steps=400
    )
    assert run.results["test"]["accuracy"] == 1
    assert run.curves["train"][-1][1] < 0.03  # the penalty is at least this


def test_the_penalty_shortens_pondering():
    steps = [
        quickly("parity", f"model.layers.0.time_penalty={cost}", steps=150).results["test"]
        for cost in (0, 1)
    ]
    assert steps[1]["ponder_steps"] < steps[0]["ponder_steps"] - 1


def test_the_penalty_comes_in_over_its_warm_up():
    def weights(*options):
        return quickly("parity", "train.optimizer=adamw", *options, steps=1).weights()

    whole = weights("model.layers.0.time_penalty=0.01", "train.penalty_warmup=0")
    halfway = weights("model.layers.0.time_penalty=0.02", "train.penalty_warmup=1")
    torch.testing.assert_close(halfway, whole, atol=0, rtol=0)


def test_copy_is_tested_on_its_own_lengths(capsys):
    run = quickly("copy")
    assert list(run.results["test"]["by_kind"]) == ["length 40"]
    assert list(run.results["valid"]["by_kind"]) == ["length 20"]
    assert open_experiment(run.config()).task.batch(0).inputs.shape[1] == 21
    main_exits(["evaluate", str(run.folder), "task.test_lengths=[12,13]"])
    assert "length 13" in (printed := capsys.readouterr().out)
    assert "bits wrong" in printed
    with pytest.raises(UserError, match="other symbols"):
        stpnt_lab.evaluate(run, ["task.bits=4"])
    with pytest.raises(UserError, match="toy task"):
        stpnt_lab.load(run).trace("01")
    with pytest.raises(UserError, match="reads vectors"):
        stpnt_lab.inspect(run, "01")


def main_exits(arguments):
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    assert ended.value.code == 0


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("copy", "task.lengths=[5,2]", r"task.lengths: should be \[least, most\]"),
        ("copy", "task.test_lengths=[1,1000000]", "would hold over"),
        ("copy", "model.layers.0.row=3", "did you mean model.layers.0.rows"),
        ("copy", "model.layers.0.read_heads=0", "read_heads"),
        ("copy", "model.layers.0.time_penalty=1", "unknown key"),
        ("parity", "model.layers.0.time_penalty=-1", "time_penalty"),
        ("parity", "model.layers.0.halting_bias=.nan", "halting_bias"),
        ("parity", "model.layers=[ponder]", "cell is missing"),
        ("parity", "model.preset=thesis", "no tokens"),
        ("copy", "model.layers=[{kind: dnc, links: dense, top_k: 2}]", "for sparse links"),
        ("chain", "task.bits=2", "too few words"),
        ("chain", "task.hops=6", "task.hops"),
    ],
)
def test_a_slip_is_named(name, override, message):
    with pytest.raises(UserError, match=message):
        stpnt_lab.train(name, [override])


@pytest.mark.parametrize("carried", [False, True])
def test_inspect_shows_the_weightings_that_the_model_had_at_those_tokens(train, text_file, carried):
    run = train("model.layers=[ponder-dnc]", f"train.carry_state={carried}", "train.max_steps=2")
    text = text_file.read_text()[:100]
    found = stpnt_lab.inspect(run, text, start=40, shown=20)
    model, tokenizer = stpnt_lab.load(run)
    ids = torch.tensor([tokenizer.lead + tokenizer.encode(text)])
    with detailed_traces(), torch.no_grad():
        windows = [
            model(part)[2]["0.read_weights"] for part in ids.split(999 if carried else 24, 1)
        ]
    wanted = torch.cat(windows, 1)[0, 41:61]
    # Rows that tie may swap places, so compare the sizes of the weights.
    np.testing.assert_allclose(np.sort(found.details["0.read_weights"]), np.sort(wanted), atol=1e-4)
    assert found.difficulty["tokens"].sum() == 99
    assert {"memory-0", "difficulty"} < found.figures.keys()


def test_inspect_on_a_task_of_bits(tmp_path):
    run = quickly("chain")
    found = stpnt_lab.inspect(run, tokens=30, shown=12)
    assert len(found.tokens) == len(found.arrays["0.ponder_steps"]) == 36
    assert [token[-1] == "?" for token in found.tokens[:12]] == [False] * 6 + [True] * 6
    by_kind = run.results["valid"]["by_kind"]
    assert found.difficulty["ponder_steps"].tolist() == [
        x["ponder_steps"] for x in by_kind.values()
    ]
    page = found.save(tmp_path / "out")
    assert "Ponder steps against difficulty" in page.read_text("utf-8")
    assert np.load(page.with_name("arrays.npz"))["shown.0.write_weights"].shape == (12, 3, 1, 16)


def test_a_sweep_sizes_a_layer_that_ponders_and_reports_its_steps(tmp_path):
    settings = {"device": "cpu"}
    settings |= {"train.max_steps": 2, "task.test_examples": 20, "task.valid_examples": 20}
    models = {
        "lstm": {"model.layers": ["lstm"]},
        "twice": {"model.layers.0.repeats": 2},
        "sized": {"size.parameters": 20_000, "size.key": "model.layers.0.hidden"},
    }
    spec = {"base": "chain", "set": settings, "grid": {"model": models}, "seeds": [1], "workers": 1}
    runs = stpnt_lab.sweep(spec, tmp_path / "sweep").set_index("model")
    assert 19_000 < runs.loc["sized", "non_embedding_parameters"] <= 20_000
    report = stpnt_lab.report(tmp_path / "sweep").parent
    steps = (report / "ponder-steps-by-kind.md").read_text("utf-8")
    assert "| twice | 2.00 | 2.00 |" in steps
    assert "lstm" not in steps + (report / "ponder-steps.md").read_text("utf-8")
    assert "lstm" in (report / "bit-error.md").read_text("utf-8")
    assert not (report / "by-distance.md").exists()
