"""The recurrence as one fused loop for each head, whose state stays in the processor's cache.

It restates `reference`, and is used only while it agrees with it.

The backward pass is the same recurrence three more times. With G_t = ∂L/∂S_t:

    G_t = λ_{t+1} G_{t+1} + q_t do_tᵀ      dq_t = S_t do_t      dk_t = G_t v_t      dv_t = k_tᵀ G_t
    dlog λ_t = λ_t ⟨G_t, S_{t-1}⟩ = dlog λ_{t-1} - q_{t-1} ⊙ dq_{t-1} + k_{t-1} ⊙ dk_{t-1}

The columns of each state are independent, so a job is one strip of one head. Sizes are not compiled
in: one kernel serves every shape.
"""

from typing import Any

import numpy as np

from stpnt.ops.jit import Array, Kernel, inlined, subroutine
from stpnt.ops.simd import LINE, total
from stpnt.ops.sweep import (
    BLOCK,
    Columns,
    Scales,
    accumulate,
    factor,
    gather,
    new_matrix,
    new_scales,
    stride_for,
    sweep,
)
from stpnt.ops.tiles import filled, tiles_between


@inlined
def _flat(x: Array) -> Array:
    B, T, H, width = x.shape
    return x.reshape(B * T * H, width)


@inlined
def _strip(width: int, strip: int, strips: int) -> Columns:
    """Whole cache lines, and for the last strip whatever is left."""
    lines = width // LINE
    end = width if strip == strips - 1 else (strip + 1) * lines // strips * LINE
    return strip * lines // strips * LINE, end


@inlined
def _block(tokens: range, block: int) -> range:
    first = tokens.start + block * BLOCK * tokens.step
    return range(first, min(first + BLOCK * tokens.step, tokens.stop), tokens.step)


@inlined
def _dot(left: Array, right: Array, t: int, width: int) -> float:
    partial = filled(left, 0)
    for n in tiles_between(0, width):
        partial += left[t, n] * right[t, n]
    return total(partial)


@subroutine
def _copy(target: Array, source: Array, columns: Columns, by_row: Array | None) -> None:
    for i in range(len(source)):
        scale = 1 if by_row is None else by_row[0, i if by_row.shape[1] > 1 else 0]
        repeated = filled(source, scale)
        for n in tiles_between(*columns):
            target[i, n] = source[i, n] * repeated


@subroutine
def _transpose(target: Array, source: Array, columns: Columns) -> None:
    for i in range(columns[0], columns[1]):
        for j in range(source.shape[1]):
            target[j, i] = source[i, j]


@subroutine
def _restart(scales: Scales) -> None:
    for i in range(scales.latest.shape[1]):
        scales.latest[0, i] = 1


