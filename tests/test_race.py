"""The race's baselines are scored as our runs are, and its bookkeeping keeps machines apart."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks import race, race_baselines
from benchmarks.race_baselines import Baseline, Entrant, Mode, search_rates
from stpnt_lab.config import read_config
from stpnt_lab.experiments.tokens import build_token_model
from tasks.text import Reading, TextTask
from tasks.tokenizer import fit_tokenizer

LENGTH = 8


def entrant(kind):
    if kind == "gpt-2":
        pytest.importorskip("transformers")
    tokenizer, reading = fit_tokenizer("char", ["abcde\n"]), Reading(LENGTH, 4, True)
    text = TextTask({"train": np.arange(400) % 5}, tokenizer, reading, reading, seed=0)
    return Entrant(Baseline(kind, 32, 1, batch_size=4, length=LENGTH, lr=0.01), text, Mode())


@pytest.mark.parametrize("size", [3, 40, 43])
@pytest.mark.parametrize("kind", ["lstm", "gpt-2"])
@torch.no_grad()
def test_a_baseline_is_scored_once_on_every_token(kind, size, monkeypatch):
    monkeypatch.setattr(race_baselines, "SCORED_AT_ONCE", 16)
    rival, tokens = entrant(kind), np.random.default_rng(0).integers(5, size=size)
    stream = torch.tensor([rival.task.tokenizer.start, *tokens])
    losses = []
    for n in range(size):
        first = 0 if kind == "lstm" else max(0, (n // 4 - 1) * 4)  # windows of 8, every 4 tokens
        hidden = rival.model(stream[None, first : n + 1], None)[0][0, -1]
        losses.append(F.cross_entropy(rival.model.head @ hidden + rival.bias, stream[n + 1]))
    assert rival.loss_on(tokens) == pytest.approx(float(torch.stack(losses).mean()), rel=1e-5)


@pytest.mark.parametrize("kind", ["lstm", "gpt-2"])
def test_a_baseline_learns_within_its_time(kind):
    rival = entrant(kind)
    rival.train(0.02, seconds=40, clock=lambda: rival.steps)
    assert rival.steps == 42
    assert rival.loss_on(np.arange(100) % 5) < 0.5  # guessing gives 1.6


@pytest.mark.parametrize(("best", "tried"), [(1, 3), (8, 6), (0.25, 5)])
def test_the_list_of_rates_grows_until_its_best_is_inside(best, tried):
    losses = search_rates(lambda lr: math.nan if lr > best else abs(math.log(lr / best)), 1)
    assert (next(iter(losses)), len(losses)) == (best, tried)


def test_a_search_that_finds_no_best_rate_is_an_error():
    with pytest.raises(RuntimeError, match="still at an end"):
        search_rates(lambda lr: -lr, 1)


def result(entrant, seconds, loss):
    return race.Result(entrant, "", 1, 1, seconds, seconds, loss)


def test_the_table_gives_our_quickest_run_that_scored_as_well():
    ours = [result("ours", 30, 1.5), result("ours", 90, 1.2), result("ours", 60, 1.3)]
    rows = race.table([result("lstm", 240, 1.1), result("gpt-2", 240, 1.4), *ours], "test")
    reached = [row["our time to this score"] for row in rows[:2]]
    assert reached == ["60 s, 0.25 of its time", "not reached"]


@pytest.mark.parametrize(("target", "budgets"), [(1 / 15, [10, 15]), (0, [10, 15, 22, 33])])
def test_our_budget_grows_until_the_score_or_the_time(target, budgets, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "run_ours", lambda _, __, budget: result("ours", budget, 1 / budget))
    results = race.Results(tmp_path / "race.jsonl")
    results.add(result("lstm", 30, target))
    race.chase(replace(race.RACES["war-and-peace"], seconds=30), ["train.max_seconds=10"], results)
    assert [x.seconds for x in results.all()[1:]] == budgets


def test_overrides_that_change_the_scored_tokens_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("the quick brown fox\n" * 500)
    config = {"task": {"path": str(tmp_path / "a.txt")}, "train": {"max_seconds": 1}}
    contest = replace(race.RACES["war-and-peace"], config=config)
    race.require_same_tokens(contest, ["task.length=16", "train.lr=0.1"])
    with pytest.raises(SystemExit, match="other tokens than the baselines"):
        race.require_same_tokens(contest, ["task.tokenizer=word"])


def test_results_of_another_machine_are_refused(tmp_path):
    results = race.Results(tmp_path / "race.jsonl")
    results.add(result("lstm", 240, 1.2))
    results.machine = "another"
    with pytest.raises(SystemExit, match="this is another"):
        results.all()


def test_the_entrants_on_wikitext_are_of_about_one_size():
    pytest.importorskip("transformers")
    contest, vocab_size = race.RACES["wikitext-2"], 33_278
    ours = build_token_model(read_config(contest.config), vocab_size)
    kinds = {"lstm": race_baselines.Recurrent, "gpt-2": race_baselines.Transformer}
    for baseline in contest.baselines.values():
        theirs = kinds[baseline.kind](baseline, vocab_size)
        sizes = [sum(p.numel() for p in model.parameters()) for model in (ours, theirs)]
        assert sizes[0] == pytest.approx(sizes[1], rel=0.15)
