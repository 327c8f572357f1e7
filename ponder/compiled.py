"""`access_reference` under `torch.compile`, which fuses the many small kernels of a GPU's step."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from ponder.layout import Layout
from ponder.memory import access_reference


@functools.cache
def _compiled() -> Callable[..., tuple[Tensor, Tensor]]:
    return torch.compile(access_reference, dynamic=False)


def access_compiled(layout: Layout, interface: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """One graph with gradients and one without serve every step, however many rows have halted."""
    if len(memory) == 1:  # the compiler would make a graph for this size alone
        reads, memory = access_compiled(layout, interface.repeat(2, 1), memory.repeat(2, 1, 1))
        return reads[:1].clone(), memory[:1].clone()
    if torch.is_grad_enabled() and interface.requires_grad and not memory.requires_grad:
        memory = memory.detach().requires_grad_()  # and another for the first step
    interface, memory = interface.contiguous(), memory.contiguous()
    for x in (interface, memory):
        torch._dynamo.maybe_mark_dynamic(x, 0)
    return _compiled()(layout, interface, memory)
