"""The CUDA kernels of the operators in `stpnt.ops.stpn_cpu`, which importing this file registers.

They restate `stpnt.ops.stpn.stpn_reference`. At 128 units the synapses outgrow a multiprocessor's
registers, so they stay in memory, and each step works through them a block of units at a time.
Threads see one another's stores only after a barrier.

The backward pass first replays every F_t, [B,T,N,I+N], and lets them go when it is done.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stpnt.ops import stpn
from stpnt.ops.stpn_cpu import blank_scan, operator, scan_backward, stpn_fused
from stpnt.ops.triton_jit import Value, kernel, launch, tanh, tile

__all__ = ["stpn_fused"]

EPSILON = tl.constexpr(stpn.EPSILON)
BLOCK_SYNAPSES = 2048


@triton.jit
def _block(first: Value, j: Value, N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr) -> Value:
    """The units from `first` on, their synapses, and which of those exist."""
    i = first + tl.arange(0, ROWS)
    return i, i[:, None] * D + j, (i[:, None] < N) & (j < D)


@triton.jit
def _updated(fast: Value, decay: Value, gain: Value, over_n: Value, h: Value, u: Value) -> Value:
    return decay * fast * over_n[:, None] + gain * u * h[:, None]


@kernel
def _forward_kernel(
    x: Value, weights: Value, biases: Value, decays: Value, gains: Value,
    hidden: Value, shrink: Value, drive: Value, last: Value,
    T: Value, N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """`last` comes in as the first F."""
    b, j = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    for t in tl.range(T, num_stages=1):  # no load may be moved ahead of a barrier
        now = b * T + t
        u = tl.load(x + now * (D - N) + j, j < D - N, 0)
        u += tl.load(hidden + (now + b) * N + j - (D - N), (j >= D - N) & (j < D), 0)
        for first in tl.range(0, N, ROWS, num_stages=1):
            i, ij, real = _block(first, j, N, D, ROWS)
            fast = tl.load(last + b * N * D + ij, real, 0)
            efficacy = tl.load(weights + ij, real, 0) + fast
            over_n = 1 / (tl.sqrt(tl.sum(efficacy * efficacy, 1)) + EPSILON)
            scaled = tl.sum(efficacy * u, 1) * over_n
            h = tanh(scaled + tl.load(biases + i, i < N, 0))
            decay, gain = tl.load(decays + ij, real, 0), tl.load(gains + ij, real, 0)
            fast = _updated(fast, decay, gain, over_n, h, u)
            tl.debug_barrier()  # every thread has read the F that is now replaced
            tl.store(last + b * N * D + ij, fast, real)
            tl.store(shrink + now * N + i, over_n, i < N)
            tl.store(drive + now * N + i, scaled, i < N)
            tl.store(hidden + (now + b + 1) * N + i, h, i < N)
        tl.debug_barrier()


@kernel
def _replay_kernel(
    inputs: Value, decays: Value, gains: Value, start: Value, hidden: Value, shrink: Value,
    history: Value,
    T: Value, N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """With every h_t known, a block of units needs no other, and stays in registers."""
    b, j = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    for first in range(0, N, ROWS):
        i, ij, real = _block(first, j, N, D, ROWS)
        decay, gain = tl.load(decays + ij, real, 0), tl.load(gains + ij, real, 0)
        fast = tl.load(start + b * N * D + ij, real, 0)
        for t in range(T):
            now = b * T + t
            tl.store(history + now * N * D + ij, fast, real)
            u = tl.load(inputs + now * D + j, j < D, 0)
            over_n = tl.load(shrink + now * N + i, i < N, 0)
            h = tl.load(hidden + (now + b + 1) * N + i, i < N, 0)
            fast = _updated(fast, decay, gain, over_n, h, u)


@kernel
def _backward_kernel(
    inputs: Value, weights: Value, decays: Value, gains: Value, history: Value,
    hidden: Value, shrink: Value, drive: Value, dhidden: Value,
    dinputs: Value, dactivations: Value, dfasts: Value, dtables: Value,
    T: Value, N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """`dfasts` comes in as the last F's gradient. `dinputs` has a row of zeros after the last."""
    b, j = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    for step in tl.range(T, num_stages=1):
        now = b * T + T - 1 - step
        after = now + b + 1  # in the tensors of T + 1 rows
        u = tl.load(inputs + now * D + j, j < D, 0)
        du = tl.zeros_like(u)
        for first in tl.range(0, N, ROWS, num_stages=1):
            i, ij, real = _block(first, j, N, D, ROWS)
            over_n = tl.load(shrink + now * N + i, i < N, 0)
            h = tl.load(hidden + after * N + i, i < N, 0)
            dh = tl.load(dhidden + after * N + i, i < N, 0)
            dh += tl.load(dinputs + after * D + D - N + i, i < N, 0)
            fast = tl.load(history + now * N * D + ij, real, 0)
            dfast = tl.load(dfasts + b * N * D + ij, real, 0)
            decay, gain = tl.load(decays + ij, real, 0), tl.load(gains + ij, real, 0)
            efficacy = tl.load(weights + ij, real, 0) + fast

            da = (dh + tl.sum(dfast * gain * u, 1)) * (1 - h * h)
            minus_dn = da * tl.load(drive + now * N + i, i < N, 0)
            minus_dn += tl.sum(dfast * decay * fast, 1) * over_n
            dproduct = (da * over_n)[:, None]  # ∂L/∂(G u)
            dkept, dwritten = dfast * over_n[:, None], dfast * h[:, None]
            defficacy = dproduct * u - (minus_dn * over_n * over_n)[:, None] * efficacy
            du += tl.sum(dproduct * efficacy + dwritten * gain, 0)

            sums = dtables + 3 * b * N * D + ij
            dweight = tl.load(sums, real, 0) + defficacy
            ddecay = tl.load(sums + N * D, real, 0) + dkept * fast
            dgain = tl.load(sums + 2 * N * D, real, 0) + dwritten * u
            tl.debug_barrier()
            tl.store(sums, dweight, real)
            tl.store(sums + N * D, ddecay, real)
            tl.store(sums + 2 * N * D, dgain, real)
            tl.store(dfasts + b * N * D + ij, defficacy + dkept * decay, real)
            tl.store(dactivations + now * N + i, da, i < N)
        tl.store(dinputs + (after - 1) * D + j, du, j < D)
        tl.debug_barrier()


