"""The CUDA kernels of the operators in `stpnt.ops.lstm`, which importing this file registers."""

import triton
import triton.language as tl
from torch import Tensor

from stpnt.ops.jit import blank
from stpnt.ops.lstm import blank_scan, lstm_scan, scan, scan_backward
from stpnt.ops.triton_jit import Value, kernel, launch, tanh, tile

__all__ = ["lstm_scan"]


@triton.jit
def _gates(at: Value, apart: Value, real: Value) -> Value:
    i, f = tl.load(at, real, 0), tl.load(at + apart, real, 0)
    return i, f, tl.load(at + 2 * apart, real, 0), tl.load(at + 3 * apart, real, 0)


@triton.jit
def _store_gates(at: Value, C: Value, real: Value, i: Value, f: Value, g: Value, o: Value) -> None:
    tl.store(at, i, real)
    tl.store(at + C, f, real)
    tl.store(at + 2 * C, g, real)
    tl.store(at + 3 * C, o, real)


@kernel
def _forward_kernel(
    drive: Value, weight: Value, hidden: Value, cells: Value, gates: Value,
    T: Value, C: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    b, unit, source = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    real, inside = unit < C, (unit[:, None] < C) & (source < C)
    wi, wf, wg, wo = _gates(weight + unit[:, None] * C + source, C * C, inside)
    first = b * (T + 1) * C + unit
    h, c = tl.load(hidden + first, real, 0), tl.load(cells + first, real, 0)
    for t in tl.range(T, num_stages=3):  # later steps' loads overlap this one's arithmetic
        at, after = (b * T + t) * 4 * C + unit, (b * (T + 1) + t + 1) * C + unit
        i, f, g, o = _gates(drive + at, C, real)
        i, f = tl.sigmoid(i + tl.sum(wi * h, 1)), tl.sigmoid(f + tl.sum(wf * h, 1))
        g, o = tanh(g + tl.sum(wg * h, 1)), tl.sigmoid(o + tl.sum(wo * h, 1))
        c = f * c + i * g
        h = o * tanh(c)
        _store_gates(gates + at, C, real, i, f, g, o)
        tl.store(cells + after, c, real)
        tl.store(hidden + after, h, real)


@kernel
def _backward_kernel(
    gates: Value, weight: Value, cells: Value, dhidden: Value, dcells: Value,
    ddrive: Value, dh0: Value, dc0: Value,
    T: Value, C: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    b, unit, target = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    real, inside = unit < C, (unit[:, None] < C) & (target < C)
    wi, wf, wg, wo = _gates(weight + unit[:, None] + target * C, C * C, inside)  # transposed
    last = (b * (T + 1) + T) * C + unit
    dh, dc = tl.load(dhidden + last, real, 0), tl.load(dcells + last, real, 0)
    c = tl.load(cells + last, real, 0)
    for step in tl.range(T, num_stages=3):
        t = T - 1 - step
        at, before = (b * T + t) * 4 * C + unit, (b * (T + 1) + t) * C + unit
        i, f, g, o = _gates(gates + at, C, real)
        squashed, c = tanh(c), tl.load(cells + before, real, 0)
        dc += dh * o * (1 - squashed * squashed)
        di, df = dc * g * i * (1 - i), dc * c * f * (1 - f)
        dg, do = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
        _store_gates(ddrive + at, C, real, di, df, dg, do)
        dc = dc * f + tl.load(dcells + before, real, 0)
        dh = tl.sum(wi * di + wf * df + wg * dg + wo * do, 1) + tl.load(dhidden + before, real, 0)
    tl.store(dh0 + b * C + unit, dh, real)
    tl.store(dc0 + b * C + unit, dc, real)


def _sizes(weight: Tensor) -> dict[str, int]:
    C = weight.shape[1]
    return {"C": C, **tile(C, C)}


def forward(drive: Tensor, weight: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    hidden, cells, gates = blank_scan(drive, weight, h, c)
    hidden[:, 0], cells[:, 0] = h, c
    launch(_forward_kernel, drive.shape[1], _sizes(weight), drive, weight, hidden, cells, gates)
    return hidden, cells, gates


def backward(
    weight: Tensor, cells: Tensor, gates: Tensor, dhidden: Tensor, dcells: Tensor
) -> tuple[Tensor, ...]:
    gradients: tuple[Tensor, ...] = blank(gates, cells[:, 0], cells[:, 0])
    inputs = gates, weight, cells, dhidden, dcells
    launch(_backward_kernel, gates.shape[1], _sizes(weight), *inputs, *gradients)
    return gradients


scan.register_kernel("cuda", forward)
scan_backward.register_kernel("cuda", backward)
