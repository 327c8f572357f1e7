"""The inner loops of `cpu_kernels`: a block of tokens passes through one head's state.

    result_t = read_tᵀ memory        memory += key_t value_tᵀ

That is two multiply-adds for each number of the state, and no decay. The decay goes into the
inputs: with Λ_t = λ_1 ⋯ λ_t, the memory holds S_t / Λ_t, q_t is multiplied by Λ_t, and k_t is
divided by it. Before Λ gets too small or too large, it is folded into the memory and restarts at 1.

Tokens are the rows of [B·T·H, width] arrays, so the tokens of one head are a `range` of rows.
"""

from typing import NamedTuple

import numpy as np

from stpnt.ops.jit import Array, allocating, inlined, subroutine
from stpnt.ops.simd import LINE, Row, full_like, load, prefetch, store
from stpnt.ops.target import LANES, widest_tile
from stpnt.ops.tiles import Tile, filled, tiles, tiles_between

BLOCK = 48
LARGEST_SCALE = 2.0**32  # leaves float32 a range of 10²⁸ each way for the inputs themselves
# Three tokens share each load and store of the state. Each has a value and a result in registers.
WIDE, NARROW = widest_tile(rows=2 * 3 + 1), 2 * LANES

type Columns = tuple[int, int]


class Scales(NamedTuple):
    """Each has one column, or one for each channel. All but `latest` have a row for each token."""

    latest: Array  # [1]: Λ so far
    forward: Array  # Λ_t
    inverse: Array  # 1 / Λ_t
    folded: Array  # what is folded into the memory before token t, where `folds[t]`
    folds: Array


@allocating
def new_scales(decay: Array) -> Scales:
    width, dtype = decay.shape[1], decay.dtype
    rows = np.empty((3, BLOCK, width), dtype)
    return Scales(np.empty((1, width), dtype), rows[0], rows[1], rows[2], np.empty(BLOCK, np.bool_))


@inlined
def stride_for(columns: int) -> int:
    """An odd number of cache lines, so that the rows of a tile spread over the whole cache."""
    return LINE * (-(-columns // LINE) | 1)


@allocating
def new_matrix(rows: int, columns: int, like: Array) -> Array:
    """Zeros, with each row on a line's boundary, and room for a last vector that is not full."""
    stride = stride_for(columns)
    room = np.zeros(rows * stride + LINE, like.dtype)
    first = -(np.intp(room.ctypes.data) // like.itemsize) % LINE
    return room[first : first + rows * stride].reshape(rows, stride)


@inlined
def factor(scale: Array, t: int, n: Tile) -> Row:
    return scale[t, n] if scale.shape[1] > 1 else filled(scale, scale[t, 0])


@subroutine
def accumulate(scales: Scales, decay: Array, rows: range, end: int) -> None:
    """Λ for each token of a block. A row from `end` on does not decay."""
    latest, forward, inverse, folded, folds = scales
    one, width = decay.dtype.type(1), decay.shape[1]
    for t, row in enumerate(rows):
        is_safe = True
        for i in range(width if row < end else 0):
            latest[0, i] = scale = latest[0, i] * decay[row, i]
            is_safe &= (scale > one / LARGEST_SCALE) & (scale < LARGEST_SCALE)
        folds[t] = not is_safe
        if not is_safe:
            for i in range(width):
                folded[t, i], latest[0, i] = latest[0, i], one
        for i in range(width):
            forward[t, i], inverse[t, i] = latest[0, i], one / latest[0, i]


@subroutine
def gather(block: Array, source: Array, rows: range, scale: Array | None) -> None:
    for t, row in enumerate(rows):
        for n in tiles(source):
            block[t, n] = source[row, n] if scale is None else source[row, n] * factor(scale, t, n)


@inlined
def _three_tokens(
    memory: Array, height: int, reads: Array, keys: Array, values: Array, results: Array,
    t: int, column: int, like: Row,
) -> None:  # fmt: skip
    first, second = load(values, (t, column), like), load(values, (t + 1, column), like)
    third = load(values, (t + 2, column), like)
    by_first = by_second = by_third = full_like(like, 0)
    for i in range(height):
        row = load(memory, (i, column), like)
        by_first += reads[t, i] * row
        row += keys[t, i] * first
        by_second += reads[t + 1, i] * row
        row += keys[t + 1, i] * second
        by_third += reads[t + 2, i] * row
        store(memory, (i, column), row + keys[t + 2, i] * third)
    store(results, (t, column), by_first)
    store(results, (t + 1, column), by_second)
    store(results, (t + 2, column), by_third)


@inlined
def _one_token(
    memory: Array, height: int, reads: Array, keys: Array, values: Array, results: Array,
    t: int, column: int, like: Row,
) -> None:  # fmt: skip
    value, result = load(values, (t, column), like), full_like(like, 0)
    for i in range(height):
        row = load(memory, (i, column), like)
        result += reads[t, i] * row
        store(memory, (i, column), row + keys[t, i] * value)
    store(results, (t, column), result)


@subroutine
def _fold(memory: Array, scale: Array, t: int, is_transposed: bool, columns: Columns) -> None:
    for i in range(len(memory)):
        of_row = filled(scale, scale[t, 0 if is_transposed or scale.shape[1] == 1 else i])
        for n in tiles_between(*columns):
            memory[i, n] *= factor(scale, t, n) if is_transposed else of_row


@subroutine
def sweep(
    memory: Array, is_transposed: bool, columns: Columns,
    reads: Array, keys: Array, values: Array, results: Array, scales: Scales,
    rows: range, soon: tuple[Array, ...],
) -> None:  # fmt: skip
    """Pass a block through some columns of `memory`. A token's result lacks its own write.

    The decay is by row, or by column if `is_transposed`. Meanwhile the next block of the arrays
    `soon` is fetched, since one head's rows lie too far apart for the processor to foresee.
    """
    (column, end), length, folds = columns, len(rows), scales.folds
    arguments = memory, len(memory), reads, keys, values, results
    while column < end:  # a tile of the memory stays in the nearest cache for the whole block
        left = end - column
        width = WIDE if left > WIDE - LANES else NARROW if left > LANES else LANES
        t = 0
        while t < length:
            if folds[t]:
                _fold(memory, scales.folded, t, is_transposed, (column, min(column + width, end)))
            count = 3 if t + 2 < length and not (folds[t + 1] or folds[t + 2]) else 1
            for ahead in range(t + BLOCK, t + BLOCK + count):
                for array in soon:
                    prefetch(array, (rows.start + ahead * rows.step, column), WIDE)
            if width == WIDE:
                _tokens(arguments, t, count, column, load(memory, (0, column), WIDE))
            elif width == NARROW:
                _tokens(arguments, t, count, column, load(memory, (0, column), NARROW))
            else:
                _tokens(arguments, t, count, column, load(memory, (0, column), LANES))
            t += count
        column += width


@inlined
def _tokens(arguments: tuple, t: int, count: int, column: int, like: Row) -> None:
    if count == 3:
        _three_tokens(*arguments, t, column, like)
    else:
        _one_token(*arguments, t, column, like)
