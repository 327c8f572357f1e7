"""The recurrences as they are written on paper: the oracle for every other back end."""

import torch
from torch import Tensor


def reference(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor, beta: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """With `beta`, the delta rule."""
    outputs = []
    steps = zip(q.unbind(1), k.unbind(1), v.unbind(1), log_decay.exp().unbind(1), strict=True)
    for t, (q_t, k_t, v_t, decay_t) in enumerate(steps):
        state = decay_t[..., None] * state  # [B,H,K,V]
        if beta is not None:
            v_t = beta[:, t, :, None] * (v_t - (k_t[..., None] * state).sum(-2))
        state = state + k_t[..., None] * v_t[..., None, :]
        outputs.append((q_t[..., None] * state).sum(-2))  # [B,H,V]
    return torch.stack(outputs, 1), state
