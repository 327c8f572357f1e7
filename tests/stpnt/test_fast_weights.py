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
    arguments = examples.fast_weights(Draw(torch.float64), 1, 5)
    inputs, options = [x.requires_grad_() for x in arguments[:6]], arguments[6:]
    assert torch.autograd.gradcheck(lambda *x: fast_weights_fused(*x, *options), inputs)


def test_a_state_of_another_batch_is_refused():
    layer = layers.FastWeights(5).double()
    state = layer(torch.randn(3, 2, 5, dtype=torch.float64))[1]
    with pytest.raises(ValueError, match="does not fit"):
        layer(torch.randn(4, 2, 5, dtype=torch.float64), state)
