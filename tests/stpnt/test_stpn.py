from pathlib import Path

import numpy as np
import pytest
import torch

from stpnt import layers
from stpnt.ops.stpn import stpn_reference
from stpnt.ops.stpn_cpu import stpn_fused

PARAMETERS = ("weight", "bias", "decay", "gain")


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_matches_the_authors_cell(backend):
    stored = np.load(Path(__file__).parent / "reference" / "stpn-rnn.npz")
    stored = {name: torch.tensor(value) for name, value in stored.items()}
    layer = layers.STPNRNN(7, hidden=5, plasticity="free", backend=backend).double()
    layer.load_state_dict({name: stored[name] for name in PARAMETERS}, strict=False)
    x = stored["x"].requires_grad_()
    h, fast = layer(x)[1]
    h.backward(stored["grad_final_h"])
    got = {"final_h": h, "final_fast_weights": fast, "grad_x": x.grad}
    got |= {f"grad_{name}": getattr(layer, name).grad for name in PARAMETERS}
    torch.testing.assert_close(got, {name: stored[name] for name in got}, atol=1e-11, rtol=1e-9)


def random_case(B, T, width, N, dtype):
    D = width + N
    shapes = (B, T, width), (N, D), (N,), (N, D), (N, D), (B, N), (B, N, D)
    return [(0.5 * torch.randn(shape, dtype=dtype)).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("length", [1, 4])
def test_gradcheck_through_the_state_too(length):
    inputs = random_case(2, length, 7, 5, torch.float64)
    assert torch.autograd.gradcheck(lambda *x: stpn_fused(*x)[::2], inputs)


@pytest.mark.parametrize("threads", [1, 2])
def test_fused_float32_matches_the_loop(threads):
    inputs, results = random_case(5, 20, 37, 11, torch.float32), []
    torch.set_num_threads(threads)
    try:
        for scan in (stpn_fused, stpn_reference):
            h, n, fast = scan(*inputs)
            results.append(
                [h, n, fast, *torch.autograd.grad(h.sum() + fast.square().sum(), inputs)]
            )
    finally:
        torch.set_num_threads(1)
    assert all((a - b).norm() < 1e-4 * b.norm() for a, b in zip(*results, strict=True))


def test_bounded_plasticity_is_the_free_cell_with_a_sigmoid_on_the_decay():
    bounded, free = (layers.STPNRNN(16, 5, plasticity) for plasticity in ("bounded", "free"))
    torch.nn.init.normal_(bounded.decay, std=5)
    torch.nn.init.normal_(bounded.gain)
    free.load_state_dict(bounded.state_dict() | {"decay": bounded.decay.sigmoid()})
    x = torch.randn(2, 9, 16)
    torch.testing.assert_close(bounded(x)[0], free(x)[0])
