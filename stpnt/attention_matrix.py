"""The attention matrix that a layer's memory implies (compare Ali et al. 2024).

What a head reads is linear in its values. So the layer's own code is run on one-hot values, and
what it then reads is the matrix. No equation is restated here, and an edited layer shows its edit.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stpnt.language_model import LanguageModel
from stpnt.layers import PlasticAttention, SoftmaxAttention
from stpnt.protocols import State
from stpnt.signatures import signature

ATTENTION_LAYERS = PlasticAttention, SoftmaxAttention
TOLERANCE = 1e-3  # of the largest sum that goes into what a head reads


class Attention(NamedTuple):
    """What a layer's heads read, before their norm, is `weights @ values + earlier`."""

    weights: Tensor
    """The weight of token s at token t is at [batch, head, t, s]. It may be negative."""
    values: Tensor
    """They are [batch, head, time, size]. Under the normaliser, a last column holds ones."""
    earlier: Tensor
    """What is read from the state that the call began with, shaped as the values are."""

    @property
    def shares(self) -> Tensor:
        """The weights, scaled so that their sizes add up to 1 for each token t."""
        return (self.weights / self.weights.abs().sum(-1, keepdim=True)).nan_to_num(0)


@torch.no_grad()
def implied_attention(model: nn.Module, x: Tensor, state: State = None) -> dict[str, Attention]:
    """Run a model, a stack or a layer on x, and give the attention of its layers by module name.

    It covers plastic and softmax attention, and their subclasses. A layer is left out if no matrix
    gives what it reads: if an edit made it nonlinear in its values, or it ran twice on a token.
    """
    found: dict[str, Attention | None] = {}

    def probe(name: str, layer: nn.Module, args: Any, kwargs: Any) -> None:
        found[name] = None if name in found else _probe(layer, x.shape[1], args, kwargs)

    hooks = [
        part.register_forward_pre_hook(partial(probe, name), with_kwargs=True)
        for name, part in model.named_modules()
        if isinstance(part, ATTENTION_LAYERS)
    ]
    try:
        (model.features if isinstance(model, LanguageModel) else model)(x, state)  # no logits
    finally:
        for hook in hooks:
            hook.remove()
    return {name: attention for name, attention in found.items() if attention}


def _probe(layer: nn.Module, length: int, args: Any, kwargs: Any) -> Attention | None:
    """Repeat a call on a copy of the layer whose `_attend` also takes the matrix."""
    double: Any = copy.copy(layer)
    if getattr(double, "backend", "reference") != "reference":
        double.backend = "chunked"  # the kernels would be compiled anew for each length
    attend, blocks = double._attend, []
    is_plastic = isinstance(layer, PlasticAttention)
    kind, take = (PlasticAttention, _of_plastic) if is_plastic else (SoftmaxAttention, _of_softmax)
    names = list(signature(kind._attend).parameters)[1:]

    def probing(*args: Any, **kwargs: Any) -> Any:
        # By the project's own names, since a subclass may take its arguments as `*args`.
        given = dict(zip(names, args, strict=False))

        def again(**changes: Any) -> Any:
            in_order = [changes.pop(name, value) for name, value in given.items()]
            return attend(*in_order, *args[len(given) :], **kwargs | changes)

        blocks.append(take(again, (given | kwargs)["v"]))
        return attend(*args, **kwargs)

    double._attend = probing
    double.forward(*args, **kwargs)
    if sum(block.read.shape[2] for block in blocks) != length:
        return None
    attention, read = _join(blocks)
    weights, values, earlier = attention
    error = (weights @ values + earlier - read).abs().amax((2, 3))
    size = (weights.abs() @ values.abs() + earlier.abs()).amax((2, 3))
    return attention if (error <= TOLERANCE * size).all() else None


class _Block(NamedTuple):
    """One call of `_attend`. Its last key belongs to its last query."""

    weights: Tensor  # [B,H,queries,keys]
    values: Tensor  # [B,H,keys,V]
    from_memory: Tensor  # [B,H,queries,V]
    read: Tensor  # [B,H,queries,V]


def _one_hot(values: Tensor) -> Tensor:
    """In place of [B,H,S,V], the values [B,H,S,S] that each name their token."""
    B, H, S, _ = values.shape
    return torch.eye(S, dtype=values.dtype, device=values.device).expand(B, H, S, S)


def _of_plastic(attend: Callable[..., Any], v: Tensor) -> _Block:
    """Its `_attend` takes and gives [B,T,H,V], and gives the memory too."""
    weights = attend(v=_one_hot(v.transpose(1, 2)).transpose(1, 2), memory=None)[0]
    parts = weights, v, attend(v=torch.zeros_like(v))[0], attend()[0]
    return _Block(*(part.transpose(1, 2) for part in parts))


def _of_softmax(attend: Callable[..., Any], v: Tensor) -> _Block:
    """Its memory comes as keys and values before those of the queries."""
    read = attend()
    return _Block(attend(v=_one_hot(v)), v, torch.zeros_like(read), read)


def _join(blocks: list[_Block]) -> tuple[Attention, Tensor]:
    """The attention of consecutive blocks of queries, and what the layer really read."""
    read = torch.cat([block.read for block in blocks], 2)
    B, H, T, _ = read.shape
    weights, values, earlier = read.new_zeros(B, H, T, T), torch.zeros_like(read), []
    end = 0
    for block in blocks:
        queries, keys = block.weights.shape[2:]
        end += queries
        old = max(0, keys - end)  # the keys from before this call of the layer
        own = slice(end - keys + old, end)
        weights[:, :, end - queries : end, own] = block.weights[..., old:]
        values[:, :, own] = block.values[:, :, old:]
        earlier.append(block.from_memory + block.weights[..., :old] @ block.values[:, :, :old])
    return Attention(weights, values, torch.cat(earlier, 2)), read
