"""Made-up arguments on which `stpnt.twins` compares each fast path with its readable twin.

No value is zero or one, where an edit could hide. `scale` is the size of the inputs.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stpnt.twins import Draw

ROWS, HEADS = 2, 2
MOST_STEPS, MOST_NUMBERS = 70, 2**18  # more steps than a chunk has, unless the state is large
RECURRENT_STEPS = 4  # few, since a nonlinear recurrence magnifies rounding errors


def attention(
    draw: Draw, scale: float, K: int, V: int, decays: int, is_delta: bool
) -> tuple[Tensor, ...]:
    """q, k, v, log λ, the state and, for the delta rule, β. A head has 1 or K `decays`."""
    tokens = ROWS, min(MOST_STEPS, max(4, MOST_NUMBERS // (K * V))), HEADS
    q, k, v = (scale * draw.normal(*tokens, size) for size in (K, K, V))
    # λ runs from just over 1, as a free gate may give, down to almost nothing.
    log_decay = 0.05 - (2 * draw.normal(*tokens, decays) - 2).exp()
    state = scale * draw.normal(ROWS, HEADS, K, V)
    if not is_delta:
        return q, k, v, log_decay, state
    k = F.normalize(k, dim=-1) * draw.uniform(*tokens, 1)  # the rule is stable up to β |k|² = 2
    return q, k, v, log_decay, state, 2 * draw.uniform(*tokens)


def lstm(draw: Draw, scale: float, C: int) -> tuple[Tensor, ...]:
    """x, the input's weights, the recurrent weights, the bias, h and c."""
    x = scale * draw.normal(ROWS, RECURRENT_STEPS, 4)
    weights = 0.5 * draw.normal(4 * C, 4), C**-0.5 * draw.normal(4 * C, C), draw.normal(4 * C)
    return x, *weights, draw.normal(ROWS, C), scale * draw.normal(ROWS, C)


def lstm_with_boundaries(draw: Draw, scale: float, C: int) -> tuple[Tensor, ...]:
    """The same, and then a mask and starts."""
    mask = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0]], dtype=torch.bool)
    starts = torch.tensor([[0, 0, 0, 1], [0, 1, 0, 0]], dtype=torch.bool)
    return *lstm(draw, scale, C), mask, starts


def stpn(draw: Draw, scale: float, width: int, N: int) -> tuple[Tensor, ...]:
    """x, W, b, Λ, Γ, h and F. The scan normalises W + F, so `scale` goes to both if it is small."""
    D, small = width + N, min(scale, 1)
    x = max(scale, 1) * draw.normal(ROWS, RECURRENT_STEPS, width)
    weight, fast = small * draw.normal(N, D), small * draw.normal(ROWS, N, D)
    decay, gain = small * draw.normal(N, D), 0.1 * scale**-0.5 * small**1.5 * draw.normal(N, D)
    return x, weight, draw.normal(N), decay, gain, draw.normal(ROWS, N), fast


def fast_weights(draw: Draw, scale: float, N: int) -> tuple[object, ...]:
    """The drive, W, h, A and the layer norm, and then λ, η and the inner steps."""
    drive, h = scale * draw.normal(ROWS, RECURRENT_STEPS, N), scale * draw.normal(ROWS, N)
    weight, fast = N**-0.5 * draw.normal(N, N), N**-0.5 * draw.normal(ROWS, N, N)
    norm = nn.LayerNorm(N, eps=1e-3)
    norm.weight, norm.bias = nn.Parameter(draw.normal(N)), nn.Parameter(draw.normal(N))
    return drive, weight, h, fast, norm, 0.8, 0.3, 1


def head(draw: Draw, scale: float) -> tuple[Tensor, ...]:
    """Hidden vectors, the head's weight and bias, and targets."""
    tokens, width, words = 50, 6, 9
    targets = (words * draw.uniform(tokens)).long()
    hidden = min(scale, 8) * draw.normal(tokens, width)  # or a probability could underflow
    return hidden, width**-0.5 * draw.normal(words, width), draw.normal(words), targets
