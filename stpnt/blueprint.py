"""From the description of a layer to its classes, their arguments and the layer itself.

A layer's options are the arguments of its constructor, and of its gate's or its cell's.
"""

import difflib
import inspect
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAliasType, get_args, get_origin

import torch
from torch import nn

from stpnt.catalogue import LAYERS, Recipe
from stpnt.layers.plastic import PlasticAttention, head_size
from stpnt.signatures import signature

type ModuleClass = type[nn.Module]
type Options = Mapping[str, object]

PARTS = ("gate", "cell")
"""The options that name a class, which is built first and handed to the layer."""

SHARED: Options = {
    "heads": 4,
    "decay": "head",
    "plasticity": "bounded",
    "norm": "rms",
    "conv": 4,
    "rotary": True,
    "backend": "auto",
    "features": "elu",
    "output_gate": False,
    "window": 256,
}
"""The options that a model sets for all its layers at once, with their defaults."""


class Blueprint:
    """A layer that is described but not yet built, such as `{"kind": "gla", "rank": 8}`.

    The `kind`, and a `gate` or `cell`, are each a name from the catalogue or a class.
    """

    def __init__(self, description: Options) -> None:
        if "kind" not in description:
            raise ValueError("a layer's kind is missing")
        self.given = {name: value for name, value in description.items() if name != "kind"}
        kind = description["kind"]
        if isinstance(kind, str):
            self.name, recipe = kind, _look_up(kind, "layer")
        else:
            recipe = Recipe(_as_class(kind, "layer"), {})
            self.name = recipe.layer.__name__
        self.layer, self.options = recipe.layer, recipe.options | self.given
        self.parts = {key: part for key in PARTS if (part := self._part(key))}
        self._require_distinct_options()

    @property
    def classes(self) -> list[ModuleClass]:
        return [self.layer, *self.parts.values()]

    def build(self, width: int, shared: Options) -> nn.Module:
        """The description overrides what its name implies, and both override `shared`."""
        known = [name for kind in self.classes for name in parameters_of(kind) if name != "width"]
        for name in self.given:
            if name not in known:
                raise ValueError(f"{self.name} has no option {name}; {suggest(name, known)}")

        shared = {**SHARED, **shared}
        parts = {key: self._construct(part, width, shared) for key, part in self.parts.items()}
        layer = self._construct(self.layer, width, shared, **parts)
        if isinstance(layer, PlasticAttention) and layer.rotate:
            backend, layer.backend = layer.backend, "auto"  # the layer is not on its GPU yet
            with torch.no_grad():  # only a call shows whether the gate's λ allows rotation
                layer(torch.zeros(1, 1, width))
            layer.backend = backend
        return layer

    def _construct(
        self, kind: ModuleClass, width: int, shared: Options, **parts: nn.Module
    ) -> nn.Module:
        chosen = {**self.options, **parts, "width": width}
        arguments = {}
        for name, parameter in parameters_of(kind).items():
            if name in chosen:
                arguments[name] = chosen[name]
            elif not is_supplied(kind, name):
                continue
            elif name == "head_size":
                heads = chosen.get("heads", shared["heads"])
                assert isinstance(heads, int)
                arguments[name] = head_size(width, heads)
            else:
                arguments[name] = shared[name]
            _require_choice(parameter, arguments[name])
        return kind(**arguments)

    def _part(self, key: str) -> ModuleClass | None:
        parameter = parameters_of(self.layer).get(key)
        if key not in self.options:
            if parameter and parameter.default is parameter.empty:
                raise ValueError(
                    f"the {key} is missing: {self.name} is the layer for a {key} of your own"
                )
            return None
        if parameter is None:
            raise ValueError(f"{self.name} takes no {key}")
        part = self.options[key]
        if isinstance(part, str):
            part = _look_up(part, key).options[key]
        return _as_class(part, key)

    def _require_distinct_options(self) -> None:
        """One value would go to both the layer and its part, which may mean different things."""
        taken = set(parameters_of(self.layer)) - {"width", "backend"}
        for part in self.parts.values():
            for name in parameters_of(part):
                if name in taken and not (is_built_in(part) or is_supplied(part, name)):
                    raise ValueError(
                        f"{name} is an option of the layer too; rename it in {part.__name__}"
                    )


def build_gate(gate: str | ModuleClass, width: int, heads: int, backend: object) -> nn.Module:
    """A gate alone, by the name of a layer that has it or by its class."""
    blueprint = Blueprint({"kind": "stpnt", "gate": gate, "heads": heads})
    return blueprint._construct(blueprint.parts["gate"], width, {**SHARED, "backend": backend})


def parameters_of(kind: ModuleClass) -> dict[str, inspect.Parameter]:
    """The arguments of the constructor that can be passed by name."""
    named = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    parameters = signature(kind).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind in named}


def is_built_in(kind: ModuleClass) -> bool:
    return str(kind.__init__.__module__).startswith(("stpnt.", "ponder."))


def is_supplied(kind: ModuleClass, name: str) -> bool:
    """Whether this argument gets the model's value where the description gives none.

    A researcher's own `decay: float = 0.9` is not our `decay`, so such a default stays.
    """
    if name not in (*SHARED, "head_size"):
        return False
    has_default = parameters_of(kind)[name].default is not inspect.Parameter.empty
    return name == "heads" or is_built_in(kind) or not has_default


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(dict.fromkeys(known))
    if close := difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.75):
        return f"did you mean {close[0]}?"
    return f"the choices are {', '.join(choices) or 'none'}"


def _look_up(name: str, noun: str) -> Recipe:
    """A gate or a cell goes by the name of a layer that has it."""
    known = [key for key, recipe in LAYERS.items() if noun == "layer" or noun in recipe.options]
    if name in known:
        return LAYERS[name]
    if name.startswith(("ponder", "dnc")) and "ponder" not in LAYERS:
        raise ValueError(f"no {noun} is named {name}; `import ponder` adds the layers that ponder")
    raise ValueError(f"no {noun} is named {name}; {suggest(name, known)}")


def _as_class(value: object, noun: str) -> ModuleClass:
    """An instance is refused, since every repeat of the layer would share its weights."""
    if isinstance(value, type) and issubclass(value, nn.Module):
        return value
    raise ValueError(
        f"a {noun} must be a name or a subclass of torch.nn.Module, "
        f"not an instance of {type(value).__name__}"
    )


def _require_choice(parameter: inspect.Parameter, value: object) -> None:
    """A constructor that asks `decay == "channel"` would take a misspelling for "head"."""
    annotation = parameter.annotation
    if isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    choices = get_args(annotation)
    if get_origin(annotation) is Literal and value not in choices:
        raise ValueError(
            f"{parameter.name} cannot be {value!r}; {suggest(str(value), map(str, choices))}"
        )
