"""Every key of a config, with its default and its limits. docs/configuration.md explains them."""

import copy
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from stpnt_lab.config.fields import (
    Count,
    Length,
    Location,
    NotNegative,
    Positive,
    Rate,
    Section,
    Seed,
    Share,
    Taps,
    Width,
    name_or_class,
)
from stpnt_lab.user_code.classes import is_import_path

BUDGETS = ("max_steps", "max_epochs", "max_tokens", "max_seconds")
PRESETS: dict[str, dict[str, Any]] = {
    "modern": {"norm": "rms", "conv": 4, "rotary": True},
    "thesis": {"norm": "normaliser", "conv": 0, "rotary": False},
}
DEFAULT_LAYERS, MOST_LAYERS = ["stpnt-lstm"] * 4, 256
TEXT_KEYS = ("model.cache", "train.only_cache", "eval.cache", "eval.dynamic")
LAYER_CLASS_KEYS = ("kind", "gate", "cell")

type Raw = dict[str, Any]
"""A config or a section as it was written, before it is checked."""


def _fits_float32(lr: float) -> float:
    if lr > 1e30:
        raise ValueError(f"{lr:g} would overflow float32; a usual learning rate is 0.001 to 0.02")
    return lr


LearningRate = Annotated[Positive, AfterValidator(_fits_float32)]


def as_entries(layers: Sequence[Any]) -> list[Any]:
    return [{"kind": entry} if isinstance(entry, str) else entry for entry in layers]


def filled(given: Raw, section: str, defaults: Raw) -> Raw:
    """`given`, with `defaults` for the keys that a section lacks. A malformed one stays so."""
    own = given.get(section) or {}
    return given | {section: defaults | own if isinstance(own, dict) else own}


class DropoutConfig(Section):
    input: Rate = 0.0
    word: Rate = 0.0
    residual: Rate = 0.0
    mlp: Rate = 0.0
    output: Rate = 0.0
    locked: bool = False


class ModelConfig(Section):
    width: Width = 128
    heads: Width = 4
    layers: Annotated[list[dict[str, Any]], Field(max_length=MOST_LAYERS)] = Field(
        default_factory=lambda: as_entries(DEFAULT_LAYERS)
    )
    depth: Annotated[Count, Field(le=MOST_LAYERS)] | None = None
    preset: Literal["modern", "thesis"] = "modern"
    bare: bool = False
    mlp_ratio: Annotated[NotNegative, Field(le=64)] = 4.0
    tie_embeddings: bool = True
    dropout: DropoutConfig = Field(default_factory=DropoutConfig)
    cache: Length | None = None
    cache_heads: Annotated[Count, Field(le=16)] = 2
    cache_gate: Literal["linear", "stpnt-constant", "stpnt-context", "stpnt-lstm"] = "stpnt-context"
    # For every layer or gate that takes them. None is filled in from the preset.
    decay: Literal["head", "channel"] = "head"
    plasticity: Literal["bounded", "free"] = "bounded"
    norm: Literal["normaliser", "rms"] | None = None
    conv: Taps | None = None
    rotary: bool | None = None
    backend: Literal["auto", "reference", "chunked", "cpu", "fla"] = "auto"
    features: Literal["elu", "identity", "unit"] = "elu"
    output_gate: bool = False

    @model_validator(mode="before")
    @classmethod
    def _written_out(cls, given: Any) -> Any:
        """The preset's options, and a mapping for each layer up to the depth."""
        if not isinstance(given, dict):
            return given
        preset = PRESETS.get(str(given.get("preset", "modern")), {})
        given = given | {key: x for key, x in preset.items() if given.get(key) is None}
        layers, depth = given.get("layers", DEFAULT_LAYERS), given.get("depth")
        if not isinstance(layers, list | tuple):
            raise ValueError("model.layers should be a list, such as [stpnt-lstm, linear]")
        if isinstance(depth, int) and 0 < depth <= MOST_LAYERS:
            layers = [copy.deepcopy(entry) for entry in islice(cycle(layers), depth)]
        return given | {"layers": as_entries(layers)}

    @property
    def cannot_forget(self) -> bool:
        return any(entry.get("gate", entry.get("kind")) == "linear" for entry in self.layers)

    @property
    def has_dropout(self) -> bool:
        return any(dict(self.dropout).values())


