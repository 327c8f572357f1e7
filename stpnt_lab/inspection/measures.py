"""The numbers behind `stpnt inspect`. An array is [tokens, heads], and named like `0.decay`."""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stpnt import CachedModel, LanguageModel, State, Trace
from stpnt.layers import PlasticAttention
from stpnt.ops import plastic_attention
from stpnt.protocols import Scores

type Arrays = dict[str, NDArray[Any]]

TITLES = {
    "decay": "λ, how much stays",
    "relative_gain": "γ over its head's mean",
    "relative_write": "write strength over its head's mean",
    "window": "context window (tokens)",
    "ponder_steps": "ponder steps",
    "share": "probability of copying the next token",
    "distance": "tokens back to the likeliest copy",
}
FROZEN: dict[str, tuple[str, ...]] = {
    "as trained": (),
    "λ frozen": ("decay",),
    "γ frozen": ("gain",),
    "both frozen": ("decay", "gain"),
}
FROZEN_CACHE = {
    "as trained": (),
    "the cache's λ frozen": ("cache.decay",),
    "the cache's γ frozen": ("cache.gain",),
}
RAW = ("gain", "write")  # shown in their relative form

# Between blank lines: the key of a sports table has lines such as " = Goals ; A = " too.
ARTICLE_TITLE = re.compile(r"\n ?\n ?= [^=\n][^\n]* = ?(?=\n ?\n)")
AROUND = np.arange(-20, 41)


def mean_age(decay: Tensor, write: Tensor) -> Tensor:
    """The effective context window: how many tokens ago, on average, what the state holds came in.

    For each channel of [T,H,channels], mass_t = λ_t mass_{t-1} + w_t and
    aged_t = λ_t (aged_{t-1} + mass_{t-1}). A head's window is its total aged over its total mass.
    """
    decay, write = decay.double(), write.double()

    def accumulate(added: Tensor) -> Tensor:
        v, log_decay = (x.reshape(1, len(x), -1, 1) for x in (added, decay.log()))
        ones = torch.ones_like(v)
        return plastic_attention(ones, ones, v, log_decay)[0].view(added.shape)

    mass = accumulate(write)
    earlier = torch.cat([torch.zeros_like(mass[:1]), mass[:-1]])
    return (accumulate(decay * earlier).sum(2) / mass.sum(2)).nan_to_num(0).float()


def measures(trace: Trace, resets: Sequence[int] = ()) -> Arrays:
    """The trace by head, and what follows from it for each layer.

    γ and the write strength have no scale of their own, so each also comes over its head's mean.
    `resets` are the tokens that are read from an empty state.
    """
    channels = {
        name: value.float().reshape(len(value), value.shape[1] if value.ndim > 1 else 1, -1)
        for name, value in trace.items()
    }
    found = {}
    for name, value in channels.items():
        layer, _, measure = name.rpartition(".")
        found[name] = by_head = value.sum(2) if measure == "write" else value.mean(2)
        if measure in ("gain", "write"):
            found[f"{layer}.relative_{measure}"] = (by_head / by_head.mean(0)).nan_to_num(1)
        decay = channels.get(f"{layer}.decay")
        if measure == "write" and decay is not None and decay.shape == value.shape:
            decay = decay.clone()
            decay[[0, *resets]] = 0
            found[f"{layer}.window"] = mean_age(decay, value)
    return {name: value.numpy() for name, value in found.items()}


def half_life(decay: Any) -> Any:
    """The tokens after which half is left, if λ stays as it is. From λ = 1 on it is infinite."""
    with np.errstate(divide="ignore"):
        return np.log(2) / np.abs(np.log(np.minimum(np.abs(decay), 1, dtype=np.float64)))


def head_table(arrays: Arrays) -> pd.DataFrame:
    """A row for each head that has a λ, with the longest half-life first."""
    parts = []
    for layer, decay in by_layer(arrays, "decay").items():
        # The λs multiply, so it is their geometric mean that says how fast the state fades.
        log_decay = np.log(np.abs(decay).clip(np.finfo(np.float32).tiny), dtype=np.float64)
        part = {"layer": layer, "head": np.arange(decay.shape[1])}
        part["half_life"] = half_life(np.exp(log_decay.mean(0)))
        for name in ("window", "decay", "gain"):
            if (values := arrays.get(f"{layer}.{name}")) is not None:
                part[name] = values.mean(0, dtype=np.float64)
        parts.append(pd.DataFrame(part))
    if not parts:
        return pd.DataFrame()
    return pd.concat(parts).sort_values(
        "half_life", ascending=False, kind="stable", ignore_index=True
    )


