"""Both caches and dynamic evaluation, against plain loops and against every way to leak."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F

import stpnt
from stpnt import cache_lookup
from stpnt import state as states
from stpnt.dynamic import Rates
from stpnt.sampling import sample, sample_batch

VOCAB, WIDTH, SIZE = 7, 8, 5


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(cache_lookup, "QUERY_BLOCK", 6)
    torch.manual_seed(0)


def built(gate="stpnt-context", layers=("stpnt-context",), **options):
    """With noise on every weight, since a projection that starts at zero would hide a fault."""
    cache = gate and stpnt.build_cache(WIDTH, SIZE, gate=gate)
    model = stpnt.build_language_model(VOCAB, WIDTH, list(layers), heads=2, cache=cache, **options)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.3 * torch.randn_like(weight))
        if cache:
            cache.log_sharpness.sub_(2), cache.sharpening.fill_(0.8), cache.lift.fill_(0.4)
    return model.eval()


def dynamic(model, segment=3, rates=Rates(lr=0.1)):  # noqa: B008
    scorer = stpnt.DynamicModel(model, segment)
    scorer.measure([(*torch.randint(VOCAB, (2, 2, 6)), None)])
    scorer.restart(rates)
    return scorer


SCORERS = {
    "plastic": built,
    "neural": lambda: stpnt.WithNeuralCache(built(None), SIZE),
    "dynamic": lambda: dynamic(built(None)),
    "all three": lambda: dynamic(stpnt.WithNeuralCache(built(), SIZE)),
}


def losses_of(scorer, text):
    if isinstance(scorer, stpnt.DynamicModel):
        scorer.restart(Rates(lr=0.1))
    with torch.no_grad():
        return scorer.token_losses(text[None, :-1], text[None, 1:])[0][0]


def plastic_loop(model, text):
    """The docstring's equations, one token, head and slot at a time."""
    cache, hidden = model.cache, model.features(text[None])[0]
    log_decay, gain, _ = cache.gate(F.rms_norm(hidden, [WIDTH], eps=1e-6), None)
    unit, rows = F.normalize(hidden[0], dim=-1), []
    for t, alone in enumerate(model.logits(hidden[0]).softmax(-1)):
        slots = range(max(1, t - SIZE + 1), t + 1)
        parts, odds = [alone], [torch.tensor(0.0)]
        for h in range(cache.heads if slots else 0):
            query = unit[t] + cache.query.weight[h * WIDTH : (h + 1) * WIDTH] @ unit[t]
            theta = (cache.log_sharpness[h] + cache.controls[h] @ unit[t]).exp()
            scores = []
            for i in slots:
                key = unit[i - 1] + cache.key.weight @ torch.cat([unit[i - 1], unit[i]])
                kept = gain[0, i, h].log() + log_decay[0, i + 1 : t + 1, h].sum()
                scores.append(theta * (F.cosine_similarity(query, key, 0) - 1) + kept)
            scores = torch.stack(scores)
            weights = (cache.sharpening * scores).softmax(0)
            parts.append(weights @ F.one_hot(text[list(slots)], VOCAB).float())
            own = cache.log_odds[h] + cache.controls[cache.heads + h] @ unit[t]
            odds.append(own + cache.trust[h] * scores.logsumexp(0) + cache.lift)
        rows.append(torch.stack(odds).softmax(0) @ torch.stack(parts))
    return torch.stack(rows)


@pytest.mark.parametrize("gate", ["linear", "stpnt-constant", "stpnt-context", "stpnt-lstm"])
def test_the_plastic_cache_and_its_gradients_match_a_plain_loop(gate):
    model, text = built(gate), torch.randint(VOCAB, (15,))
    wanted = plastic_loop(model, text[:-1])
    torch.testing.assert_close(model(text[None, :-1])[0][0].exp(), wanted, atol=1e-5, rtol=1e-4)
    losses = [model.loss(text[None, :-1], text[None, 1:])[0], F.nll_loss(wanted.log(), text[1:])]
    got, truth = ([x, *torch.autograd.grad(x, list(model.parameters()))] for x in losses)
    torch.testing.assert_close(got, truth, atol=1e-4, rtol=1e-3)


def grave_loop(model, text, theta, mix):
    hidden = model.features(text[None, :-1])[0][0]
    losses = []
    for t, alone in enumerate(model.logits(hidden).softmax(-1)):
        chance = float(alone[text[t + 1]])
        if before := range(max(0, t - SIZE), t):
            kernel = [
                math.exp(theta * F.cosine_similarity(hidden[t], hidden[i], 0)) for i in before
            ]
            hits = sum(x for x, i in zip(kernel, before, strict=True) if text[i + 1] == text[t + 1])
            chance = (1 - mix) * chance + mix * hits / sum(kernel)
        losses.append(-math.log(chance))
    return torch.tensor(losses)


