import math
from collections import defaultdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from stpnt import LanguageModel, Stack, layers
from tasks.positions import position_groups
from tasks.text import Reading, TextTask, read, score, scores_from, totals_of
from tasks.tokenizer import fit_tokenizer

TOKENIZER = fit_tokenizer("char", ["abcdef"])
TOKENS = np.random.default_rng(0).integers(TOKENIZER.vocab_size, size=101).astype(np.uint16)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = LanguageModel(Stack([layers.GRU(8)], 8), TOKENIZER.vocab_size, 8).eval()
    torch.nn.init.normal_(model.embedding)
    return model


@given(length=st.integers(1, 120), batch_size=st.integers(1, 7), carry=st.booleans())
@pytest.mark.parametrize("parts", [2, 7])
def test_every_token_is_scored_once_whatever_the_batch(model, parts, length, batch_size, carry):
    stream = torch.tensor([TOKENIZER.start, *TOKENS.tolist()])
    window = 101 if carry else length
    total = sum(
        F.cross_entropy(model(inputs[None])[0][0], targets, reduction="sum").item()
        for inputs, targets in zip(stream[:-1].split(window), stream[1:].split(window), strict=True)
    )
    arguments = model, TOKENS, TOKENIZER, Reading(length, batch_size, carry)
    stretches = [totals_of(*arguments, part, parts) for part in range(parts)]
    for scores in (score(*arguments), scores_from(stretches, TOKENS, TOKENIZER)):
        assert scores["tokens"] == 101
        assert scores["loss"] == pytest.approx(total / 101, rel=1e-5)


@given(length=st.integers(1, 120), batch_size=st.integers(1, 7), parts=st.integers(1, 3))
def test_each_document_is_scored_and_trained_on_as_if_alone(model, length, batch_size, parts):
    end = TOKENIZER.start
    stream = torch.tensor([end, *TOKENS.tolist()])
    cuts = np.flatnonzero(stream[1:-1] == end) + 1
    documents = zip(
        *(x.tensor_split(cuts.tolist()) for x in (stream[:-1], stream[1:])), strict=True
    )
    total = sum(
        F.cross_entropy(model(x[None])[0][0], y, reduction="sum").item() for x, y in documents
    )
    reading = Reading(length, batch_size, carry_state=True, reset_at=end)
    scored = [totals_of(model, TOKENS, TOKENIZER, reading, n, parts).loss for n in range(parts)]
    assert sum(scored) == pytest.approx(total, rel=1e-5)
    task = TextTask({"train": TOKENS}, TOKENIZER, reading, reading, seed=0)
    loss = task.loss(model, stream[None, :-1], stream[None, 1:], None)[0]
    assert loss.item() == pytest.approx(total / 101, rel=1e-5)


def test_a_uniform_model_has_the_vocabulary_as_its_perplexity():
    model = LanguageModel(Stack([layers.GRU(8)], 8), 8, 8).eval()
    torch.nn.init.zeros_(model.embedding)
    tokens = np.array(TOKENIZER.encode("ab?d"))
    wanted = {"loss": math.log(8), "perplexity": 8, "bits_per_token": 3, "tokens": 4}
    scores = score(model, tokens, TOKENIZER, Reading(3, 2, False))
    for span, count in {"1_to_1": 2, "2_to_2": 1, "3_to_3": 1}.items():
        wanted |= {f"loss_at_{span}": math.log(8), f"tokens_at_{span}": count}
    assert scores == pytest.approx(wanted | {"unknown_share": 0.25})


def loss_after(model, context, target):
    with torch.no_grad():
        return F.cross_entropy(model(context[None])[0][0, -1], target).item()