@subroutine
def _forward_head(
    q: Array, k: Array, v: Array, decay: Array, state: Array, out: Array, final: Array,
    tokens: range, of_v: Columns, room: tuple[Array, ...], scales: Scales,
) -> None:  # fmt: skip
    S, qs, ks, vs, past = room
    _copy(S, state, of_v, None)
    _restart(scales)
    for block in range(-(-len(tokens) // BLOCK)):
        rows = _block(tokens, block)
        accumulate(scales, decay, rows, tokens.stop)
        gather(qs, q, rows, scales.forward)
        gather(ks, k, rows, scales.inverse)
        gather(vs, v, rows, None)
        sweep(S, False, of_v, qs, ks, vs, past, scales, rows, (q, k, v, out, decay))
        for t, row in enumerate(rows):
            q_k = _dot(qs, ks, t, q.shape[1])
            for n in tiles_between(*of_v):
                out[row, n] = past[t, n] + q_k * vs[t, n]
    _copy(final, S, of_v, scales.latest)


def attention_kernel() -> Kernel:
    def kernel(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
        q, k, v, decay, state, out, final, strips = arguments
        (_, T, H, K), V = q.shape, v.shape[3]
        room = (
            new_matrix(K, V, q), new_matrix(BLOCK, K, q), new_matrix(BLOCK, K, q),
            new_matrix(BLOCK, V, q), new_matrix(BLOCK, V, q),
        )  # fmt: skip
        scales = new_scales(_flat(decay))
        for job in range(start, stop):
            head, strip = divmod(job, strips)
            b, h = divmod(head, H)
            _forward_head(
                _flat(q), _flat(k), _flat(v), _flat(decay), state[b, h], _flat(out), final[b, h],
                range(b * T * H + h, (b + 1) * T * H, H), _strip(V, strip, strips), room, scales,
            )  # fmt: skip

    return kernel


@subroutine
def _backward_head(
    q: Array, k: Array, v: Array, decay: Array, state: Array, dout: Array, dfinal: Array,
    dq: Array, dk: Array, dv: Array, dlog_decay: Array, dstate: Array,
    tokens: range, strip: int, strips: int, room: tuple[Array, ...], anchors: Array, scales: Scales,
) -> None:  # fmt: skip
    (K, V), blocks, step = state.shape, len(anchors), tokens.step
    of_k, of_v = _strip(K, strip, strips), _strip(V, strip, strips)
    # Reading a matrix from its other side takes a transposed copy: St = Sᵀ, Gt = Gᵀ.
    G, Gt, running, qs, ks, past_k, vs, douts, past_v = room
    St = Gt  # its room is free until the second half

    _transpose(St, state, of_k)
    _restart(scales)
    for block in range(blocks):
        rows = _block(tokens, block)
        for j in range(V):
            for n in tiles_between(*of_k):
                anchors[block, j, n] = St[j, n] * factor(scales.latest, 0, n)
        accumulate(scales, decay, rows, tokens.stop)
        gather(ks, k, rows, scales.inverse)
        gather(vs, v, rows, None)
        gather(douts, dout, rows, None)
        sweep(St, True, of_k, douts, vs, ks, past_k, scales, rows, (k, v, dout, dq, decay))
        for t, row in enumerate(rows):
            for n in tiles_between(*of_k):
                dq[row, n] = past_k[t, n] * factor(scales.forward, t, n)

    # From the last token to the first, k reads and q writes, and token t decays by λ_{t+1}.
    _copy(G, dfinal, of_v, None)
    _transpose(Gt, dfinal, of_k)
    _restart(scales)
    for block in range(blocks - 1, -1, -1):
        rows = _block(tokens, block)
        first, length = rows.start, len(rows)
        back = range(first + (length - 1) * step, first - step, -step)
        accumulate(scales, decay, range(back.start + step, first, -step), tokens.stop)
        gather(ks, k, back, scales.forward)
        gather(qs, q, back, scales.inverse)
        gather(vs, v, back, None)
        gather(douts, dout, back, None)
        sweep(G, False, of_v, ks, qs, douts, past_v, scales, back, (q, k, v, dout, decay))
        sweep(Gt, True, of_k, vs, douts, qs, past_k, scales, back, (dq, dk, dv, dlog_decay, decay))

        # The running form of dlog λ gathers rounding error, so the exact form starts each block.
        for n in tiles_between(*of_k):
            exact = filled(Gt, 0)
            for j in range(V):
                exact += Gt[j, n] * anchors[block, j, n]
            running[0, n] = exact * factor(scales.latest, 0, n) * factor(decay, first, n)
        for t in range(length - 1, -1, -1):
            row, q_k, v_do = back.start - t * step, _dot(qs, ks, t, K), _dot(vs, douts, t, V)
            of_head = filled(running, 0)
            for n in tiles_between(*of_k):
                q_t, k_t, dlog = q[row, n], k[row, n], running[0, n]
                dq_past, dk_past = dq[row, n], past_k[t, n] * factor(scales.forward, t, n)
                if decay.shape[1] > 1:
                    dlog_decay[row, n] = dlog
                of_head += dlog
                # The token's own terms cancel on paper, so they are left out of both.
                running[0, n] = dlog - q_t * dq_past + k_t * dk_past
                dq[row, n], dk[row, n] = dq_past + v_do * k_t, dk_past + v_do * q_t
            if decay.shape[1] == 1:
                dlog_decay[row, strip] = total(of_head)
            for n in tiles_between(*of_v):
                dv[row, n] = past_v[t, n] + q_k * douts[t, n]
    for i in range(decay.shape[1]):
        scales.latest[0, i] *= decay[tokens.start, i]
    _copy(dstate, G, of_v, scales.latest)


def attention_backward_kernel() -> Kernel:
    def kernel(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
        q, k, v, decay, state, dout, dfinal, dq, dk, dv, dlog_decay, dstate, strips = arguments
        (_, T, H, K), V = q.shape, v.shape[3]
        room = (
            new_matrix(K, V, q), new_matrix(V, K, q), new_matrix(1, K, q),
            new_matrix(BLOCK, K, q), new_matrix(BLOCK, K, q), new_matrix(BLOCK, K, q),
            new_matrix(BLOCK, V, q), new_matrix(BLOCK, V, q), new_matrix(BLOCK, V, q),
        )  # fmt: skip
        anchors = np.empty((-(-T // BLOCK), V, stride_for(K)), q.dtype)  # Sᵀ before each block
        scales = new_scales(_flat(decay))
        for job in range(start, stop):
            head, strip = divmod(job, strips)
            b, h = divmod(head, H)
            _backward_head(
                _flat(q), _flat(k), _flat(v), _flat(decay), state[b, h], _flat(dout), dfinal[b, h],
                _flat(dq), _flat(dk), _flat(dv), _flat(dlog_decay), dstate[b, h],
                range(b * T * H + h, (b + 1) * T * H, H), strip, strips, room, anchors, scales,
            )  # fmt: skip

    return kernel
