"""The compiled step against the reference, which test_memory.py holds to the papers."""

import copy

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from ponder import ACT, DNCCell, compiled
from ponder.layout import Layout
from ponder.memory import access_reference

OPTIONS = {"write_heads": 2, "top_k": 3, "mask": True, "wipe": True, "sharpen": True}


def shrinking(access, layout, interfaces):
    """From an empty memory, with rows leaving the batch as they do when they halt."""
    memory, results = interfaces.new_zeros(interfaces.shape[1], *layout.memory_shape), []
    for interface, rows in zip(interfaces, (5, 5, 3, 2, 1), strict=True):
        reads, memory = access(layout, interface[:rows].clone(), memory[:rows].clone())
        results += [reads.flatten(), memory.flatten()]
    results = torch.cat(results)
    return results, *torch.autograd.grad(results.square().sum(), interfaces)


def test_one_graph_serves_every_batch(monkeypatch):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    step = torch.compile(access_reference, backend=counter, dynamic=False, fullgraph=True)
    monkeypatch.setattr(compiled, "_compiled", lambda: step)
    layout = Layout(7, 4, 2, **OPTIONS)
    interfaces = torch.randn(5, 5, layout.interface_size, dtype=torch.float64, requires_grad=True)
    got = shrinking(compiled.access_compiled, layout, interfaces)
    torch.testing.assert_close(got, shrinking(access_reference, layout, interfaces))
    assert counter.frame_count == 1


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, OPTIONS])
def test_a_ponder_dnc_on_a_gpu(options):
    """In float64, so that rounding changes neither a halt nor the order of allocation."""
    torch.compiler.reset()
    layer = ACT(8, DNCCell(8, rows=7, backend="fla", **options), halting_bias=-1).double()
    truth, x, results = copy.deepcopy(layer), torch.randn(5, 6, 8, dtype=torch.float64), []
    truth.cell.fused = False
    for model, given in ((layer.cuda(), x.cuda()), (truth, x)):
        y, state, _ = model(given)
        results.append([y, state, torch.autograd.grad(y.square().sum(), list(model.parameters()))])
    torch.testing.assert_close(*results, check_device=False, atol=1e-7, rtol=1e-6)