def by_layer(arrays: Arrays, measure: str) -> Arrays:
    parts = ((*name.rpartition(".")[::2], value) for name, value in arrays.items())
    return {layer: value for layer, own, value in parts if own == measure}


def measures_in(arrays: Arrays) -> list[str]:
    names = dict.fromkeys(name.rpartition(".")[2] for name in arrays)
    hidden = [*RAW, "penalty"] if "ponder_steps" in names else RAW  # it would say the same again
    return [name for name in TITLES | names if name in names and name not in hidden]


def layer_name(layer: str) -> str:
    return f"layer {layer}" if layer[:1].isdigit() else layer or "all"


def visible(token: str) -> str:
    """A token as a label, where white space and control characters would not show."""
    shown = token.strip(" ") or "␣" * len(token)
    return "".join(c if c.isprintable() else "↵" if c == "\n" else repr(c)[1:-1] for c in shown)


class _FrozenGate(nn.Module):
    def __init__(self, gate: Any, decay: Tensor | None, gain: Tensor | None) -> None:
        super().__init__()
        self.gate, self.decay, self.gain = gate, decay, gain

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        log_decay, gain, state = self.gate(x, state)
        if self.decay is not None:
            log_decay = self.decay.to(x.device).log().expand(*x.shape[:2], *self.decay.shape)
        if self.gain is not None:
            gain = self.gain.to(x.device).expand(*x.shape[:2], -1)
        return log_decay, gain, state


def worth(model: Any, trace: Trace, score: Callable[[Any], Scores]) -> pd.DataFrame:
    """The model's scores with its gates frozen at their means in `trace`."""
    cases = dict(FROZEN) if plastic_layers(model) else {}
    if "cache.decay" in trace:
        cases |= FROZEN_CACHE
    rows = []
    for name, frozen in cases.items():
        result = score(with_frozen_gates(model, trace, frozen))
        keys = ("loss", "accuracy" if "accuracy" in result else "perplexity")
        rows.append({"gates": name} | {key: result[key] for key in keys})
    return pd.DataFrame(rows)


def with_frozen_gates(model: LanguageModel, trace: Trace, names: Sequence[str]) -> LanguageModel:
    """A copy in which each head's `decay`, `gain` or both stay at their mean in `trace`.

    The names of a cache's are `cache.decay` and `cache.gain`.
    """
    model = copy.deepcopy(model)
    for depth, layer in plastic_layers(model).items():
        means = (trace[f"{depth}.{n}"].mean(0) if n in names else None for n in ("decay", "gain"))
        layer.gate = _FrozenGate(layer.gate, *means)
    if isinstance(model, CachedModel):
        means = (trace[n].mean(0) if n in names else None for n in ("cache.decay", "cache.gain"))
        model.cache.gate = _FrozenGate(model.cache.gate, *means)
    return model


def plastic_layers(model: Any) -> dict[int, PlasticAttention]:
    layers = (getattr(block, "layer", block) for block in model.stack.blocks)
    return {depth: x for depth, x in enumerate(layers) if isinstance(x, PlasticAttention)}


def least_count(tokens: Sequence[str]) -> int:
    """How often a token must come for its mean to be worth ranking."""
    return min(20, 1 + len(tokens) // 2000)


def token_means(tokens: Sequence[str], arrays: Arrays, min_count: int) -> pd.DataFrame:
    """Each token's mean of each measure, by layer and head, and over a layer's heads."""
    codes, names = pd.factorize(pd.Series(tokens, dtype=object))
    counts, parts = np.bincount(codes), []
    common = counts >= min_count
    for measure in ("decay", "relative_gain", "relative_write", "ponder_steps"):
        for layer, values in by_layer(arrays, measure).items():
            for head, column in heads_of(values).items():
                means = np.bincount(codes, column)[common] / counts[common]
                part = {"measure": measure, "layer": layer, "head": head, "token": names[common]}
                parts.append(pd.DataFrame(part | {"mean": means, "count": counts[common]}))
    columns = ["measure", "layer", "head", "token", "mean", "count"]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)


def heads_of(values: NDArray[Any]) -> Arrays:
    each = {str(head): column for head, column in enumerate(values.T)}
    return {"mean": values.mean(1), **each} if len(each) > 1 else each


def article_starts(tokens: Sequence[str]) -> NDArray[np.int64]:
    """The first "=" of each WikiText title, ` = Title = `, with room for AROUND on both sides."""
    ends = np.cumsum([len(token) for token in tokens])
    marks = [
        title.start() + title[0].index("=") for title in ARTICLE_TITLE.finditer("".join(tokens))
    ]
    starts = np.searchsorted(ends, marks, side="right")
    return starts[(starts + AROUND[0] >= 0) & (starts + AROUND[-1] < len(tokens))]
