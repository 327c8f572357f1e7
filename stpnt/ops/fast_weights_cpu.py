"""`fast_weights_reference` with one inner step, as a fused CPU loop with its own backward pass.

The kernels hold the fast weights transposed, so that A s is a sum of rows. The backward pass
recomputes them for one sequence at a time. It is used only while it agrees with the reference.
"""

import math

import torch
from numba import prange
from torch import Tensor, nn

from stpnt.ops.attention import at_least_float32
from stpnt.ops.context import Context
from stpnt.ops.jit import (
    Array,
    Kernel,
    blank,
    cpu_operator,
    inlined,
    launch,
    share,
    undispatched,
    workers,
)
from stpnt.ops.simd import Row, full_like, load, maximum, store, total


@inlined
def _mix_rows(start: Row, factors: Array, matrix: Array, N: int) -> Row:
    """start + Σ_j factors[j] matrix[j]"""
    for j in range(N):
        start = start + factors[j] * load(matrix, (j,), start)
    return start


@inlined
def _write(before: Array, after: Array, h: Array, constants: Array, N: int) -> None:
    retention, written = constants[0], constants[1] * load(h, (0,), N)
    for j in range(N):
        store(after, (j,), retention * load(before, (j,), N) + h[j] * written)


def _fast_weights_forward_kernel(N: int) -> Kernel:
    def kernel(
        drive: Array, weight_t: Array, scale: Array, shift: Array, constants: Array,
        hidden: Array, queries: Array, normed: Array, shrink: Array, fast: Array,
    ) -> None:  # fmt: skip
        for b in prange(len(drive)):
            for t in range(drive.shape[1]):
                boundary = _mix_rows(load(drive, (b, t), N), hidden[b, t], weight_t, N)
                store(queries, (b, t), maximum(boundary, 0))
                summed = _mix_rows(boundary, queries[b, t], fast[b], N)
                centred = summed - total(summed) / N
                shrink[b, t] = 1 / math.sqrt(total(centred * centred) / N + constants[2])
                unit = centred * shrink[b, t]
                store(normed, (b, t), unit)
                h = maximum(unit * load(scale, (0,), N) + load(shift, (0,), N), 0)
                store(hidden, (b, t + 1), h)
                _write(fast[b], fast[b], hidden[b, t + 1], constants, N)

    return kernel


def _fast_weights_backward_kernel(N: int) -> Kernel:
    def kernel(
        weight: Array, scale: Array, constants: Array, first: Array,
        hidden: Array, queries: Array, normed: Array, shrink: Array, dhidden: Array,
        ddrive: Array, daffine: Array, dh0: Array, dfast: Array, history: Array,
    ) -> None:  # fmt: skip
        T, retention, write_rate = queries.shape[1], constants[0], constants[1]
        for worker in prange(len(history)):
            A = history[worker]
            for b in share(worker, len(history), len(first)):
                A[0] = first[b]
                for t in range(T - 1):
                    _write(A[t], A[t + 1], hidden[b, t + 1], constants, N)

                dA, dh = dfast[b], load(dhidden, (b, T), N)
                for t in range(T - 1, -1, -1):
                    # The write h hᵀ passes (dA + dAᵀ) h back to h.
                    h = load(hidden, (b, t + 1), N)
                    via_rows = _mix_rows(full_like(h, 0), hidden[b, t + 1], dA, N)
                    store(daffine, (b, t), dh + write_rate * via_rows)
                    for j in range(N):
                        whole = daffine[b, t, j] + write_rate * total(load(dA, (j,), N) * h)
                        daffine[b, t, j] = whole if hidden[b, t + 1, j] > 0 else 0

                    unit = load(normed, (b, t), N)
                    dunit = load(daffine, (b, t), N) * load(scale, (0,), N)
                    along = total(dunit * unit) / N
                    dsummed = (dunit - total(dunit) / N - unit * along) * shrink[b, t]
                    store(ddrive, (b, t), dsummed)
                    for j in range(N):
                        dquery = total(load(A, (t, j), N) * dsummed)
                        ddrive[b, t, j] += dquery if queries[b, t, j] > 0 else 0
                        store(dA, (j,), retention * load(dA, (j,), N) + queries[b, t, j] * dsummed)
                    dh = _mix_rows(load(dhidden, (b, t), N), ddrive[b, t], weight, N)
                store(dh0, (b,), dh)

    return kernel