def _sizes(weight: Tensor) -> dict[str, int]:
    N, D = weight.shape
    units = max(1, BLOCK_SYNAPSES // triton.next_power_of_2(D))
    return {"N": N, "D": D, **tile(min(N, units), D)}


def forward(
    x: Tensor, weight: Tensor, bias: Tensor, decay: Tensor, gain: Tensor, h: Tensor, fast: Tensor
) -> tuple[Tensor, ...]:
    hidden, shrink, drive, last = blank_scan(x, weight, fast)
    hidden[:, 0] = h
    last.copy_(fast)
    inputs = x, weight, bias, decay, gain
    launch(_forward_kernel, x.shape[1], _sizes(weight), *inputs, hidden, shrink, drive, last)
    return hidden, shrink, drive, last


def backward(
    x: Tensor, weight: Tensor, decay: Tensor, gain: Tensor, fast: Tensor,
    hidden: Tensor, shrink: Tensor, drive: Tensor, dhidden: Tensor, dlast: Tensor,
) -> tuple[Tensor, ...]:  # fmt: skip
    (B, T, width), (N, D), sizes = x.shape, weight.shape, _sizes(weight)
    u, history = torch.cat([x, hidden[:, :-1]], 2), x.new_empty(B, T, N, D)
    launch(_replay_kernel, T, sizes, u, decay, gain, fast, hidden, shrink, history)

    du, dactivations = x.new_zeros(B, T + 1, D), x.new_empty(B, T, N)
    dfast = dlast.clone(memory_format=torch.contiguous_format)
    dtables = x.new_zeros(B, 3, N, D)  # by sequence: atomic sums differ from run to run
    inputs = u, weight, decay, gain, history, hidden, shrink, drive, dhidden
    launch(_backward_kernel, T, sizes, *inputs, du, dactivations, dfast, dtables)
    dx = du[:, :T, :width].clone(memory_format=torch.contiguous_format)
    return dx, du[:, 0, width:] + dhidden[:, 0], dfast, dtables.sum(0), dactivations.sum((0, 1))


operator.register_kernel("cuda", forward)
scan_backward.register_kernel("cuda", backward)
