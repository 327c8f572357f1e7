"""One token through one block of plastic attention, in one call: the twin of `Block.forward`.

It restates the block, `PlasticAttention`, its gates, `ShortConv`, `rotate`, `reference` and `MLP`.
`stpnt.stepping` uses it only while it agrees with them.

At a single token, PyTorch's cost for each operation is many times that of the arithmetic. An empty
array stands for a part that the block lacks, and the state is changed in place.
"""

from typing import NamedTuple

import numba
import numpy as np
from torch import Tensor

from stpnt.ops.jit import Array, Kernel, cached_njit, launch

compiled = cached_njit(fastmath={"reassoc", "contract"}, error_model="numpy")

FEATURES = "identity", "elu", "unit"
ELU, UNIT = FEATURES.index("elu"), FEATURES.index("unit")


class Weights(NamedTuple):
    norm: Array
    lstm_input: Array
    lstm_hidden: Array
    lstm_bias: Array
    gate_projection: Array
    decay_bias: Array
    gain_bias: Array
    decay_down: Array
    decay_up: Array
    decay_up_bias: Array
    taps: Array
    qkv: Array
    output_gate: Array
    out: Array
    mlp_norm: Array
    up: Array
    down: Array
    turn: Array
    """The cosines, and then the sines, by which a token turns the memory back."""
    features: int
    is_bounded: bool
    is_delta: bool
    epsilon: float
    norm_epsilon: float


