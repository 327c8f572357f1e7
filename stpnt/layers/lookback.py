"""Padding and document starts for a layer whose state is its last few inputs."""

import torch
import torch.nn.functional as F
from torch import Tensor


class Lookback:
    """Says which slots of [the `kept` inputs in the state, the T new ones] belong together.

    Padding is moved to the end of each row, where a causal layer cannot see it, so the distance
    between two slots counts real tokens only. All tensors have time as their second axis.
    """

    def __init__(self, x: Tensor, kept: int, mask: Tensor | None, starts: Tensor | None) -> None:
        B, T = x.shape[:2]
        self.kept, self.order, self.places = kept, None, None
        self.lengths = x.new_full((B, 1), T, dtype=torch.long)
        if mask is not None:
            real, self.lengths = mask.cumsum(1), mask.sum(1, keepdim=True)
            times = torch.arange(T, device=x.device).expand(B, T)
            self.places = torch.where(mask, real - 1, self.lengths + times - real)
            self.order = torch.zeros_like(real).scatter(1, self.places, times)
        # [B,kept+T]: 0 goes on from the state. Torch 2.11 cannot compile padded zeros for a CPU.
        self.documents = x.new_zeros(B, kept + T, dtype=torch.long)
        if starts is not None:
            self.documents = F.pad(self.pack(starts).cumsum(1), (kept, 0))

    def pack(self, x: Tensor) -> Tensor:
        """Move each row's padding to its end."""
        return x if self.order is None else _take(x, self.order)

    def unpack(self, x: Tensor) -> Tensor:
        return x if self.places is None else _take(x, self.places)

    def last(self, slots: Tensor) -> Tensor:
        """The next state: the last `kept` of `slots`, with zeros for those of an older document."""
        times = self.lengths + torch.arange(self.kept, device=slots.device)
        is_old = _take(self.documents, times) != self.documents[:, -1:]
        return _take(slots, times).masked_fill(_spread(is_old, slots), 0)


def _spread(by_token: Tensor, like: Tensor) -> Tensor:
    """[B,N] → [B,N,...], with the later axes of `like`."""
    return by_token[(..., *[None] * (like.ndim - 2))].expand(-1, -1, *like.shape[2:])


def _take(x: Tensor, times: Tensor) -> Tensor:
    return x.gather(1, _spread(times, x))
