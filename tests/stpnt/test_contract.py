"""The check must fail for each way of breaking the contract."""

import pytest
import torch
from torch import nn

from stpnt import ContractError, check_layer
from stpnt import state as states


class RunningSum(nn.Module):
    """A sound layer, whose results `spoil` may change."""

    def __init__(self, spoil):
        super().__init__()
        self.spoil, self.zero = spoil, nn.Parameter(torch.zeros(()))

    def forward(self, x, state=None):
        y = x.cumsum(1) + (0 if state is None else state[:, None])
        parts = {"y": y, "state": y[:, -1].clone(), "trace": {}}
        return tuple((parts | self.spoil(self, x, y, state)).values())


def in_place(layer, x, y, state):
    return {} if state is None else {"state": state.copy_(y[:, -1])}


FAULTS = [
    ("later input", lambda m, x, y, s: {"y": y + x.roll(-1, 1)}),
    ("later input", lambda m, x, y, s: {"y": y + m.zero * x.flip(1)}),
    ("another row", lambda m, x, y, s: {"y": y + x.mean(0)}),
    ("any split", lambda m, x, y, s: {"state": x[:, -1]}),
    ("state of zeros", lambda m, x, y, s: {"y": y + (s is None)}),
    ("batch-first", lambda m, x, y, s: {"state": y[None, :, -1]}),
    ("length of the input", lambda m, x, y, s: {"state": y}),
    ("shape of x", lambda m, x, y, s: {"y": y[..., :1]}),
    ("same input", lambda m, x, y, s: {"y": y + torch.rand(())}),
    (r"trace\['mean'\] must", lambda m, x, y, s: {"trace": {"mean": y.mean()}}),
    (r"same trace\['sum'\]", lambda m, x, y, s: {"trace": {"sum": x.cumsum(1)}}),
    ("must be finite", lambda m, x, y, s: {"y": y + (0 * x).sqrt()}),
    ("must be positive", lambda m, x, y, s: {"trace": {"gain": x}}),
    ("differentiable", lambda m, x, y, s: {"y": y.detach()}),
    ("not change the state", in_place),
]


def test_a_sound_layer_passes_and_is_left_alone():
    layer, random = RunningSum(lambda *_: {}), torch.get_rng_state()
    check_layer(layer, 4)
    assert layer.zero == 0
    assert layer.training
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(("rule", "spoil"), FAULTS)
def test_each_fault_is_caught(rule, spoil):
    with pytest.raises(ContractError, match=rule):
        check_layer(RunningSum(spoil), 4)


def test_a_reset_clears_even_a_row_that_overflowed():
    state = {"a": torch.tensor([[torch.inf], [2.0]]), "b": (torch.tensor([3, 4]), None)}
    cleared = states.reset(state, torch.tensor([True, False]))
    assert [x.tolist() for x in states.tensors(cleared)] == [[[0], [2]], [0, 4]]