def require_fit(w: Weights, h: Array, c: Array, tail: Array, memory: Array) -> None:
    """The kernel checks no bounds, and an edited block may have parts of any shape."""
    rows, heads, size, values = memory.shape
    width, cells, hidden = heads * size, h.shape[1], len(w.up)
    channels, rank = w.decay_bias.shape[1], len(w.decay_down)
    has_gain = len(w.gate_projection) > 0
    # Each array, the shape that it must have, and whether the kernel reads it.
    parts = [
        (w.norm, (width,), True),
        (w.lstm_input, (4 * cells, width), cells),
        (w.lstm_hidden, (4 * cells, cells), cells),
        (w.lstm_bias, (4 * cells,), cells),
        (w.gate_projection, (heads * (1 + channels), cells or width), has_gain),
        (w.decay_bias, (heads, 1 if channels == 1 else size), channels),
        (w.gain_bias, (heads,), has_gain),
        (w.decay_down, (rank, width), rank),
        (w.decay_up, (width, rank), rank),
        (w.decay_up_bias, (width,), rank),
        (w.turn, (size // 2 * 2,), len(w.turn)),
        (w.taps, (tail.shape[1] + 1, width), len(w.taps)),
        (w.qkv, (3 * width, width), True),
        (w.output_gate, (width, width), len(w.output_gate)),
        (w.out, (width, width), True),
        (w.mlp_norm, (width,), hidden),
        (w.up, (hidden, width), hidden),
        (w.down, (width, hidden), hidden),
        (h, (rows, cells), True),
        (c, (rows, cells), True),
        (tail, (rows, len(w.taps) - 1, width), len(w.taps)),
        (memory, (rows, heads, size, size + (values > size)), True),
    ]
    for array, shape, is_read in parts:
        if is_read and array.shape != shape:
            raise ValueError(
                f"a weight or state of shape {list(array.shape)} does not fit the step"
            )


@compiled
def _times(matrix: Array, x: Array) -> Array:
    y = np.empty(len(matrix), np.float32)
    for i in range(len(matrix)):
        total = np.float32(0)
        for j in range(len(x)):
            total += matrix[i, j] * x[j]
        y[i] = total
    return y


def _by_blocks(rows: int) -> Kernel:
    def kernel(matrix: Array, x: Array, y: Array) -> None:
        for block in numba.prange((len(y) + rows - 1) // rows):
            first = np.intp(block) * rows
            y[first : first + rows] = _times(matrix[first : first + rows], x)

    return kernel


def times_vector(matrix: Tensor, x: Tensor) -> Tensor:
    """On every thread: for the head of a large vocabulary, which is most of a step."""
    launch(_by_blocks, (256,), matrix, x, y := x.new_empty(len(matrix)))
    return y


@compiled
def _normed(x: Array, weight: Array, epsilon: float) -> Array:
    y, scale = np.empty_like(x), 1 / np.sqrt(_times(x[None], x)[0] / len(x) + epsilon)
    for j in range(len(x)):
        y[j] = x[j] * scale * weight[j]
    return y


@compiled
def _sigmoid(x: float) -> float:
    return 1 / (1 + np.exp(-x))


@compiled
def _gate(w: Weights, x: Array, h: Array, c: Array, heads: int, size: int) -> tuple[Array, Array]:
    """λ [H,K] and γ [H]."""
    cells = len(h)
    if cells > 0:
        drive, loop = _times(w.lstm_input, x), _times(w.lstm_hidden, h)
        for j in range(4 * cells):
            drive[j] += loop[j] + w.lstm_bias[j]
        for j in range(cells):
            written = _sigmoid(drive[j]) * np.tanh(drive[2 * cells + j])
            c[j] = _sigmoid(drive[cells + j]) * c[j] + written
            h[j] = _sigmoid(drive[3 * cells + j]) * np.tanh(c[j])
    offsets, channels = _times(w.gate_projection, h if cells > 0 else x), w.decay_bias.shape[1]
    decay, gain = np.ones((heads, size), np.float32), np.ones(heads, np.float32)
    for head in range(len(w.decay_bias)):
        first = head * (1 + channels)
        if len(offsets) > 0:
            gain[head] = np.logaddexp(0.0, offsets[first] + w.gain_bias[head])
        for i in range(channels):
            drawn = w.decay_bias[head, i] + (offsets[first + 1 + i] if len(offsets) > 0 else 0)
            decay[head, i : size if channels == 1 else i + 1] = (
                _sigmoid(drawn) if w.is_bounded else np.exp(drawn)
            )
    if len(w.decay_down) > 0:  # GLA's
        for j, logit in enumerate(_times(w.decay_up, _times(w.decay_down, x))):
            # In float32 the sigmoid would reach 0 while its root is still far from it.
            kept = _sigmoid(np.float64(logit + w.decay_up_bias[j]))
            decay[j // size, j % size] = kept ** (1 / 16)
    return decay, gain


@compiled
def _convolve(taps: Array, tail: Array, x: Array) -> Array:
    y = taps[-1] * x
    for age in range(len(tail)):
        for j in range(len(x)):
            y[j] += taps[age, j] * tail[age, j]
            tail[age, j] = tail[age + 1, j] if age + 1 < len(tail) else x[j]
    return y


@compiled
def _map_features(w: Weights, x: Array) -> None:
    """φ of one head's query or key, in place."""
    if w.features == ELU:
        for i, value in enumerate(x):
            x[i] = value + 1 if value > 0 else np.exp(value)
    elif w.features == UNIT:
        for i, value in enumerate(x):
            x[i] = value * _sigmoid(value)
        x /= max(np.sqrt(_times(x[None], x)[0]), w.epsilon)


@compiled
def _turn_back(turn: Array, memory: Array) -> None:
    half = len(turn) // 2
    for i in range(half):
        cos, sin, upper, lower = turn[i], turn[half + i], memory[i], memory[half + i]
        for j in range(len(upper)):
            upper[j], lower[j] = upper[j] * cos - lower[j] * sin, upper[j] * sin + lower[j] * cos


@compiled
def _attend(w: Weights, qkv: Array, decay: Array, gain: Array, memory: Array) -> Array:
    """A last column of `memory` [H,K,K+1] is the normaliser."""
    heads, size, values = memory.shape
    width, y = heads * size, np.empty(heads * size, np.float32)
    for first in range(0, 2 * width, size):
        _map_features(w, qkv[first : first + size])
    for head in range(heads):
        v, read, first = np.ones(values, np.float32), np.zeros(values, np.float32), head * size
        for j in range(size):
            v[j] = qkv[2 * width + first + j]
        strength = gain[head]
        if w.is_delta:  # only what the faded memory gets wrong is written
            strength /= np.float32(1) + strength
            for i in range(size):
                faded_k = decay[head, i] * qkv[width + first + i]
                for j in range(values):
                    v[j] -= faded_k * memory[head, i, j]
        for i in range(size):
            q, k, kept = qkv[first + i], strength * qkv[width + first + i], decay[head, i]
            for j in range(values):
                memory[head, i, j] = new = kept * memory[head, i, j] + k * v[j]
                read[j] += q * new
        _turn_back(w.turn, memory[head])
        square = _times(read[None], read)[0] / size
        scale = read[-1] + w.epsilon if values > size else np.sqrt(square + w.epsilon)
        for j in range(size):
            y[first + j] = read[j] / scale
    return y


@compiled
def norm_step(weight: Array, epsilon: float, rows: Array) -> None:
    """The stack's last norm, in place."""
    for stream in rows:
        for j, value in enumerate(_normed(stream, weight, epsilon)):
            stream[j] = value


@compiled
def block_step(w: Weights, h: Array, c: Array, tail: Array, memory: Array, rows: Array) -> None:
    """`rows` [B,width] is the residual stream, and becomes the block's output."""
    for b, stream in enumerate(rows):
        x = _normed(stream, w.norm, w.norm_epsilon)
        decay, gain = _gate(w, x, h[b], c[b], memory.shape[1], memory.shape[2])
        if len(w.taps) > 0:
            x = _convolve(w.taps, tail[b], x)
        y = _attend(w, _times(w.qkv, x), decay, gain, memory[b])
        for j, opening in enumerate(_times(w.output_gate, x)):
            y[j] *= opening * _sigmoid(opening)
        for j, change in enumerate(_times(w.out, y)):
            stream[j] += change
        if len(w.up) > 0:
            active = _times(w.up, _normed(stream, w.mlp_norm, w.norm_epsilon))
            for j, drive in enumerate(active):
                active[j] = 0 if drive < 0 else drive * drive
            for j, change in enumerate(_times(w.down, active)):
                stream[j] += change
