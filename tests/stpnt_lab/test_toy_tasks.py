import pytest

import stpnt_lab
from stpnt_lab import UserError
from stpnt_lab.config import read_config

QUICK = ["device=cpu", "train.precision=float32", "train.validations=1", "task.test_examples=500"]


def test_the_published_stpn_has_2039_parameters():
    results = stpnt_lab.train("art-stpn", [*QUICK, "train.max_steps=2"]).results
    assert (results["parameters"], results["vocab_size"]) == (2039, 37)


def test_art_is_learned_and_can_be_evaluated_at_another_difficulty():
    run = stpnt_lab.train("art", [*QUICK, "task.pairs=8", "train.max_steps=1500"])
    test = run.results["test"]
    assert test["accuracy"] > 0.6
    assert test["majority_rate"] < 0.2
    assert stpnt_lab.evaluate(run, ["device=cpu"])["test"] == test
    assert "33-64" in stpnt_lab.evaluate(run, ["task.pairs=30"])["test"]["by_distance"]
    with pytest.raises(UserError, match="other symbols"):
        stpnt_lab.evaluate(run, ["task.keys=9"])
    with pytest.raises(UserError, match="toy task"):
        stpnt_lab.load(run).generate()


@pytest.mark.parametrize("name", ["adapt-art", "mqar"])
def test_accumulation_does_not_change_the_loss_where_rows_ask_unequally(name):
    options = [*QUICK, "train.max_steps=1", "model.layers=[rnn,fast-weights]", "task.length=40"]
    curves = [
        stpnt_lab.train(name, [*options, f"train.accumulation={n}"]).curves["train"] for n in (1, 4)
    ]
    assert curves[0][0] == pytest.approx(curves[1][0], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("art", "task.pair=3", r"unknown key task.pair; did you mean task.pairs\?"),
        ("art", "task.kind=arts", r"did you mean art\?"),
        ("art", "task.replacement=false", "cannot exceed task.keys"),
        ("art", "task.test_examples=100000000", "would hold over"),
        ("art", "train.carry_state=true", "for text"),
        ("adapt-art", "task.aside=0.9", "no chance of a binding"),
        ("mqar", "task.pairs=17", "cannot exceed"),
        ("art-stpn", "model.dropout.input=0.1", "model.bare"),
    ],
)
def test_a_slip_is_named(name, override, message):
    with pytest.raises(UserError, match=message):
        read_config(name, [override])
