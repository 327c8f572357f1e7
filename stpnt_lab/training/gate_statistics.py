"""Each head's λ, γ and half-life, from the trace that a forward pass leaves anyway."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from stpnt import Trace

MOST_HEADS = 32
"""A layer with more, such as an STPN with one for each unit, counts as a single head."""

type ByHead = dict[str, list[float]]
"""A number for each head, by names such as `0.decay`."""


def gates_in(trace: Trace) -> Trace:
    return {name: x.detach() for name, x in trace.items() if name.endswith((".decay", ".gain"))}


def head_means(trace: Trace) -> dict[str, Tensor]:
    """The means of λ, log λ and γ over [B,T], on the device. Channels count by their mean."""
    means = {}
    for name, value in gates_in(trace).items():
        heads = value.shape[2] if value.ndim > 2 and value.shape[2] <= MOST_HEADS else 1
        value = value.float().reshape(value.shape[:2].numel(), heads, -1).mean(2)
        means[name] = value.mean(0)
        if name.endswith(".decay"):
            size = value.abs().clamp_(min=torch.finfo(value.dtype).tiny)
            means[f"{name.removesuffix('decay')}log_decay"] = size.log_().mean(0)
    return means


def read_back(parts: Sequence[Mapping[str, Tensor]]) -> list[ByHead]:
    """In one copy from the device, however many layers and micro-batches there are."""
    tensors = [x for part in parts for x in part.values()]
    numbers = iter(torch.cat(tensors).tolist() if tensors else [])
    return [
        {name: [next(numbers) for _ in range(len(x))] for name, x in part.items()} for part in parts
    ]


def gate_statistics(parts: Sequence[ByHead]) -> ByHead:
    """`decay`, `gain` and `half_life` by layer, from the `head_means` of equal parts of a batch."""
    found = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        by_head = zip(*(part[name] for part in parts if name in part), strict=True)
        means = [sum(values) / len(values) for values in by_head]
        if name.endswith(".log_decay"):
            found[f"{name.removesuffix('log_decay')}half_life"] = list(map(_half_life, means))
        else:
            found[name] = means
    return found


def _half_life(log_decay: float) -> float:
    """In tokens. The λs multiply, so it follows from the mean of log λ, and not from that of λ."""
    return math.inf if log_decay >= 0 else -math.log(2) / log_decay
