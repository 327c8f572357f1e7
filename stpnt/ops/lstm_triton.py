"""The CUDA kernels of the operators in `stpnt.ops.lstm`, which importing this file registers.

One step after another would leave a GPU idle on a long sequence. So the sequence is cut into
segments that all run at once, each from a guess of its first state. A segment then runs again for
as long as the one before it ends elsewhere than it began. After n sweeps the first n segments are
right whatever the weights are, and a cell that forgets is right everywhere after a few.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stpnt.ops import lstm
from stpnt.ops.jit import blank
from stpnt.ops.lstm import blank_scan, lstm_scan, operator, scan_backward
from stpnt.ops.triton_jit import Value, kernel, launch, tanh, tile

__all__ = ["lstm_scan"]

SEGMENT_LENGTH, FEWEST_SEGMENTS, MOST_SEGMENTS = 128, 4, 32
MOST_WARPS = 2048  # about what a GPU runs at once. Beyond it, repeated work would cost time
ROUNDING_STEPS = 8  # two states that differ by less count as the same
START, PADDING = tl.constexpr(lstm.START), tl.constexpr(lstm.PADDING)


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


@triton.jit
def _edge(unit: Value, C: Value) -> Value:
    """Where this segment's first state is, in a tensor [B,segments+1,2,C]."""
    return (tl.program_id(0) * (tl.num_programs(1) + 1) + tl.program_id(1)) * 2 * C + unit


@triton.jit
def _enter(edges: Value, began: Value, unit: Value, T: Value, C: Value, SLACK: Value) -> Value:
    """The state and the range of steps to take. A settled segment gets its last state and none."""
    at, real = _edge(unit, C), unit < C
    h, c = tl.load(edges + at, real, 0), tl.load(edges + at + C, real, 0)
    typical = tl.sum(tl.abs(h)) / C
    same_h = tl.abs(h - tl.load(began + at, real, 0)) <= SLACK * (tl.abs(h) + typical)
    same_c = tl.abs(c - tl.load(began + at + C, real, 0)) <= SLACK * (tl.abs(c) + typical)
    settled = tl.min((same_h & same_c).to(tl.int32)) == 1
    tl.debug_barrier()  # every warp has read `began`
    # Triton 3.9's interpreter makes an integer of a mask that is combined with a scalar condition.
    changed = unit < tl.where(settled, 0, C)
    tl.store(began + at, h, changed)
    tl.store(began + at + C, c, changed)
    at += tl.where(settled, 2 * C, 0)
    length = tl.cdiv(T, tl.num_programs(1))
    start = tl.program_id(1) * length
    stop = tl.where(settled, start, tl.minimum(start + length, T))
    return tl.load(edges + at, real, 0), tl.load(edges + at + C, real, 0), start, stop


@triton.jit
def _leave(next_edges: Value, unit: Value, C: Value, h: Value, c: Value) -> None:
    at = next_edges + _edge(unit, C) + 2 * C
    tl.store(at, h, unit < C)
    tl.store(at + C, c, unit < C)


@kernel
def _forward_kernel(
    edges: Value, next_edges: Value, began: Value,
    drive: Value, weight: Value, hidden: Value, cells: Value, gates: Value, marks: Value,
    T: Value, C: tl.constexpr, SLACK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    MARKED: tl.constexpr,
) -> None:  # fmt: skip
    b, unit, source = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    real, inside = unit < C, (unit[:, None] < C) & (source < C)
    wi, wf, wg, wo = _gates(weight + unit[:, None] * C + source, C * C, inside)
    h, c, start, stop = _enter(edges, began, unit, T, C, SLACK)
    for t in tl.range(start, stop, num_stages=3):  # later steps' loads overlap this one's work
        at, after = (b * T + t) * 4 * C + unit, (b * (T + 1) + t + 1) * C + unit
        i, f, g, o = _gates(drive + at, C, real)
        if MARKED:
            mark = tl.load(marks + b * T + t)
            h = tl.where(mark == START, 0, h)
        i, f = tl.sigmoid(i + tl.sum(wi * h, 1)), tl.sigmoid(f + tl.sum(wf * h, 1))
        g, o = tanh(g + tl.sum(wg * h, 1)), tl.sigmoid(o + tl.sum(wo * h, 1))
        if MARKED:  # with these gates stored, the backward pass needs the marks only for h
            i, o = tl.where(mark == PADDING, 0, i), tl.where(mark == PADDING, 0, o)
            f = tl.where(mark == PADDING, 1, tl.where(mark == START, 0, f))
        c = f * c + i * g
        h = tl.where(mark == PADDING, h, o * tanh(c)) if MARKED else o * tanh(c)
        _store_gates(gates + at, C, real, i, f, g, o)
        tl.store(cells + after, c, real)
        tl.store(hidden + after, h, real)
    _leave(next_edges, unit, C, h, c)