@settings(max_examples=30)
@given(data=st.data(), length=st.integers(1, 45), batch_size=st.integers(1, 4))
def test_a_sliding_window_scores_each_token_in_the_first_window_that_has_it(
    model, data, length, batch_size
):
    stride, parts = data.draw(st.integers(1, length)), data.draw(st.integers(1, 4))
    tokens, wanted, begin = TOKENS[:40], [], 0
    stream = torch.tensor([TOKENIZER.start, *tokens.tolist()])
    for n in range(40):
        begin += stride if n == begin + length else 0
        wanted.append(loss_after(model, stream[begin : n + 1], stream[n + 1]))
    reading = Reading(length, batch_size, carry_state=False, stride=stride)
    losses = torch.cat([x for x, _ in read(model, tokens, TOKENIZER.start, reading)])
    assert losses.tolist() == pytest.approx(wanted, abs=1e-4)
    stretches = [totals_of(model, tokens, TOKENIZER, reading, n, parts) for n in range(parts)]
    scores = scores_from(stretches, tokens, TOKENIZER)
    assert (scores["tokens"], scores["loss"]) == (40, pytest.approx(np.mean(wanted), rel=1e-5))
    assert bool(position_groups(scores)) == (stride == length)


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize(("carry", "documents"), [(False, False), (False, True), (True, True)])
def test_loss_by_position_counts_from_the_last_reset(model, carry, documents, parts):
    stream, end = torch.tensor([TOKENIZER.start, *TOKENS.tolist()]), TOKENIZER.start
    losses, begin = defaultdict(list), 0
    for n in range(101):
        if (documents and stream[n] == end) or (not carry and n % 11 == 0):
            begin = n
        losses[n + 1 - begin].append(loss_after(model, stream[begin : n + 1], stream[n + 1]))
    reading = Reading(11, 2, carry, end if documents else None)
    stretches = [totals_of(model, TOKENS, TOKENIZER, reading, n, parts) for n in range(parts)]
    groups = position_groups(scores_from(stretches, TOKENS, TOKENIZER))
    assert [(x.first, x.last) for x in groups[:4]] == [(1, 1), (2, 2), (3, 4), (5, 8)]
    assert groups[-1].last == max(losses)
    for group in groups:
        own = [x for n in range(group.first, group.last + 1) for x in losses[n]]
        assert (group.tokens, group.loss) == (len(own), pytest.approx(np.mean(own), rel=1e-5))


def counting_task(carry, seed=0):
    reading = Reading(length=5, batch_size=4, carry_state=carry)
    return TextTask({"train": np.arange(103)}, TOKENIZER, reading, reading, seed)


@pytest.mark.parametrize("carry", [False, True])
def test_an_epoch_reads_no_token_twice_and_targets_are_the_next_tokens(carry):
    task = counting_task(carry)
    assert task.steps_per_epoch == 5
    batches = [task.batch(step) for step in range(5, 10)]
    assert len({int(token) for batch in batches for token in batch.inputs.flatten()}) == 100
    assert all(torch.equal(batch.targets, (batch.inputs + 1) % 103) for batch in batches)
    assert [batch.continues for batch in batches] == [False, *[carry] * 4]


def test_carried_rows_go_on_where_they_stopped():
    task = counting_task(carry=True)
    assert torch.equal(task.batch(2).inputs[:, 0], task.batch(1).targets[:, -1])


def test_carried_text_comes_round_about_once_an_epoch():
    reading = Reading(length=5, batch_size=4, carry_state=True)
    task = TextTask({"train": np.arange(10_000)}, TOKENIZER, reading, reading, seed=0)
    starts = [task.batch(epoch * task.steps_per_epoch).inputs[0, 0].item() for epoch in range(9)]
    assert 0 < max(starts) - min(starts) < 20


def test_a_batch_depends_on_the_seed_and_step_alone():
    first = counting_task(False).batch(7).inputs
    assert not torch.equal(counting_task(False, seed=1).batch(7).inputs, first)
    assert not torch.equal(counting_task(False).batch(2).inputs, first)
    assert torch.equal(counting_task(False).batch(7).inputs, first)
