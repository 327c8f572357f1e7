"""One call that builds a layer, a stack or a language model from names."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

from torch import nn

from stpnt.blueprint import SHARED, Blueprint, ModuleClass, Options, build_gate, suggest
from stpnt.cache import PlasticCache
from stpnt.cached_model import CachedModel
from stpnt.language_model import LanguageModel
from stpnt.stack import Stack

type Entry = str | ModuleClass | Options
"""A layer's name, its class, or a dict that holds either as `kind`, beside the layer's options."""


def build_layer(
    kind: str | ModuleClass, width: int, *, heads: int | None = None, **options: object
) -> nn.Module:
    """Build one layer, such as `build_layer("stpnt-lstm", width=128, heads=4, cell_size=32)`.

    `kind` is a layer's name or a class of your own. The options are the arguments of the layer's
    constructor, and of its gate's or its cell's. `gate` and `cell` take a class of your own.
    `heads` is 4 by default, and a layer that has no heads ignores it. An unknown name, option or
    choice raises `ValueError`.
    """
    shared = {} if heads is None else {"heads": heads}
    return Blueprint({"kind": kind, **options}).build(width, shared)


def build_stack(
    width: int,
    layers: Sequence[Entry],
    depth: int | None = None,
    *,
    mlp_ratio: float = 4,
    residual_dropout: float = 0,
    mlp_dropout: float = 0,
    locked_dropout: bool = False,
    **shared: object,
) -> Stack:
    """Build a `Stack` of residual blocks, each of which holds one layer and one MLP.

    Each entry of `layers` is a name, a class, or a dict such as `{"kind": "gla", "rank": 8}`.
    With `depth`, the pattern in `layers` is repeated until there are that many blocks.

    The shared options go to every layer that takes them, unless its name or its entry sets them.
    They are `heads`, `decay`, `plasticity`, `norm`, `conv`, `rotary`, `features`, `output_gate`,
    `window` and `backend`.
    """
    for name in shared:
        if name not in SHARED:
            raise ValueError(
                f"a model has no option {name}; {suggest(name, SHARED)} "
                "(an option of one layer goes in its entry of `layers`)"
            )
    if isinstance(layers, str):
        raise ValueError(f"layers must be a list, such as [{layers!r}]")
    descriptions = [{"kind": x} if isinstance(x, str | type) else x for x in layers]
    pattern = [Blueprint(description) for description in descriptions]
    return Stack(
        [blueprint.build(width, shared) for blueprint in repeat_pattern(pattern, depth)],
        width,
        mlp_ratio,
        dropout=residual_dropout,
        mlp_dropout=mlp_dropout,
        locked_dropout=locked_dropout,
    )


def build_cache(
    width: int,
    size: int,
    heads: int = 2,
    gate: str | ModuleClass = "stpnt-context",
    backend: str = "auto",
) -> PlasticCache:
    """Build a `PlasticCache` of `size` tokens, to give to `build_language_model` as its `cache`.

    `gate` is the name of a layer whose gate gives one λ for each head, or a class of your own.
    """
    return PlasticCache(width, size, heads, build_gate(gate, width, heads, backend))


def build_language_model(
    vocab_size: int,
    width: int,
    layers: Sequence[Entry],
    depth: int | None = None,
    *,
    mlp_ratio: float = 4,
    tie_embeddings: bool = True,
    max_length: int | None = None,
    sampled_words: int | None = None,
    cache: int | PlasticCache | None = None,
    input_dropout: float = 0,
    word_dropout: float = 0,
    residual_dropout: float = 0,
    mlp_dropout: float = 0,
    output_dropout: float = 0,
    locked_dropout: bool = False,
    **shared: object,
) -> LanguageModel:
    """Build a `LanguageModel`: an embedding, a stack of the named layers, and a head.

    For example, `build_language_model(256, width=128, layers=["gla", "softmax"], depth=6, heads=4)`
    alternates two kinds of layer over six blocks. `build_stack` explains `layers`, `depth` and the
    shared options, and `LanguageModel` explains the rest. `cache` is the size of a plastic cache,
    or one from `build_cache`, and makes the model a `CachedModel`.
    """
    stack = build_stack(
        width,
        layers,
        depth,
        mlp_ratio=mlp_ratio,
        residual_dropout=residual_dropout,
        mlp_dropout=mlp_dropout,
        locked_dropout=locked_dropout,
        **shared,
    )
    if isinstance(cache, int):
        cache = build_cache(width, cache)
    kind = LanguageModel if cache is None else partial(CachedModel, cache=cache)
    return kind(
        stack,
        vocab_size,
        width,
        tie_embeddings=tie_embeddings,
        max_length=max_length,
        input_dropout=input_dropout,
        word_dropout=word_dropout,
        output_dropout=output_dropout,
        locked_dropout=locked_dropout,
        sampled_words=sampled_words,
    )


def repeat_pattern[Item](pattern: Sequence[Item], depth: int | None) -> list[Item]:
    """The first `depth` items of `pattern` repeated without end, or all of it once for None."""
    if depth is None:
        return list(pattern)
    if depth < 1 or not pattern:
        raise ValueError(f"cannot repeat a pattern of {len(pattern)} layers to a depth of {depth}")
    return list(islice(cycle(pattern), depth))