@torch.no_grad()
def test_the_neural_cache_matches_a_plain_loop_and_is_fitted_to_its_best_settings():
    model, text = built(None), torch.randint(VOCAB, (12,)).repeat_interleave(3)
    scorer = stpnt.WithNeuralCache(model, SIZE)
    stpnt.fit_cache(scorer.cache, lambda: [scorer.token_losses(text[None, :-1], text[None, 1:])[2]])
    theta, mix = 16 * float(scorer.cache.sharpening), float(scorer.cache.lift.sigmoid())
    fitted = losses_of(scorer, text)
    torch.testing.assert_close(fitted, grave_loop(model, text, theta, mix), atol=1e-4, rtol=1e-4)
    for other in [(x, y) for x in (1, 4, 16, 64, theta) for y in (0.1, 0.3, 0.5, 0.7, 0.9)]:
        assert fitted.mean() <= grave_loop(model, text, *other).mean() + 1e-3


def test_an_untrained_plastic_cache_is_the_neural_cache():
    plain, text = built(None), torch.randint(VOCAB, (15,))
    cache = stpnt.build_cache(WIDTH, SIZE, heads=1, gate="linear")
    model = stpnt.build_language_model(VOCAB, WIDTH, ["stpnt-context"], heads=2, cache=cache)
    model.load_state_dict(plain.state_dict(), strict=False)
    with torch.no_grad():
        wanted = grave_loop(plain, text, 16, 0.2)
    torch.testing.assert_close(losses_of(model.eval(), text), wanted, atol=1e-4, rtol=1e-4)


def test_dynamic_evaluation_matches_a_plain_loop_and_leaves_the_model_alone():
    model, text = built(), torch.randint(VOCAB, (12,))
    before, batches = copy.deepcopy(model.state_dict()), torch.randint(VOCAB, (3, 2, 2, 6))
    scorer = stpnt.DynamicModel(model, 4)
    scorer.measure((*batch, None) for batch in batches)
    scorer.restart(Rates(lr=0.05, decay=0.4, damping=0.2))
    got = scorer.token_losses(text[None, :-1], text[None, 1:])[0][0]
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)

    def gradient(loss):
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, model.parameters())])

    rms = (
        torch.stack([gradient(model.loss(*batch)[0]) for batch in batches]).square().mean(0) ** 0.5
    )
    rms, state, wanted = rms / rms.mean(), None, []
    stored = weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    for inputs, targets in zip(text[:-1].split(4), text[1:].split(4), strict=True):
        logits, state, _ = model(inputs[None], states.detach(state))
        wanted.append(F.cross_entropy(logits[0], targets, reduction="none"))
        step = 0.05 * 1.2 / (rms + 0.2) * gradient(wanted[-1].mean())
        weights = weights - step + (0.4 * rms).clamp(max=1) * (stored - weights)
        torch.nn.utils.vector_to_parameters(weights, model.parameters())
    torch.testing.assert_close(got, torch.cat(wanted).detach(), atol=1e-4, rtol=1e-4)


def test_dynamic_evaluation_runs_a_gru_in_the_mode_that_cudnn_can_differentiate():
    scorer, modes = dynamic(built(None, ["gru"])), []
    gru = next(x for x in scorer.model.modules() if isinstance(x, torch.nn.GRU))
    gru.register_forward_pre_hook(lambda part, _: modes.append(part.training))
    scorer.model.eval()
    losses_of(scorer, torch.randint(VOCAB, (7,)))
    assert modes == [True, True]


@pytest.mark.parametrize("kind", SCORERS)
def test_probabilities_sum_to_1_whatever_the_token_itself_and_later_ones_are(kind):
    """A scorer that saw the token, or any after it, would favour each in turn."""
    scorer, text = SCORERS[kind](), torch.randint(VOCAB, (12,))
    whole = losses_of(scorer, text)
    for place in (1, 2, 3, 4, 8):
        total = 0
        for token in range(VOCAB):
            other = torch.cat([text[:place], torch.full((len(text) - place,), token)])
            losses = losses_of(scorer, other)
            torch.testing.assert_close(losses[: place - 1], whole[: place - 1])
            total += math.exp(-losses[place - 1])
        assert total == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("kind", ["plastic", "neural"])
