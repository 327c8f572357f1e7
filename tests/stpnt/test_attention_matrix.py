import pytest
import torch
import torch.nn.functional as F
from einops import rearrange

import stpnt
from stpnt.attention_matrix import implied_attention
from stpnt.layers import PlasticAttention, plastic
from stpnt.ops import reference
from stpnt.twins import FastPathWarning

WIDTH, HEADS = 8, 2
VARIANTS = [
    ("linear", {}),
    ("linear", {"norm": "normaliser"}),
    ("stpnt-constant", {"decay": "channel"}),
    ("stpnt-context", {"norm": "normaliser", "decay": "channel"}),
    ("stpnt-context", {"plasticity": "free"}),
    ("stpnt-lstm", {}),
    ("stpnt-lstm", {"rotate": True}),
    ("retnet", {}),
    ("gla", {}),
    ("gated-deltanet", {}),
    ("stpnt-delta", {"decay": "channel"}),
    ("stpnt-delta", {"rotate": True}),
    ("softmax", {"window": 256}),
    ("softmax", {"window": 16}),
]


def layer_of(kind, **options):
    """With gates that depend on the token, and no kernel to compile."""
    options |= {} if kind == "softmax" else {"backend": "chunked"}
    layer = stpnt.build_layer(kind, WIDTH, heads=HEADS, conv=0, **options).double()
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer.requires_grad_(False)


def tokens(length=70):
    return torch.randn(2, length, WIDTH, dtype=torch.float64)


def values_of(layer, x):
    return rearrange(layer.qkv(x), "b t (qkv h k) -> qkv b h t k", qkv=3, h=HEADS)[2]


def output_from(layer, x, weights, earlier):
    """The rest of the layer, written out again."""
    size = WIDTH // HEADS
    y = weights @ values_of(layer, x) + earlier[..., :size]
    if getattr(layer, "norm", None) == "normaliser":
        y = y / (weights.sum(-1, keepdim=True) + earlier[..., size:] + 1e-6)
    elif isinstance(layer, PlasticAttention):
        y = F.rms_norm(y, (size,), eps=1e-6)
    y = rearrange(y, "b h t v -> b t (h v)")
    gate = getattr(layer, "output_gate", None)
    return layer.out(y * F.silu(gate(x)) if gate else y)


@pytest.mark.parametrize(("kind", "options"), VARIANTS, ids=str)
def test_the_matrix_times_the_values_is_the_layers_output(kind, options):
    layer, x = layer_of(kind, **options), tokens()
    whole = implied_attention(layer, x)[""]
    assert not whole.earlier.any() and not whole.weights.triu(1).any()
    torch.testing.assert_close(output_from(layer, x, whole.weights, whole.earlier), layer(x)[0])

    state = layer(x[:, :30])[1]
    rest = implied_attention(layer, x[:, 30:], state)[""]
    torch.testing.assert_close(rest.weights, whole.weights[:, :, 30:, 30:])
    output = output_from(layer, x[:, 30:], rest.weights, rest.earlier)
    torch.testing.assert_close(output, layer(x)[0][:, 30:])


def test_a_weight_is_the_match_times_the_gain_and_the_decay_since():
    layer, x = layer_of("stpnt-lstm"), tokens(12)
    q, k, _ = F.elu(rearrange(layer.qkv(x), "b t (n h k) -> n b t h k", n=3, h=HEADS)) + 1
    trace = layer(x)[2]
    wanted = (q[:, 9] * k[:, 3]).sum(-1) * trace["gain"][:, 3] * trace["decay"][:, 4:10].prod(1)
    found = implied_attention(layer, x)[""]
    torch.testing.assert_close(found.weights[:, :, 9, 3], wanted)
    torch.testing.assert_close(found.shares[:, :, 9, 3], wanted / found.weights[:, :, 9].sum(-1))


def test_it_follows_an_edit_to_the_features_or_the_recurrence(monkeypatch):
    layer, x = layer_of("stpnt-context"), tokens(9)
    before = implied_attention(layer, x)[""].weights
    as_written = reference.reference

    def read_before_writing(q, k, v, log_decay, state):
        y, state = as_written(q, k, v, log_decay, state)
        return y - (q * k).sum(-1, keepdim=True) * v, state

    monkeypatch.setattr(reference, "reference", read_before_writing)
    with pytest.warns(FastPathWarning):
        torch.testing.assert_close(implied_attention(layer, x)[""].weights, before.tril(-1))
    monkeypatch.setitem(plastic.FEATURE_MAPS, "elu", torch.square)
    weights, _, earlier = implied_attention(layer, x)[""]
    torch.testing.assert_close(output_from(layer, x, weights, earlier), layer(x)[0])


def test_a_layer_that_no_matrix_describes_is_left_out():
    class Squashed(PlasticAttention):
        def _attend(self, q, k, v, *rest):
            return super()._attend(q, k, v.tanh(), *rest)

    gate = stpnt.layers.NoGate(HEADS)
    twice = layer_of("linear")
    layers = [Squashed(WIDTH, HEADS, gate, backend="chunked"), twice, twice, layer_of("softmax")]
    stack = stpnt.Stack(layers, WIDTH).double()
    assert list(implied_attention(stack, tokens(9))) == ["blocks.3.layer"]
    assert not any(layer._forward_pre_hooks or "_attend" in vars(layer) for layer in layers)