@kernel
def _backward_kernel(
    edges: Value, next_edges: Value, began: Value,
    gates: Value, weight: Value, cells: Value, dhidden: Value, dcells: Value, ddrive: Value,
    marks: Value,
    T: Value, C: tl.constexpr, SLACK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    MARKED: tl.constexpr,
) -> None:  # fmt: skip
    b, unit, target = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    real, inside = unit < C, (unit[:, None] < C) & (target < C)
    wi, wf, wg, wo = _gates(weight + unit[:, None] + target * C, C * C, inside)  # transposed
    dh, dc, start, stop = _enter(edges, began, unit, T, C, SLACK)
    c = tl.load(cells + (b * (T + 1) + T - start) * C + unit, unit < tl.where(start < T, C, 0), 0)
    for step in tl.range(start, stop, num_stages=3):
        t = T - 1 - step
        at, before = (b * T + t) * 4 * C + unit, (b * (T + 1) + t) * C + unit
        i, f, g, o = _gates(gates + at, C, real)
        squashed, c = tanh(c), tl.load(cells + before, real, 0)
        dc += dh * o * (1 - squashed * squashed)
        di, df = dc * g * i * (1 - i), dc * c * f * (1 - f)
        dg, do = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
        _store_gates(ddrive + at, C, real, di, df, dg, do)
        dc = dc * f + tl.load(dcells + before, real, 0)
        passed = tl.sum(wi * di + wf * df + wg * dg + wo * do, 1)
        if MARKED:
            mark = tl.load(marks + b * T + t)
            passed = tl.where(mark == PADDING, dh, tl.where(mark == START, 0, passed))
        dh = passed + tl.load(dhidden + before, real, 0)
    _leave(next_edges, unit, C, dh, dc)


def _sizes(weight: Tensor, is_marked: bool = False) -> dict[str, float]:
    C, slack = weight.shape[1], ROUNDING_STEPS * torch.finfo(weight.dtype).eps
    block = tile(C, C)
    # 16 warps would leave a thread 128 registers, and Triton 3.9 needs more for the forward pass.
    block["num_warps"] = min(block["num_warps"], 8)
    return {"C": C, "SLACK": slack, "MARKED": is_marked, **block}


def _sweep(
    program: triton.JITFunction, first: list[Tensor], steps: Tensor, weight: Tensor, *rest: Tensor,
    marks: Tensor | None,
) -> Tensor:  # fmt: skip
    """Run `program` over `steps` [B,T,4C] from the state `first`. Returns the last, [B,2,C]."""
    (B, T, _), sizes = steps.shape, _sizes(weight, marks is not None)
    segments = min(
        T // SEGMENT_LENGTH, MOST_SEGMENTS, int(MOST_WARPS / (B * sizes["num_warps"] or 1))
    )
    segments = segments if segments >= FEWEST_SEGMENTS else 1
    # Each sweep reads one copy and writes the other, so that no result depends on timing.
    both = weight.new_zeros(2, B, segments + 1, 2, weight.shape[1])
    both[:, :, 0] = torch.stack(first, 1)
    edges, next_edges = both
    began = torch.full_like(edges, torch.nan)
    tensors = [x.contiguous() for x in (steps, weight, *rest)]
    tensors.append(edges if marks is None else marks)  # a kernel that is not MARKED never reads it
    for _ in range(segments):
        launch(program, T, sizes, edges, next_edges, began, *tensors, parts=segments)
        edges, next_edges = next_edges, edges
    return edges[:, -1]


def forward(
    drive: Tensor, weight: Tensor, h: Tensor, c: Tensor, marks: Tensor | None
) -> tuple[Tensor, ...]:
    hidden, cells, gates = blank_scan(drive, weight)
    hidden[:, 0], cells[:, 0] = h, c
    _sweep(_forward_kernel, [h, c], drive, weight, hidden, cells, gates, marks=marks)
    return hidden, cells, gates


def backward(
    weight: Tensor, cells: Tensor, gates: Tensor, dhidden: Tensor, dcells: Tensor,
    marks: Tensor | None,
) -> tuple[Tensor, ...]:  # fmt: skip
    ddrive, dh, dc = blank(gates, cells[:, 0], cells[:, 0])
    last = [dhidden[:, -1], dcells[:, -1]]
    first = _sweep(
        _backward_kernel, last, gates, weight, cells, dhidden, dcells, ddrive, marks=marks
    )
    return ddrive, dh.copy_(first[:, 0]), dc.copy_(first[:, 1])


operator.register_kernel("cuda", forward)
scan_backward.register_kernel("cuda", backward)