@pytest.mark.parametrize("layers", [["lstm"], ["softmax", "stpnt-lstm"]])
@torch.no_grad()
def test_padding_starts_and_splits_give_what_each_document_gives_alone(kind, layers):
    model = built("stpnt-lstm" if kind == "plastic" else None, layers)
    scorer = model if kind == "plastic" else stpnt.WithNeuralCache(model, SIZE)
    tokens, targets = torch.randint(VOCAB, (2, 3, 30))
    mask, starts = torch.rand(3, 30) < 0.7, torch.rand(3, 30) < 0.1
    mask[0, :9] = False
    state, parts = None, []
    for cut in (slice(0, 1), slice(1, 9), slice(9, 10), slice(10, 30)):
        padded = (x.masked_fill(~mask, -1)[:, cut] for x in (tokens, targets))
        losses, state, _ = scorer.token_losses(*padded, state, mask[:, cut], starts[:, cut])
        state = states.reset(state, torch.tensor([cut.stop == 1, False, False]))  # zeros are None
        parts.append(losses)
    got = torch.cat(parts, 1)
    assert not got[~mask].any()
    documents = (starts & mask).cumsum(1)
    for row in range(3):
        for document in documents[row][mask[row]].unique():
            own = mask[row] & (documents[row] == document)
            alone = scorer.token_losses(tokens[None, row, own], targets[None, row, own])[0]
            torch.testing.assert_close(got[row, own], alone[0], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_trace_says_where_it_copies_from():
    model = stpnt.build_language_model(VOCAB, 16, ["stpnt-context"], cache=20).eval()
    model.stack.blocks[0].layer.out.weight.zero_()  # so a hidden state depends on one token only
    trace = model(torch.tensor([[0, 1, 2, 3, 4, 1]]))[2]
    assert trace["cache.distance"][0, -1] == 3  # the 2, which followed the first 1
    assert trace["cache.share"][0].tolist() == pytest.approx([0] + [0.2] * 5)
    assert trace["cache.decay"].shape == trace["cache.gain"].shape == (1, 6, 2)


def test_generation_carries_the_cache_through_the_fused_step():
    model, text = built(), [1, 2, 3]
    drawn = [x for x, _ in zip(sample(model, text, temperature=0), range(12), strict=False)]
    with torch.no_grad():
        assert model(torch.tensor([text + drawn]))[0][0, 2:-1].argmax(-1).tolist() == drawn
    steps = sample_batch(model, [[4], text], temperature=0)
    assert [next(steps)[1] for _ in drawn] == drawn


def test_the_sampled_softmax_estimates_the_loss_with_a_cache():
    model = stpnt.build_language_model(300, WIDTH, ["gru"], cache=SIZE, sampled_words=50)
    text = torch.randint(4, (1, 13))
    with torch.no_grad():
        exact = model.token_losses(text[:, :-1], text[:, 1:])[0].mean()
        drawn = torch.stack([model.loss(text[:, :-1], text[:, 1:])[0] for _ in range(40)])
    assert drawn.std() > 0 and float(drawn.mean()) == pytest.approx(float(exact), abs=0.03)


def test_the_loss_follows_a_head_of_your_own():
    model, text = built(), torch.randint(VOCAB, (1, 9))
    model.logits = lambda hidden: F.linear(hidden, model.head).tanh()
    wanted = F.cross_entropy(model(text[:, :-1])[0][0], text[0, 1:])
    torch.testing.assert_close(model.loss(text[:, :-1], text[:, 1:])[0], wanted)


def test_a_step_is_one_graph_with_finite_gradients_in_bf16(monkeypatch):
    model = built(layers=["softmax"], sampled_words=2, output_dropout=0.1).train()
    text = torch.randint(VOCAB, (2, 4))
    with torch.autocast("cpu", torch.bfloat16):
        state = states.reset(model.loss(text, text)[1])
        step = torch.compile(model.loss, fullgraph=True, backend="eager", dynamic=False)
        loss, after, _ = step(text, text, state, starts=text == 0)
    loss.backward()
    assert all(x.grad.isfinite().all() for x in model.parameters())
    assert [x.dtype for x in states.tensors(after)] == [x.dtype for x in states.tensors(state)]
    assert after["cache"]["slots"]["keys"].dtype == torch.float32


def test_a_gate_by_channel_and_an_empty_cache_are_refused():
    with pytest.raises(ValueError, match="one λ and one γ"):
        built("gla")(torch.zeros(1, 2, dtype=torch.long))
    with pytest.raises(ValueError, match="at least 1 token"):
        stpnt.build_cache(WIDTH, 0)
