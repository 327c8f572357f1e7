"""`stpn_reference` as one fused CPU loop for each sequence, with its own backward pass.

The backward pass recomputes one sequence's fast weights at a time, so none are kept for the batch.
`stpn_triton` gives the same operators their CUDA kernels. Either is used only while this loop
agrees with `stpn_reference`.
"""

import torch
from numba import prange
from torch import Tensor

from stpnt.ops.context import Context
from stpnt.ops.jit import (
    Array,
    Index,
    Kernel,
    blank,
    cpu_operator,
    inlined,
    launch,
    share,
    undispatched,
    workers,
)
from stpnt.ops.simd import full_like, load, sqrt, store, tanh, total
from stpnt.ops.stpn import EPSILON


@inlined
def _gather_input(u: Array, x: Array, hidden: Array, at: Index, width: int, N: int) -> None:
    store(u, (0,), load(x, at, width))
    store(u, (width,), load(hidden, at, N))


def _stpn_forward_kernel(width: int, N: int) -> Kernel:
    D = width + N

    def kernel(
        x: Array, weight: Array, bias: Array, decay: Array, gain: Array,
        hidden: Array, shrink: Array, drive: Array, fast: Array, scratch: Array,
    ) -> None:  # fmt: skip
        for worker in prange(len(scratch)):
            inputs = scratch[worker]
            for b in share(worker, len(scratch), len(x)):
                for t in range(x.shape[1]):
                    _gather_input(inputs, x, hidden, (b, t), width, N)
                    u = load(inputs, (0,), D)
                    for i in range(N):
                        efficacy = load(weight, (i,), D) + load(fast, (b, i), D)
                        shrink[b, t, i] = total(efficacy * efficacy)
                        drive[b, t, i] = total(efficacy * u)
                    over_n = 1 / (sqrt(load(shrink, (b, t), N)) + EPSILON)
                    scaled = load(drive, (b, t), N) * over_n
                    store(shrink, (b, t), over_n)
                    store(drive, (b, t), scaled)
                    store(hidden, (b, t + 1), tanh(scaled + load(bias, (0,), N)))
                    for i in range(N):
                        kept = load(decay, (i,), D) * load(fast, (b, i), D) * shrink[b, t, i]
                        store(fast, (b, i), kept + load(gain, (i,), D) * u * hidden[b, t + 1, i])

    return kernel


def _stpn_backward_kernel(width: int, N: int) -> Kernel:
    D = width + N

    def kernel(
        x: Array, weight: Array, decay: Array, gain: Array, first: Array,
        hidden: Array, shrink: Array, drive: Array, dhidden: Array,
        dx: Array, dh0: Array, dfast: Array, dtables: Array, dbias: Array,
        history: Array, scratch: Array,
    ) -> None:  # fmt: skip
        T = x.shape[1]
        for worker in prange(len(scratch)):
            F, inputs = history[worker], scratch[worker, :T]
            du_row, via_write, via_norm = (
                scratch[worker, T],
                scratch[worker, T + 1],
                scratch[worker, T + 2],
            )
            dweight, ddecay, dgain = dtables[worker, 0], dtables[worker, 1], dtables[worker, 2]
            for b in share(worker, len(scratch), len(x)):
                for i in range(N):
                    store(F, (0, i), load(first, (b, i), D))
                for t in range(T):
                    _gather_input(inputs[t], x, hidden, (b, t), width, N)
                    u = load(inputs, (t,), D)
                    for i in range(N if t < T - 1 else 0):
                        kept = load(decay, (i,), D) * load(F, (t, i), D) * shrink[b, t, i]
                        store(F, (t + 1, i), kept + load(gain, (i,), D) * u * hidden[b, t + 1, i])

                dh = load(dhidden, (b, T), N)
                for t in range(T - 1, -1, -1):
                    u = load(inputs, (t,), D)
                    for i in range(N):  # what the update of F passes back to h and to n
                        dF = load(dfast, (b, i), D)
                        via_write[i] = total(dF * load(gain, (i,), D) * u)
                        via_norm[i] = total(dF * load(decay, (i,), D) * load(F, (t, i), D))
                    h, over_n = load(hidden, (b, t + 1), N), load(shrink, (b, t), N)
                    da = (dh + load(via_write, (0,), N)) * (1 - h * h)
                    minus_dn = da * load(drive, (b, t), N) + load(via_norm, (0,), N) * over_n
                    store(dbias, (worker,), load(dbias, (worker,), N) + da)
                    store(via_write, (0,), da * over_n)  # ∂L/∂(G u)
                    store(via_norm, (0,), minus_dn * over_n * over_n)  # -∂L/∂n / n

                    du = full_like(u, 0)
                    for i in range(N):
                        dF, F_t = load(dfast, (b, i), D), load(F, (t, i), D)
                        efficacy = load(weight, (i,), D) + F_t
                        dG = via_write[i] * u - via_norm[i] * efficacy
                        dkept, dwritten = dF * shrink[b, t, i], dF * hidden[b, t + 1, i]
                        store(dweight, (i,), load(dweight, (i,), D) + dG)
                        store(ddecay, (i,), load(ddecay, (i,), D) + dkept * F_t)
                        store(dgain, (i,), load(dgain, (i,), D) + dwritten * u)
                        store(dfast, (b, i), dG + dkept * load(decay, (i,), D))
                        du = du + (via_write[i] * efficacy + dwritten * load(gain, (i,), D))
                    store(du_row, (0,), du)
                    store(dx, (b, t), load(du_row, (0,), width))
                    dh = load(du_row, (width,), N) + load(dhidden, (b, t), N)
                store(dh0, (b,), dh)

    return kernel


