"""A sweep whose grid has holes."""

import pandas as pd
import pytest

import stpnt_lab
from stpnt_lab.messages import UserError
from stpnt_lab.sweeps.spec import read_sweep

GRID = {"model.width": [8, 12], "model.heads": [1, 2, 3]}
BASE = {
    "model": {"layers": ["linear"]},
    "task": {"kind": "art", "valid_examples": 8, "test_examples": 8},
    "train": {"max_steps": 1, "validations": 1},
}


def skipping(*skip, **others):
    return {"base": BASE, "grid": GRID, "skip": list(skip), "seeds": [1], "workers": 1} | others


def test_a_skipped_cell_is_neither_checked_nor_run_nor_missed():
    """Three heads do not divide a width of 8, so that cell has no valid config."""
    sweep = skipping(
        {"model.width": 8, "model.heads": [2, 3]}, {"model.width": 12, "model.heads": 1}
    )
    runs = stpnt_lab.sweep(sweep, out="sweep")
    assert runs[list(GRID)].astype(int).to_numpy().tolist() == [[8, 1], [12, 2], [12, 3]]
    page = stpnt_lab.report("sweep")
    scores = pd.read_csv(page.with_name("test.csv"))
    assert scores["row"].value_counts().to_dict() == {"majority class": 3, "12": 2, "8": 1}
    assert "Not every run" not in page.read_text("utf-8")
    assert "skips 8 with model.heads=2; model.heads=3," in page.read_text("utf-8")
    with pytest.raises(UserError, match="skips every cell"):
        stpnt_lab.sweep(sweep, out="sweep", only=["model.width=8", "model.heads=3"])


def test_a_level_may_be_a_list():
    grid = {"model.layers": [["gru"], ["gru", "gru"]], "model.width": [8, 16]}
    skip = [{"model.layers": ["gru", "gru"], "model.width": 16}]
    cells = read_sweep({"base": "art", "grid": grid, "skip": skip}).cells
    assert [tuple(x.values()) for x in cells] == [("gru", "8"), ("gru", "16"), ("gru gru", "8")]


HOLE = {"model.width": 8, "model.heads": 3}


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        (skipping({"model.head": 1}), "no axis model.head"),
        (skipping({"model.heads": [1, 4]}), "no level 4"),
        (skipping({"model.heads": 3}), "no cell with model.heads=3"),
        (skipping({}), "leaves no cell"),
        (skipping(HOLE, tune={"lr": [0.1], "at": {"model.heads": 3}}), "tune.at needs"),
        (
            skipping(HOLE, claims={"c": {"better": HOLE, "than": 12, "at": {"model.heads": 3}}}),
            "is skipped",
        ),
    ],
)
def test_a_skip_that_cannot_be_meant_is_refused(sweep, message):
    with pytest.raises(UserError, match=message):
        read_sweep(sweep)
