"""The recurrence as it is written on paper: the oracle for every other back end."""

import torch
from torch import Tensor


def reference(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    outputs = []
    steps = zip(q.unbind(1), k.unbind(1), v.unbind(1), log_decay.exp().unbind(1), strict=True)
    for q_t, k_t, v_t, decay_t in steps:
        state = decay_t[..., None] * state + k_t[..., None] * v_t[..., None, :]  # [B,H,K,V]
        outputs.append((q_t[..., None] * state).sum(-2))  # [B,H,V]
    return torch.stack(outputs, 1), state
