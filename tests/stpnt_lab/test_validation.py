"""Validation during training is cheap and like for like, and reported scores are whole."""

import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stpnt_lab
from stpnt import LanguageModel
from stpnt_lab.experiments.text import corpus, validation_sample
from stpnt_lab.experiments.text.validation_sample import sample_of, sample_size
from stpnt_lab.messages import Interrupted
from stpnt_lab.training import loop

WHOLE = 1200  # tokens in each held-out split of the tests' text
TRAINED = 12 * 8 * 24


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(validation_sample, "FEWEST_TOKENS", 48)
    monkeypatch.setattr(validation_sample, "SHORTEST_PASSAGE", 24)


@pytest.fixture
def scored(monkeypatch):
    """The number of tokens that were scored with autocast on, and with it off."""
    counts, token_losses = {True: 0, False: 0}, LanguageModel.token_losses

    def counting(self, tokens, *rest, **flags):
        counts[torch.is_autocast_enabled("cpu")] += tokens.numel()
        return token_losses(self, tokens, *rest, **flags)

    monkeypatch.setattr(LanguageModel, "token_losses", counting)
    return counts


@given(st.integers(1, 5000), st.integers(1, 70), st.floats(0, 3000))
def test_a_sample_is_whole_windows_and_none_twice(whole, length, affordable):
    if size := sample_size(affordable, whole, length):
        sample = sample_of(np.arange(whole), size, length)
        assert len(set(sample)) == size <= min(whole / 2, max(affordable, 48, length))
        assert (sample % length == np.arange(size) % length).all()


def test_a_sample_is_spread_over_the_text():
    assert sample_of(np.arange(240), 48, 12).tolist() == [*range(24), *range(120, 144)]


def test_validations_keep_to_their_budget_and_reported_scores_are_whole(train, scored):
    run = train("task.validation_budget=0.25")
    assert scored[False] == 0.25 * TRAINED + 2 * WHOLE
    assert run.results["train"]["valid_sample"] == 0.25 * TRAINED / 2
    assert run.results["valid"] == stpnt_lab.evaluate(run)["valid"]
    assert "a sample of the validation text" in stpnt_lab.report(run).read_text("utf-8")


@pytest.mark.parametrize(
    ("overrides", "validations"),
    [(["task.validation_budget=null"], 2), (["train.validations=1", "train.precision=bf16"], 1)],
)
def test_whole_scores_in_float32_are_not_computed_twice(train, scored, overrides, validations):
    run = train(*overrides)
    assert scored == {True: 0, False: (validations + 1) * WHOLE}
    assert run.results["valid"] == stpnt_lab.evaluate(run)["valid"]


def stop_at_the_first_validation(train, monkeypatch):
    def stopping(*arguments, validate=loop._validate):
        signal.raise_signal(signal.SIGTERM)
        return validate(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(loop, "_validate", stopping)
        train()
    return stpnt_lab.Run("run")


def test_a_resumed_run_reads_the_same_sample(train, monkeypatch):
    left_alone = train(out="alone")
    stop_at_the_first_validation(train, monkeypatch)
    assert train().curves["valid"] == left_alone.curves["valid"]


def test_a_run_that_began_on_the_whole_text_goes_on_with_it(train, monkeypatch, scored):
    run = stop_at_the_first_validation(train, monkeypatch)
    checkpoint = run.checkpoint()
    del checkpoint["progress"]["valid_sample"]
    checkpoint["progress"]["best_scores"]["loss"] = 99.0
    run.write_checkpoint(checkpoint)
    scored[False] = 0
    train()
    assert scored[False] == 2 * WHOLE


def test_a_score_from_before_resuming_is_not_reported(train, monkeypatch):
    """It may be from other code, or from a machine that trained in bf16."""
    monkeypatch.setattr(validation_sample, "FEWEST_TOKENS", WHOLE)
    run = stop_at_the_first_validation(train, monkeypatch)
    checkpoint = run.checkpoint()
    checkpoint["progress"]["best_scores"]["loss"] = 0.0
    run.write_checkpoint(checkpoint)
    results = train().results
    assert results["train"]["best_step"] == checkpoint["progress"]["best_step"]
    assert results["valid"] == stpnt_lab.evaluate(run)["valid"]


def test_stored_scores_are_not_reused_for_a_longer_text_of_the_same_tokens(train):
    text = " ".join(random.Random(0).choices(["one", "two", "three"], k=3000))
    Path("own.txt").write_text(f"{text} odd one", "utf-8")
    run = train("task.path=own.txt", "task.tokenizer=word", "train.max_steps=1")
    Path("own.txt").write_text(f"{text} ödd one", "utf-8")  # <unk> either way
    scores = stpnt_lab.evaluate(run, reuse=True)["test"]
    assert scores["bytes"] == run.results["test"]["bytes"] + 1


@pytest.mark.parametrize("tokenizer", ["char", "word", "bpe"])
def test_the_first_evaluation_does_not_tokenize_again(train, monkeypatch, tokenizer):
    words = random.Random(0).choices(["é", "two", "three\r\n", tokenizer], k=3000)
    Path("own.txt").write_text(" ".join(words), "utf-8")
    size = ["task.vocab_size=300"] if tokenizer == "bpe" else []
    run = train("task.path=own.txt", f"task.tokenizer={tokenizer}", "train.max_steps=1", *size)
    monkeypatch.setattr(corpus, "_tokenize", lambda *_: pytest.fail("tokenized again"))
    assert stpnt_lab.evaluate(run)["test"] == run.results["test"]