class TrainConfig(Section):
    max_steps: Count | None = None
    max_epochs: Positive | None = None
    max_tokens: Positive | None = None
    max_seconds: Positive | None = None
    batch_size: Length = 16
    accumulation: Count = 1
    checkpoint_activations: bool = False
    carry_state: bool | None = None
    optimizer: Annotated[str, name_or_class("adamw", "muon")] = "muon"
    lr: LearningRate = 0.005
    muon_lr_factor: Annotated[Positive, Field(le=1000)] = 1.0
    muon_momentum: Rate = 0.95
    betas: tuple[Rate, Rate] = (0.9, 0.99)
    weight_decay: Annotated[NotNegative, Field(le=1_000_000)] = 0.1
    clip: Positive | None = 1.0
    warmup: Share = 0.02
    penalty_warmup: Share = 0.0
    schedule: Literal["linear", "cosine", "constant", "wsd"] = "linear"
    cooldown: Annotated[Share, Field(gt=0)] = 0.2
    precision: Literal["auto", "float32", "bf16"] = "auto"
    compile: bool | Literal["auto", "graphs"] = False
    sampled_words: Count | None = None
    average: Annotated[Share, Field(gt=0)] | None = None
    validations: Annotated[Count, Field(le=10_000)] = 5
    snapshots: Annotated[int, Field(ge=0, le=1_000)] = 0
    checkpoint_seconds: NotNegative = 60.0
    init_from: Location | None = None
    only_cache: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if all(getattr(self, budget) is None for budget in BUDGETS):
            raise ValueError(f"set a budget: one of train.{', train.'.join(BUDGETS)}")
        if self.schedule == "wsd" and self.warmup + self.cooldown > 1:
            raise ValueError("train.warmup and train.cooldown must not add up to more than 1")
        if self.batch_size % self.accumulation:
            raise ValueError("train.batch_size must be a multiple of train.accumulation")
        if self.compile == "graphs" and self.accumulation > 1:
            raise ValueError("a CUDA graph overwrites its gradients, so it cannot accumulate them")
        return self


class EvalConfig(Section):
    """None means as in training."""

    length: Length | None = None
    stride: Length | None = None
    batch_size: Length | None = None
    carry_state: bool | None = None
    cache: Length | None = None
    dynamic: bool = False
    dynamic_segment: Length = 32
    dynamic_tokens: Count = 20_000
    # None is tuned on the first `dynamic_tokens` of the validation text.
    dynamic_lr: LearningRate | None = None
    dynamic_decay: Share | None = None
    dynamic_damping: Positive | None = None