def blank_scan(x: Tensor, weight: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    (B, T, _), N = x.shape, len(weight)
    return x.new_empty(B, T + 1, N), x.new_empty(B, T, N), x.new_empty(B, T, N), *blank(rest[-1])


def _scan(
    x: Tensor, weight: Tensor, bias: Tensor, decay: Tensor, gain: Tensor, h: Tensor, fast: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """h from h_0 on, 1 / n, G u / n, and the last F."""
    hidden, shrink, drive, last = blank_scan(x, weight, fast)
    hidden[:, 0] = h
    last.copy_(fast)
    scratch = x.new_empty(workers(len(x)), weight.shape[1] + 32)  # threads share no cache line
    inputs = x, weight, bias, decay, gain
    launch(
        _stpn_forward_kernel,
        (x.shape[2], len(weight)),
        *inputs,
        hidden,
        shrink,
        drive,
        last,
        scratch,
    )
    return hidden, shrink, drive, last


@torch.library.custom_op("stpnt::stpn_backward", mutates_args=(), device_types="cpu")
def scan_backward(
    x: Tensor, weight: Tensor, decay: Tensor, gain: Tensor, fast: Tensor,
    hidden: Tensor, shrink: Tensor, drive: Tensor, dhidden: Tensor, dlast: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    (_, T, width), (N, D), threads = x.shape, weight.shape, workers(len(x))
    dx, dh, dfast = blank(x, hidden[:, 0], fast)
    dfast.copy_(dlast)
    dtables, dbias = x.new_zeros(threads, 3, N, D), x.new_zeros(threads, N + 32)
    room = x.new_empty(threads, T, N, D), x.new_empty(threads, T + 3, D)
    inputs = x, weight, decay, gain, fast, hidden, shrink, drive, dhidden
    launch(_stpn_backward_kernel, (width, N), *inputs, dx, dh, dfast, dtables, dbias, *room)
    return dx, dh, dfast, dtables.sum(0), dbias[:, :N].sum(0)


@scan_backward.register_fake
def _(x: Tensor, weight: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    N, D = weight.shape
    shapes = x.shape, (len(x), N), (len(x), N, D), (3, N, D), (N,)
    return tuple(x.new_empty(shape) for shape in shapes)


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    x, weight, _, decay, gain, _, fast = inputs
    ctx.save_for_backward(x, weight, decay, gain, fast, *output[:3])
    ctx.mark_non_differentiable(*output[1:3])


def _backward(ctx: Context, dhidden: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    dx, dh, dfast, dtables, dbias = scan_backward(*ctx.saved_tensors, dhidden, rest[-1])
    dweight, ddecay, dgain = dtables.unbind()
    return dx, dweight, dbias, ddecay, dgain, dh, dfast


operator = cpu_operator("stpnt::stpn", _scan)
scan = undispatched(operator, _scan)
operator.register_fake(blank_scan)
operator.register_autograd(_backward, setup_context=_save)


def stpn_fused(
    x: Tensor, weight: Tensor, bias: Tensor, decay: Tensor, gain: Tensor, h: Tensor, fast: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    (B, _, width), (N, D) = x.shape, weight.shape
    if (width + N, h.shape, fast.shape) != (D, (B, N), (B, N, D)):
        raise ValueError(f"an input {list(x.shape)} or state {list(fast.shape)} does not fit")
    hidden, shrink, _, last = scan(x, weight, bias, decay, gain, h, fast)
    return hidden[:, 1:], shrink.reciprocal(), last
