"""An LSTM's scan as one fused CPU loop, for the small cell that modulates an STPNt.

    i, f, g, o = drive_t + W h_{t-1}
    c_t = σ(f) c_{t-1} + σ(i) tanh(g)        h_t = σ(o) tanh(c_t)

`drive` [B,T,4C] is the input's share, bias included; `weight` [4C,C] is laid out as in `nn.LSTM`.
`marks` [B,T], if given, is `START` where the state is cleared and `PADDING` where it is kept.
`lstm_triton` gives the same operators their CUDA kernels. Both restate `lstm_reference`, and are
used only while they agree with it.
"""

import torch
from numba import prange
from torch import Tensor

from stpnt.ops.context import Context
from stpnt.ops.jit import Array, Index, Kernel, blank, cpu_operator, inlined, launch, undispatched
from stpnt.ops.simd import Row, full_like, load, sigmoid, store, tanh
from stpnt.ops.target import even_tile

START, PADDING = 1, 2


@inlined
def _gates(gates: Array, at: Index, n: int, like: Row, C: int) -> tuple[Row, Row, Row, Row]:
    i, f = load(gates, (*at, n), like), load(gates, (*at, n + C), like)
    return i, f, load(gates, (*at, n + 2 * C), like), load(gates, (*at, n + 3 * C), like)


@inlined
def _store_gates(gates: Array, at: Index, n: int, C: int, i: Row, f: Row, g: Row, o: Row) -> None:
    store(gates, (*at, n), i)
    store(gates, (*at, n + C), f)
    store(gates, (*at, n + 2 * C), g)
    store(gates, (*at, n + 3 * C), o)


def _lstm_forward_kernel(C: int, is_marked: int) -> Kernel:
    width = even_tile(C, rows=4)  # the last tile may overlap, and then writes the same numbers

    def kernel(
        drive: Array, weight_t: Array, marks: Array, hidden: Array, cells: Array, gates: Array
    ) -> None:
        for b in prange(len(drive)):
            for t in range(drive.shape[1]):
                mark = marks[b, t] if is_marked else 0
                for tile in range(0, C, width):
                    n = min(tile, C - width)
                    c = load(cells, (b, t, n), width)
                    i, f, g, o = _gates(drive, (b, t), n, c, C)
                    if mark != START:
                        for j in range(C):
                            wi, wf, wg, wo = _gates(weight_t, (j,), n, c, C)
                            h = hidden[b, t, j]
                            i, f, g, o = i + h * wi, f + h * wf, g + h * wg, o + h * wo
                    i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
                    # With these gates stored, the backward pass needs the marks only for h.
                    if mark == START:
                        f = full_like(c, 0)
                    elif mark == PADDING:
                        i, f, o = full_like(c, 0), full_like(c, 1), full_like(c, 0)
                    c = f * c + i * g
                    _store_gates(gates, (b, t), n, C, i, f, g, o)
                    store(cells, (b, t + 1, n), c)
                    output = load(hidden, (b, t, n), c) if mark == PADDING else o * tanh(c)
                    store(hidden, (b, t + 1, n), output)

    return kernel


def _lstm_backward_kernel(C: int, is_marked: int) -> Kernel:
    width = even_tile(C, rows=4)

    def kernel(
        weight: Array, cells: Array, gates: Array, dhidden: Array, dcells: Array, marks: Array,
        ddrive: Array, dh0: Array, dc0: Array,
    ) -> None:  # fmt: skip
        T = gates.shape[1]
        for b in prange(len(gates)):
            dh, dc = load(dhidden, (b, T), C), load(dcells, (b, T), C)
            for t in range(T - 1, -1, -1):
                i, f, g, o = _gates(gates, (b, t), 0, dc, C)
                squashed = tanh(load(cells, (b, t + 1), C))
                dc = dc + dh * o * (1 - squashed * squashed)
                di, df = dc * g * i * (1 - i), dc * load(cells, (b, t), C) * f * (1 - f)
                dg, do = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
                _store_gates(ddrive, (b, t), 0, C, di, df, dg, do)
                dc = dc * f + load(dcells, (b, t), C)
                for tile in range(0, C, width):  # `dh0` collects the tiles
                    n = min(tile, C - width)
                    via_i = via_f = via_g = via_o = full_like(load(weight, (0, n), width), 0)
                    for j in range(C):
                        via_i += ddrive[b, t, j] * load(weight, (j, n), width)
                        via_f += ddrive[b, t, C + j] * load(weight, (C + j, n), width)
                        via_g += ddrive[b, t, 2 * C + j] * load(weight, (2 * C + j, n), width)
                        via_o += ddrive[b, t, 3 * C + j] * load(weight, (3 * C + j, n), width)
                    store(dh0, (b, n), via_i + via_f + via_g + via_o)
                mark = marks[b, t] if is_marked else 0
                if mark == START:
                    dh = full_like(dh, 0)
                elif mark != PADDING:
                    dh = load(dh0, (b,), C)
                dh = dh + load(dhidden, (b, t), C)
            store(dh0, (b,), dh)
            store(dc0, (b,), dc)

    return kernel


