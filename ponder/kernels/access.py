"""The whole step, and its place in autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ponder.kernels.linking import link, link_backward
from ponder.kernels.parts import (
    activate,
    activate_backward,
    controls_in,
    edges_of,
    memory_in,
    tape_in,
)
from ponder.kernels.reading import read, read_backward
from ponder.kernels.writing import aim, aim_backward, free, free_backward, write, write_backward
from ponder.layout import Layout
from stpnt.ops.jit import Array, Kernel, spread, subroutine


@subroutine
def _step(
    interface: Array, before: Array, after: Array, kept: Array, reads: Array,
    edges: Array, wipe: bool,
) -> None:  # fmt: skip
    old, new, tape = memory_in(before, edges), memory_in(after, edges), tape_in(kept, edges)
    activate(interface, edges, len(old.reading))
    controls = controls_in(interface, edges)
    free(controls, old, new, tape)
    aim(controls, old, new, tape)
    write(controls, old, new, tape, wipe)
    link(old, new, tape)
    read(controls, new, tape, reads)


@subroutine
def _step_backward(
    interface: Array, before: Array, after: Array, kept: Array, dreads: Array,
    dinterface: Array, dmemory: Array, room: Array, edges: Array, wipe: bool,
) -> None:  # fmt: skip
    old, new, tape = memory_in(before, edges), memory_in(after, edges), tape_in(kept, edges)
    controls, dcontrols = controls_in(interface, edges), controls_in(dinterface, edges)
    d, dtape = memory_in(dmemory, edges), tape_in(room, edges)
    read_backward(controls, new, tape, dreads, d, dcontrols, dtape)
    link_backward(old, new, tape, d, dtape)
    write_backward(controls, old, new, tape, wipe, d, dcontrols, dtape)
    aim_backward(controls, old, tape, d, dcontrols, dtape)
    free_backward(controls, old, tape, d, dcontrols, dtape)
    activate_backward(interface, dinterface, edges, len(old.reading))


def _access_kernel() -> Kernel:
    def kernel(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
        interface, before, after, tape, reads, edges, wipe = arguments
        for b in range(start, stop):
            _step(interface[b], before[b], after[b], tape[b], reads[b], edges, wipe)

    return kernel


def _access_backward_kernel() -> Kernel:
    def kernel(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
        interface, before, after, tape, dreads, dinterface, dmemory, room, edges, wipe = arguments
        for b in range(start, stop):
            _step_backward(
                interface[b], before[b], after[b], tape[b], dreads[b],
                dinterface[b], dmemory[b], room[b], edges, wipe,
            )  # fmt: skip

    return kernel


class _Access(torch.autograd.Function):
    """Not a `torch.library` operator, whose dispatch would take longer than the step."""

    @staticmethod
    def forward(
        ctx: Any, layout: Layout, interface: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        B, (edges, tape_size) = len(memory), edges_of(layout)
        controls = interface.clone(memory_format=torch.contiguous_format)
        new, tape = memory.new_empty(memory.shape), memory.new_empty(B, tape_size, layout.rows)
        reads = memory.new_empty(B, layout.read_heads * layout.row_width)
        ctx.settings = edges, layout.wipe
        spread(_access_kernel, B, controls, memory, new, tape, reads, *ctx.settings)
        ctx.save_for_backward(controls, memory, new, tape)
        return reads, new

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dreads: Tensor, dnew: Tensor) -> tuple[None, Tensor, Tensor]:
        controls, *_, tape = saved = ctx.saved_tensors
        dcontrols, room = torch.empty_like(controls), torch.empty_like(tape)
        dmemory = dnew.clone(memory_format=torch.contiguous_format)
        gradients = dreads, dcontrols, dmemory, room
        spread(_access_backward_kernel, len(tape), *saved, *gradients, *ctx.settings)
        return None, dcontrols, dmemory


def access_fused(layout: Layout, interface: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    B = len(interface)
    if (interface.shape, memory.shape) != ((B, layout.interface_size), (B, *layout.memory_shape)):
        raise ValueError(f"a memory of shape {list(memory.shape)} does not fit this batch and DNC")
    return _Access.apply(layout, interface, memory.to(interface.dtype))