class TaskSettings(Section):
    """The `task` section. Each family adds its keys, and says what they mean for the others."""

    if TYPE_CHECKING:  # each subclass has its own, and a toy task's fingerprint follows their order
        kind: str

    READS_TOKENS: ClassVar[bool] = False
    FORMAT_1: ClassVar[Raw] = {}
    """What a run folder of format 1 was made with, where that is not today's default."""
    REPLACES: ClassVar[Mapping[str, Sequence[str]]] = {}
    """An override of one of these keys first clears those that it lists."""
    SHORTHANDS: ClassVar[Mapping[tuple[str, str], Raw]] = {}
    """(key, word): the keys that the word stands for, so that one of them can be overridden."""
    SAME_IN_TUNING: ClassVar[Sequence[str]] = ()
    """Keys that a cell must share with the cell that it is tuned in."""
    NOT_TUNED: ClassVar[Sequence[str]] = ()
    """Further keys that a sweep may not tune, since they change what a validation score means."""
    WHOLE_CONFIG: ClassVar["type[Config] | None"] = None
    """For a family that adds a section."""
    OWN_EXPERIMENT: ClassVar[type | None] = None
    """The registry sets this for a class of the user's own."""

    @classmethod
    def with_defaults(cls, given: Raw, format_1: bool) -> Raw:
        """The whole config, with this family's defaults for the other sections."""
        train = given.get("train")
        if isinstance(train, dict) and train.get("carry_state") is None:
            return given | {"train": train | {"carry_state": cls.carries_state(given, format_1)}}
        return given

    @classmethod
    def require_packages(cls) -> None:
        """Raise `UserError` if this family's experiment cannot be imported."""

    @classmethod
    def carries_state(cls, given: Raw, format_1: bool) -> bool:
        return False

    def check(self, config: "Config") -> None:
        """Raise `ValueError` if another section does not suit this task."""
        if config.train.carry_state or config.eval.carry_state or config.eval.length:
            raise ValueError("carry_state and eval.length are for text: examples stand alone")
        if config.eval.stride:
            raise ValueError("eval.stride is for text: examples stand alone")
        if config.train.sampled_words:
            raise ValueError("train.sampled_words is for text")
        for key in TEXT_KEYS:
            if config.value_of(key):
                raise ValueError(f"{key} is for text")

    def window(self, config: "Config") -> int:
        """The steps that a model reads from an empty state in training."""
        return int(getattr(self, "length", 1))

    def needs_layers(self, config: "Config") -> bool:
        return True

    def own_classes(self) -> dict[str, str]:
        """The values that may name a class of the user's own, by key."""
        return {"kind": self.kind}

    def imported_modules(self) -> list[str]:
        """Any other code that these settings would run."""
        return []

    def for_tuning(self) -> Raw:
        """The keys that a sweep sets in a tuning run."""
        return {}

    def leaking_keys(self, tuned: Self) -> list[str]:
        """Those by which tuning with the settings `tuned` could see what these are tested on."""
        return [x for x in self.SAME_IN_TUNING if getattr(self, x) != getattr(tuned, x, None)]


class Config(Section):
    PARENT_KEYS: ClassVar[Sequence[str]] = ("train.init_from",)
    """Each may name a run whose weights this one starts from."""

    seed: Seed = 0
    device: str = "auto"
    model: ModelConfig = Field(default_factory=lambda: ModelConfig.model_validate({}))
    task: TaskSettings
    train: TrainConfig
    eval: EvalConfig = Field(default_factory=EvalConfig)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.task.check(self)
        model = self.model
        if not model.layers and self.task.needs_layers(self):
            raise ValueError("model.layers needs at least one layer")
        if not self.task.READS_TOKENS and (model.preset == "thesis" or model.dropout.word):
            raise ValueError(f"{self.task.kind} has no tokens, so no thesis preset or word dropout")
        if model.bare and (model.preset == "thesis" or model.has_dropout):
            raise ValueError(
                "model.bare has no embedding or blocks, so no thesis preset or dropout"
            )
        if model.bare and self.train.sampled_words:
            raise ValueError("model.bare has no head, so no train.sampled_words")
        return self

    @property
    def length(self) -> int:
        return self.task.window(self)

    @property
    def is_one_hot(self) -> bool:
        """Whether the stack reads the tokens themselves, and so is as wide as the vocabulary."""
        return self.model.bare and self.task.READS_TOKENS

    def value_of(self, key: str) -> Any:
        """Of a key such as `train.lr`. None if its section is absent."""
        section, _, name = key.partition(".")
        return getattr(getattr(self, section), name, None)

    def own_classes(self) -> dict[str, str]:
        """Each `file.py:Class` or `module.Class` in this config, by key."""
        named = {"train.optimizer": self.train.optimizer}
        named |= {f"task.{key}": name for key, name in self.task.own_classes().items()}
        for depth, entry in enumerate(self.model.layers):
            named |= {f"model.layers.{depth}.{key}": entry.get(key, "") for key in LAYER_CLASS_KEYS}
        return {key: str(name) for key, name in named.items() if is_import_path(str(name))}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy with these values, by keys such as `train.lr` or `model.layers.0.gate`."""
        settings = self.model_dump()
        for key, value in values.items():
            *path, name = key.split(".")
            section: Any = settings
            for part in path:
                section = section[int(part) if isinstance(section, list) else part]
            section[name] = value
        return self.model_validate(settings)