def blank_scan(drive: Tensor, weight: Tensor, *_: Tensor | None) -> tuple[Tensor, ...]:
    shape = (drive.shape[0], drive.shape[1] + 1, weight.shape[1])
    return drive.new_empty(shape), drive.new_empty(shape), drive.new_empty(drive.shape)


def _variant(weight: Tensor, marks: Tensor | None) -> tuple[tuple[int, int], Tensor]:
    """A kernel without marks is compiled apart, and is given a tensor that it never reads."""
    return (weight.shape[1], int(marks is not None)), weight if marks is None else marks


def _scan(
    drive: Tensor, weight: Tensor, h: Tensor, c: Tensor, marks: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    hidden, cells, gates = blank_scan(drive, weight)
    hidden[:, 0], cells[:, 0] = h, c
    sizes, marks = _variant(weight, marks)
    launch(_lstm_forward_kernel, sizes, drive, weight.T, marks, hidden, cells, gates)
    return hidden, cells, gates


@torch.library.custom_op("stpnt::lstm_backward", mutates_args=(), device_types="cpu")
def scan_backward(
    weight: Tensor, cells: Tensor, gates: Tensor, dhidden: Tensor, dcells: Tensor,
    marks: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    ddrive, dh, dc = blank(gates, cells[:, 0], cells[:, 0])
    sizes, marks = _variant(weight, marks)
    inputs = weight, cells, gates, dhidden, dcells, marks
    launch(_lstm_backward_kernel, sizes, *inputs, ddrive, dh, dc)
    return ddrive, dh, dc


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    _, weight, _, _, marks = inputs
    ctx.save_for_backward(weight, marks, *output)


def _backward(
    ctx: Context, dhidden: Tensor, dcells: Tensor, _: Tensor
) -> tuple[Tensor | None, ...]:
    weight, marks, hidden, cells, gates = ctx.saved_tensors
    ddrive, dh, dc = scan_backward(weight, cells, gates, dhidden, dcells, marks)
    seen = hidden[:, :-1] if marks is None else hidden[:, :-1] * (marks != START)[..., None]
    return ddrive, ddrive.flatten(0, 1).T @ seen.flatten(0, 1), dh, dc, None


operator = cpu_operator("stpnt::lstm", _scan)
scan = undispatched(operator, _scan)
operator.register_fake(blank_scan)
scan_backward.register_fake(lambda _, cells, gates, *rest: blank(gates, cells[:, 0], cells[:, 0]))
operator.register_autograd(_backward, setup_context=_save)


def _marks(drive: Tensor, mask: Tensor | None, starts: Tensor | None) -> Tensor | None:
    if mask is None and starts is None:
        return None
    marks = drive.new_zeros(drive.shape[:2])
    if starts is not None:
        marks = marks.masked_fill(starts, START)
    return marks if mask is None else marks.masked_fill(~mask, PADDING)


def lstm_scan(
    drive: Tensor, weight: Tensor, h: Tensor, c: Tensor,
    mask: Tensor | None = None, starts: Tensor | None = None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:  # fmt: skip
    """Every h_t [B,T,C] and the last (h, c), from the first (h, c), each [B,C]."""
    if not h.shape == c.shape == (len(drive), weight.shape[1]):
        raise ValueError(f"an LSTM state of shape {list(h.shape)} does not fit this batch and cell")
    exact = torch.promote_types(weight.dtype, torch.float32)  # the kernels have no half precision
    drive, *rest = (x.to(exact) for x in (drive, weight, h, c))
    hidden, cells, _ = scan(drive, *rest, _marks(drive, mask, starts))
    hidden, cells = hidden.to(weight.dtype), cells.to(weight.dtype)
    return hidden[:, 1:], (hidden[:, -1], cells[:, -1])
