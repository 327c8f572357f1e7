"""Which earlier tokens each token reads, over a stretch of the text."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stpnt.attention_matrix import ATTENTION_LAYERS, implied_attention
from stpnt.layers import SoftmaxAttention
from stpnt_lab.hardware import evaluating
from stpnt_lab.inspection.measures import Arrays
from stpnt_lab.inspection.passages import Passage

LONGEST_STRETCH = 1000
MOST_WEIGHTS = 6_000_000  # over all heads, so a larger model gets a shorter stretch
LOOK_BACK = 0.2  # the part of the stretch that lies before the tokens shown


@dataclass(frozen=True)
class Reads:
    stretch: range
    shares: Arrays
    """By layer, [heads, t, s]: each weight over the sum of their sizes within the stretch."""
    earlier: Arrays
    """By layer, [heads, t]: the part of what is read that was written before the stretch."""
    softmax: list[str]
    """The layers whose matrix is real, and not implied."""
    left_out: list[str]
    """The attention layers that no matrix describes."""

    def among(self, span: range) -> Arrays:
        inner = slice(span.start - self.stretch.start, span.stop - self.stretch.start)
        return {layer: x[:, inner, inner] for layer, x in self.shares.items()}


def reads_around(passage: Passage, model: Any, span: range) -> Reads:
    heads = {n: x.heads for n, x in model.named_modules() if isinstance(x, ATTENTION_LAYERS)}
    length = min(LONGEST_STRETCH, math.isqrt(MOST_WEIGHTS // max(1, sum(heads.values()))))
    first = max(0, span.start - int(LOOK_BACK * length))
    stretch = range(first, min(len(passage.tokens), max(span.stop, first + length)))
    if not heads:
        return Reads(stretch, {}, {}, [], [])

    hidden = (
        passage.lead if first == 0 else 0
    )  # what leads a text takes its share, but is not shown
    size = hidden + len(stretch)
    shares = {name: np.zeros((n, size, size), np.float32) for name, n in heads.items()}
    earlier = {name: np.zeros((n, size), np.float32) for name, n in heads.items()}
    end, stop = 0, stretch.stop + passage.lead
    with evaluating(model):
        for x, state in passage.pieces(model, stop - size, stop):
            found = implied_attention(model, x, state)
            own = slice(end, end := end + x.shape[1])
            shares = {name: x for name, x in shares.items() if name in found}
            for name in shares:
                weights, values, before = found[name]
                old, new = (torch.linalg.norm(y[0], dim=-1) for y in (before, weights @ values))
                shares[name][:, own, own] = found[name].shares[0].cpu()
                earlier[name][:, own] = (old / (old + new)).nan_to_num(0).cpu()
    return Reads(
        stretch,
        {_as_in_traces(name): x[:, hidden:, hidden:] for name, x in shares.items()},
        {_as_in_traces(name): earlier[name][:, hidden:] for name in shares},
        [_as_in_traces(n) for n in shares if isinstance(model.get_submodule(n), SoftmaxAttention)],
        [_as_in_traces(name) for name in heads if name not in shares],
    )


def _as_in_traces(module: str) -> str:
    """`stack.blocks.0.layer` is `0`."""
    return module.rpartition("stack.blocks.")[2].replace(".layer", "", 1)
