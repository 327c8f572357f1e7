import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from stpnt import LanguageModel, Stack, VectorModel, build_language_model, layers
from stpnt import state as states
from stpnt.dropout import Dropout
from stpnt.ops import head_loss
from stpnt.ops.linear import Linear
from stpnt.sampling import sample
from stpnt.stepping import stepping

WIDTH, HEADS = 20, 2
GATES = {
    "none": lambda: layers.NoGate(HEADS),
    "constant": lambda: layers.ConstantGate(WIDTH, HEADS, "channel"),
    "context": lambda: layers.ContextGate(WIDTH, HEADS, plasticity="free"),
    "lstm": lambda: layers.LSTMGate(WIDTH, HEADS, "channel", cell_size=5),
    "retention": lambda: layers.RetentionGate(HEADS),
    "gla": lambda: layers.GLAGate(WIDTH, HEADS, rank=3),
}


def shaken(*own, mlp_ratio=2):
    model = VectorModel(Stack(own, WIDTH, mlp_ratio), 3, WIDTH, 4).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(
    ("options", "mlp_ratio"),
    [
        ({}, 2),
        ({"norm": "normaliser", "conv": 0}, 0),
        ({"features": "identity", "output_gate": True, "conv": 1}, 2),
        ({"features": "unit", "rule": "delta", "output_gate": True}, 2),
    ],
)
@torch.no_grad()
def test_fused_steps_equal_the_whole_sequence(gate, options, mlp_ratio):
    turns = gate in ("retention", "context") and "norm" not in options
    own = [
        layers.PlasticAttention(WIDTH, HEADS, GATES[gate](), rotate=turns and not depth, **options)
        for depth in range(2)
    ]
    model, x = shaken(*own, mlp_ratio=mlp_ratio), torch.randn(3, 12, 3)
    fast, (y, first, _) = stepping(model), model(x[:, :2])
    kept, state = states.detach(first), first
    for t in range(2, 12):
        y_t, state, trace = fast(x[:, t : t + 1], state)
        y = torch.cat([y, y_t], 1)
    assert trace == {}  # so the kernel ran
    torch.testing.assert_close((y, state), model(x)[:2], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(first, kept)


@pytest.mark.parametrize("kind", ["gla", "retnet", "stpnt-delta", "gated-deltanet"])
@pytest.mark.parametrize(("width", "heads"), [(8, 4), (96, 3), (256, 2)])
@torch.no_grad()
def test_the_other_layers_pass_their_trial(kind, width, heads):
    model = build_language_model(5, width, [kind] * 2, heads=heads).eval()
    tokens = torch.ones(1, 1, dtype=torch.long)
    assert stepping(model)(tokens, model(tokens)[1])[2] == {}


@torch.no_grad()
def test_steps_follow_new_weights_and_a_reset():
    model = shaken(layers.PlasticAttention(WIDTH, HEADS, GATES["lstm"]()))
    fast, x = stepping(model), torch.randn(2, 1, 3)
    state = fast(x, model(x)[1])[1]
    model.stack.blocks[0].layer.out.weight *= 2
    wanted = model(x, state)[0]
    torch.testing.assert_close(fast(x, state)[0], wanted)
    torch.testing.assert_close(fast(x, states.reset(state))[0], model(x)[0])
    with pytest.raises(ValueError, match="does not fit"):
        fast(torch.randn(3, 1, 3), state)


def test_a_gate_of_ones_own_takes_the_ordinary_path():
    class Own(layers.ContextGate):
        pass

    model = shaken(layers.PlasticAttention(WIDTH, HEADS, Own(WIDTH, HEADS)))
    assert stepping(model) is model


@pytest.mark.parametrize(
    "change",
    [
        lambda block: prune.l1_unstructured(block.layer.out, "weight", 0.5),
        lambda block: parametrizations.weight_norm(block.mlp.up),
        lambda block: setattr(block, "norm", nn.LayerNorm(WIDTH, bias=False)),
        lambda block: setattr(block.layer, "out", Linear(WIDTH, WIDTH)),
        lambda block: setattr(block.mlp.norm, "eps", 1e-5),
        lambda block: block.mlp.register_buffer("mask", torch.ones(WIDTH)),
        lambda block: block.layer.gate.register_forward_hook(lambda *_: None),
    ],
)
def test_a_changed_block_takes_the_ordinary_path(change):
    model = shaken(layers.PlasticAttention(WIDTH, HEADS, GATES["lstm"]()))
    assert stepping(model) is not model
    assert stepping(model).stack.blocks is model.stack.blocks
    change(model.stack.blocks[0])
    assert stepping(model) is model


def test_a_step_keeps_gradients_and_dropout_where_they_are_on():
    layer = layers.PlasticAttention(WIDTH, HEADS, GATES["lstm"]())
    model, x = VectorModel(Stack([layer], WIDTH, dropout=0.5), 3, WIDTH, 4), torch.randn(2, 1, 3)
    fast, state = stepping(model), model(x)[1]
    with torch.no_grad():
        assert not torch.equal(fast(x, state)[0], fast(x, state)[0])
    model.eval()
    fast(x, state)[0].sum().backward()
    assert layer.qkv.weight.grad.any()


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_broken_model_is_not_sampled(temperature):
    model = LanguageModel(Stack([layers.GRU(8)], 8), 5, 8).eval()
    model.head_bias.data[2] = torch.nan
    with pytest.raises(FloatingPointError, match="not finite"):
        next(sample(model, [1], temperature))


def test_sampled_words_give_an_unbiased_denominator_and_keep_each_target():
    weight, bias, hidden = torch.randn(300, 4), -torch.arange(1, 301.0).log(), torch.randn(6, 4)
    targets, sums = torch.tensor([0, 299, 17, 17, 150, 3]), []
    exact = hidden @ weight.T + bias
    for _ in range(2000):
        some, shifted, places = head_loss.sample_words(weight, bias, targets, 30)
        logits = hidden @ some.T + shifted
        sums.append(logits.exp().sum(1))
    assert len(some) == 36
    torch.testing.assert_close(logits[range(6), places], exact[range(6), targets])
    sums = torch.stack(sums)
    assert ((sums.mean(0) - exact.exp().sum(1)).abs() < 4 * sums.std(0) / 2000**0.5).all()


def test_evaluation_never_samples():
    model = LanguageModel(Stack([layers.GRU(8)], 8), 500, 8, sampled_words=5)
    tokens = torch.randint(500, (2, 4))
    exact = model.token_losses(tokens, tokens)[0].mean()
    assert model.loss(tokens, tokens)[0] != exact == model.eval().loss(tokens, tokens)[0]


def test_locked_dropout_drops_a_unit_for_a_whole_row():
    y = Dropout(0.5, locked=True)(torch.ones(2, 5, 1000))
    assert (y == y[:, :1]).all() and (y[0] != y[1]).any() and abs(y.mean() - 1) < 0.1
