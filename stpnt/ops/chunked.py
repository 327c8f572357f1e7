"""The recurrence as matrix products: attention inside a chunk, one state from chunk to chunk."""

import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK = 64
CHUNK_PER_CHANNEL = 16  # its weights hold a number for each pair of tokens and each channel


def _decay_between(log_decay: Tensor) -> Tensor:
    """[..., C, D] → [..., C, C, D]: λ_{j+1} ⋯ λ_t at [t, j], and 0 where j is later than t.

    Each span is summed on its own. A difference of running sums would lose every small term that
    follows a very negative one.
    """
    steps = torch.arange(log_decay.shape[-2], device=log_decay.device)
    t, j = steps[:, None, None], steps[None, :, None]
    return torch.where(t > j, log_decay[..., None, :], 0).cumsum(-3).exp() * (t >= j)


def chunked(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    length = q.shape[1]
    per_channel = log_decay.shape[-1] > 1
    chunk = min(length, CHUNK_PER_CHANNEL if per_channel else CHUNK)

    def split(x: Tensor) -> Tensor:  # [B,T,H,D] → [B,N,H,C,D]; padding neither writes nor forgets
        padded = F.pad(x, (0, 0, 0, 0, 0, -length % chunk))
        return padded.unflatten(1, (-1, chunk)).transpose(2, 3).contiguous()

    q, k, v, log_decay = split(q), split(k), split(v), split(log_decay)
    between = _decay_between(log_decay)  # [B,N,H,C,C,D]
    since_start = log_decay.cumsum(-2).exp()  # [B,N,H,C,D]
    if per_channel:
        scores = (q[..., :, None, :] * k[..., None, :, :] * between).sum(-1)
    else:
        scores = (q @ k.mT) * between[..., 0]  # [B,N,H,C,C]

    written = (k * between[..., -1, :, :]).mT @ v  # [B,N,H,K,V]
    kept = since_start[..., -1, :, None]
    starts = []
    for kept_n, written_n in zip(kept.unbind(1), written.unbind(1), strict=True):
        starts.append(state)
        state = kept_n * state + written_n

    out = scores @ v + (q * since_start) @ torch.stack(starts, 1)
    return out.transpose(2, 3).flatten(1, 2)[:, :length], state
