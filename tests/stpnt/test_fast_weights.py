from types import SimpleNamespace

import pytest
import torch

from stpnt import layers
from stpnt.ops import examples
from stpnt.ops.fast_weights_cpu import fast_weights_fused
from stpnt.twins import Draw


@pytest.mark.parametrize(("backend", "inner_steps"), [("cpu", 1), ("reference", 1), ("auto", 2)])
def test_fast_weights_attend_to_the_recent_past(backend, inner_steps):
    """A h is a decayed sum of past states, each times its product with h."""
    layer = layers.FastWeights(5, None, 0.8, 0.3, inner_steps, backend).double()
    torch.nn.init.normal_(layer.weight, std=0.3)
    x, past = torch.randn(9, 5, dtype=torch.float64), []
    for t in range(9):
        boundary = layer.input(x[t]) + (layer.weight @ past[-1] if past else 0)
        h = boundary.relu()
        for _ in range(inner_steps):
            recalled = sum(
                0.3 * 0.8**age * old * (old @ h) for age, old in enumerate(reversed(past))
            )
            h = layer.norm(boundary + recalled).relu()
        past.append(h)
    torch.testing.assert_close(layer(x[None])[0][0], torch.stack(past))


def test_gradcheck_through_a_state_that_is_not_symmetric():
    *tensors, norm, retention, write_rate, steps = examples.fast_weights(Draw(torch.float64), 1, 5)

    def scan(scale, shift, *inputs):
        norm = SimpleNamespace(weight=scale, bias=shift, eps=1e-3)
        return fast_weights_fused(*inputs, norm, retention, write_rate, steps)

    inputs = [x.requires_grad_() for x in (norm.weight, norm.bias, *tensors)]
    assert torch.autograd.gradcheck(scan, inputs)


@pytest.mark.parametrize(
    "edit",
    [
        lambda layer: setattr(layer, "norm", torch.nn.RMSNorm(5)),
        lambda layer: layer.norm.register_forward_hook(lambda _, __, y: 2 * y),
        lambda layer: setattr(layer, "retention", torch.nn.Parameter(torch.tensor(0.9))),
        lambda layer: setattr(layer, "inner_steps", 2),
    ],
)
def test_an_edited_layer_does_what_the_plain_loop_does(edit):
    def outcome(backend):
        torch.manual_seed(0)
        layer = layers.FastWeights(5, backend=backend)
        edit(layer)
        y = layer.double()(torch.randn(2, 4, 5, dtype=torch.float64))[0]
        return y, torch.autograd.grad(y.square().sum(), list(layer.parameters()))

    torch.testing.assert_close(outcome("auto"), outcome("reference"))


def test_a_state_of_another_batch_is_refused():
    layer = layers.FastWeights(5).double()
    state = layer(torch.randn(3, 2, 5, dtype=torch.float64))[1]
    with pytest.raises(ValueError, match="does not fit"):
        layer(torch.randn(4, 2, 5, dtype=torch.float64), state)
