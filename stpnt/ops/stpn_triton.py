"""The CUDA kernels of the operators in `stpnt.ops.stpn_cpu`, which importing this file registers.

The backward pass first replays every F_t, [B,T,N,I+N], and lets them go when it is done.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stpnt.ops import stpn
from stpnt.ops.jit import blank
from stpnt.ops.stpn_cpu import blank_scan, scan, scan_backward, stpn_fused
from stpnt.ops.triton_jit import Value, kernel, launch, tanh, tile

__all__ = ["stpn_fused"]

EPSILON = tl.constexpr(stpn.EPSILON)


@triton.jit
def _places(N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> Value:
    """This program's sequence; the units, the inputs and the synapses; and which of those exist."""
    i, j = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    return tl.program_id(0).to(tl.int64), i, j, i[:, None] * D + j, (i[:, None] < N) & (j < D)


@triton.jit
def _updated(F: Value, decay: Value, gain: Value, over_n: Value, h: Value, u: Value) -> Value:
    return decay * F * over_n[:, None] + gain * u * h[:, None]


@kernel
def _forward_kernel(
    x: Value, weights: Value, biases: Value, decays: Value, gains: Value, first: Value,
    hidden: Value, shrink: Value, drive: Value, last: Value,
    T: Value, N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    b, i, j, ij, real = _places(N, D, ROWS, COLUMNS)
    weight, bias = tl.load(weights + ij, real, 0), tl.load(biases + i, i < N, 0)
    decay, gain = tl.load(decays + ij, real, 0), tl.load(gains + ij, real, 0)
    F = tl.load(first + b * N * D + ij, real, 0)
    h = tl.load(hidden + b * (T + 1) * N + i, i < N, 0)
    for t in range(T):
        now = b * T + t
        u = tl.load(x + now * (D - N) + j, j < D - N, 0)
        u += tl.sum(tl.where(j == D - N + i[:, None], h[:, None], 0), 0)  # [x, h], in registers
        efficacy = weight + F
        over_n = 1 / (tl.sqrt(tl.sum(efficacy * efficacy, 1)) + EPSILON)
        scaled = tl.sum(efficacy * u, 1) * over_n
        h = tanh(scaled + bias)
        F = _updated(F, decay, gain, over_n, h, u)
        tl.store(shrink + now * N + i, over_n, i < N)
        tl.store(drive + now * N + i, scaled, i < N)
        tl.store(hidden + (now + b + 1) * N + i, h, i < N)
    tl.store(last + b * N * D + ij, F, real)


@kernel
def _replay_kernel(
    inputs: Value, decays: Value, gains: Value, first: Value, hidden: Value, shrink: Value,
    history: Value,
    T: Value, N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    b, i, j, ij, real = _places(N, D, ROWS, COLUMNS)
    decay, gain = tl.load(decays + ij, real, 0), tl.load(gains + ij, real, 0)
    F = tl.load(first + b * N * D + ij, real, 0)
    for t in range(T):
        now = b * T + t
        tl.store(history + now * N * D + ij, F, real)
        u, over_n = tl.load(inputs + now * D + j, j < D, 0), tl.load(shrink + now * N + i, i < N, 0)
        F = _updated(F, decay, gain, over_n, tl.load(hidden + (now + b + 1) * N + i, i < N, 0), u)


@kernel
def _backward_kernel(
    inputs: Value, weights: Value, decays: Value, gains: Value, history: Value,
    hidden: Value, shrink: Value, drive: Value, dhidden: Value, dlast: Value,
    dx: Value, dh0: Value, dfirst: Value, dtables: Value, dbiases: Value,
    T: Value, N: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    b, i, j, ij, real = _places(N, D, ROWS, COLUMNS)
    weight = tl.load(weights + ij, real, 0)
    decay, gain = tl.load(decays + ij, real, 0), tl.load(gains + ij, real, 0)
    dF = tl.load(dlast + b * N * D + ij, real, 0)
    dh = tl.load(dhidden + (b * (T + 1) + T) * N + i, i < N, 0)
    dweight, ddecay, dgain = tl.zeros_like(dF), tl.zeros_like(dF), tl.zeros_like(dF)
    dbias = tl.zeros_like(dh)
    for step in range(T):
        now = b * T + T - 1 - step
        u, over_n = tl.load(inputs + now * D + j, j < D, 0), tl.load(shrink + now * N + i, i < N, 0)
        h = tl.load(hidden + (now + b + 1) * N + i, i < N, 0)
        F = tl.load(history + now * N * D + ij, real, 0)
        da = (dh + tl.sum(dF * gain * u, 1)) * (1 - h * h)
        minus_dn = da * tl.load(drive + now * N + i, i < N, 0) + tl.sum(dF * decay * F, 1) * over_n
        dproduct = (da * over_n)[:, None]  # ∂L/∂(G u)
        efficacy, dkept, dwritten = weight + F, dF * over_n[:, None], dF * h[:, None]
        dG = dproduct * u - (minus_dn * over_n * over_n)[:, None] * efficacy
        du = tl.sum(dproduct * efficacy + dwritten * gain, 0)
        dweight, ddecay, dgain = dweight + dG, ddecay + dkept * F, dgain + dwritten * u
        dbias, dF = dbias + da, dG + dkept * decay
        tl.store(dx + now * (D - N) + j, du, j < D - N)
        dh = tl.sum(tl.where(j == D - N + i[:, None], du[None, :], 0), 1)
        dh += tl.load(dhidden + (now + b) * N + i, i < N, 0)
    tl.store(dh0 + b * N + i, dh, i < N)
    tl.store(dbiases + b * N + i, dbias, i < N)
    tl.store(dfirst + b * N * D + ij, dF, real)
    tl.store(dtables + 3 * b * N * D + ij, dweight, real)
    tl.store(dtables + (3 * b + 1) * N * D + ij, ddecay, real)
    tl.store(dtables + (3 * b + 2) * N * D + ij, dgain, real)


def _sizes(weight: Tensor) -> dict[str, int]:
    N, D = weight.shape
    return {"N": N, "D": D, **tile(N, D)}


def forward(
    x: Tensor, weight: Tensor, bias: Tensor, decay: Tensor, gain: Tensor, h: Tensor, fast: Tensor
) -> tuple[Tensor, ...]:
    outputs = blank_scan(x, weight, fast)
    outputs[0][:, 0] = h
    inputs = x, weight, bias, decay, gain, fast
    launch(_forward_kernel, x.shape[1], _sizes(weight), *inputs, *outputs)
    return outputs


def backward(
    x: Tensor, weight: Tensor, decay: Tensor, gain: Tensor, fast: Tensor,
    hidden: Tensor, shrink: Tensor, drive: Tensor, dhidden: Tensor, dlast: Tensor,
) -> tuple[Tensor, ...]:  # fmt: skip
    (B, T, _), sizes = x.shape, _sizes(weight)
    u, history = torch.cat([x, hidden[:, :-1]], 2), x.new_empty(B, T, *weight.shape)
    launch(_replay_kernel, T, sizes, u, decay, gain, fast, hidden, shrink, history)
    dx, dh, dfast, dbias = blank(x, hidden[:, 0], fast, hidden[:, 0])
    dtables = x.new_empty(B, 3, *weight.shape)  # by sequence: atomic sums differ from run to run
    inputs = u, weight, decay, gain, history, hidden, shrink, drive, dhidden, dlast
    launch(_backward_kernel, T, sizes, *inputs, dx, dh, dfast, dtables, dbias)
    return dx, dh, dfast, dtables.sum(0), dbias.sum(0)


scan.register_kernel("cuda", forward)
scan_backward.register_kernel("cuda", backward)