def _blank_scan(drive: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    B, T, N = drive.shape
    return drive.new_empty(B, T + 1, N), *blank(drive, drive, drive[..., 0], rest[-1])


def _scan(
    drive: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, constants: Tensor,
    h: Tensor, fast: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """h from h_0 on, relu(b), the layer norm's output before its scale, 1 / σ, and the last Aᵀ."""
    hidden, queries, normed, shrink, last = _blank_scan(drive, fast)
    hidden[:, 0] = h
    last.copy_(fast)
    inputs = drive, weight.T, scale, shift, constants
    outputs = hidden, queries, normed, shrink, last
    launch(_fast_weights_forward_kernel, (len(weight),), *inputs, *outputs)
    return outputs


@torch.library.custom_op("stpnt::fast_weights_backward", mutates_args=(), device_types="cpu")
def scan_backward(
    weight: Tensor, scale: Tensor, constants: Tensor, fast: Tensor,
    hidden: Tensor, queries: Tensor, normed: Tensor, shrink: Tensor, dhidden: Tensor, dlast: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    B, T, N = queries.shape
    ddrive, daffine, dh, dfast = blank(queries, queries, hidden[:, 0], fast)
    dfast.copy_(dlast)
    history = fast.new_empty(workers(B), T, N, N)
    inputs = weight, scale, constants, fast, hidden, queries, normed, shrink, dhidden
    launch(_fast_weights_backward_kernel, (N,), *inputs, ddrive, daffine, dh, dfast, history)
    return ddrive, daffine, dh, dfast


@scan_backward.register_fake
def _(*inputs: Tensor) -> tuple[Tensor, ...]:
    fast, hidden, queries = inputs[3:6]
    return blank(queries, queries, hidden[:, 0], fast)


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    _, weight, scale, _, constants, _, fast = inputs
    ctx.save_for_backward(weight, scale, constants, fast, *output[:4])
    ctx.mark_non_differentiable(*output[1:4])


def _backward(ctx: Context, dhidden: Tensor, *rest: Tensor) -> tuple[Tensor | None, ...]:
    hidden, _, normed, _ = ctx.saved_tensors[4:]
    ddrive, daffine, dh, dfast = scan_backward(*ctx.saved_tensors, dhidden, rest[-1])
    dweight = ddrive.flatten(0, 1).T @ hidden[:, :-1].flatten(0, 1)
    return ddrive, dweight, (daffine * normed).sum((0, 1)), daffine.sum((0, 1)), None, dh, dfast


operator = cpu_operator("stpnt::fast_weights", _scan)
scan = undispatched(operator, _scan)
operator.register_fake(_blank_scan)
operator.register_autograd(_backward, setup_context=_save)


def fast_weights_fused(
    drive: Tensor, weight: Tensor, h: Tensor, fast: Tensor, norm: nn.LayerNorm,
    retention: float, write_rate: float, inner_steps: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    B, _, N = drive.shape
    assert inner_steps == 1
    if (h.shape, fast.shape) != ((B, N), (B, N, N)):
        raise ValueError(f"a state {list(fast.shape)} does not fit an input {list(drive.shape)}")
    drive, *parameters = map(at_least_float32, (drive, weight, norm.weight, norm.bias))
    constants = drive.new_tensor([retention, write_rate, norm.eps])
    hidden, *_, last = scan(drive, *parameters, constants, *map(at_least_float32, (h, fast.mT)))
    return hidden[:, 1:].to(weight.dtype), last.mT.contiguous().to(weight.dtype)
