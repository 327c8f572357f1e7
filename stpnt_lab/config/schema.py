"""Every key of a config, with its default and its limits. docs/configuration.md explains them."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Width = Annotated[int, Field(ge=1, le=2**14, strict=True)]
Length = Annotated[int, Field(ge=1, le=2**20, strict=True)]
Taps = Annotated[int, Field(ge=0, le=64, strict=True)]
Count = Annotated[int, Field(ge=1, strict=True)]
Rate = Annotated[float, Field(ge=0, lt=1, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NotNegative = Annotated[float, Field(ge=0, strict=True)]

BUDGETS = ("max_steps", "max_epochs", "max_seconds")
SOURCES = ("corpus", "path", "dataset")
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "modern": {
        "model": {"norm": "rms", "conv": 4, "rotary": True},
        "train": {"carry_state": True},
    },
    "thesis": {
        "model": {"norm": "normaliser", "conv": 0, "rotary": False},
        "train": {"carry_state": False},
    },
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def _absolute(path: str | None) -> str | None:
    """So that a run can be evaluated from any folder."""
    return None if path is None else str(Path(path).expanduser().resolve())


class DropoutConfig(Section):
    input: Rate = 0.0
    word: Rate = 0.0
    residual: Rate = 0.0
    output: Rate = 0.0


class ModelConfig(Section):
    width: Width = 128
    heads: Width = 4
    layers: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=256)] = Field(
        default_factory=lambda: [{"kind": "stpnt-lstm"} for _ in range(4)]
    )
    preset: Literal["modern", "thesis"] = "modern"
    mlp_ratio: Annotated[NotNegative, Field(le=64)] = 4.0
    tie_embeddings: bool = True
    dropout: DropoutConfig = Field(default_factory=DropoutConfig)
    # For every layer or gate that takes them. None is filled in from the preset.
    decay: Literal["head", "channel"] = "head"
    plasticity: Literal["bounded", "free"] = "bounded"
    norm: Literal["normaliser", "rms"] | None = None
    conv: Taps | None = None
    rotary: bool | None = None
    backend: Literal["auto", "reference", "chunked", "cpu"] = "auto"

    @field_validator("layers", mode="before")
    @classmethod
    def _names_are_kinds(cls, layers: Any) -> Any:
        if not isinstance(layers, list | tuple):
            raise ValueError("should be a list, such as [stpnt-lstm, linear]")
        return [{"kind": entry} if isinstance(entry, str) else entry for entry in layers]


class TextConfig(Section):
    kind: Literal["text"] = "text"
    corpus: Literal["wikitext-2", "war-and-peace", "python-docs"] | None = None
    path: str | None = None
    dataset: str | None = None
    dataset_config: str | None = None
    column: str = "text"
    encoding: str | None = None
    valid_share: Annotated[Rate, Field(gt=0)] = 0.1
    test_share: Annotated[Rate, Field(gt=0)] = 0.1
    tokenizer: Literal["char", "word", "bpe"] = "char"
    vocab_size: Annotated[int, Field(ge=3, le=2**24, strict=True)] | None = None
    length: Length = 128

    _path = field_validator("path")(_absolute)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(error) from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(getattr(self, source) is not None for source in SOURCES) != 1:
            raise ValueError("set exactly one of task.corpus, task.path and task.dataset")
        if self.valid_share + self.test_share >= 1:
            raise ValueError("task.valid_share and task.test_share leave no text to train on")
        if self.vocab_size and self.tokenizer == "char":
            raise ValueError("task.vocab_size is for the word and bpe tokenizers, not for char")
        if self.vocab_size and self.tokenizer == "bpe" and self.vocab_size < 256:
            raise ValueError("task.vocab_size must be at least 256 for bpe: one token a byte")
        return self


class TrainConfig(Section):
    max_steps: Count | None = None
    max_epochs: Positive | None = None
    max_seconds: Positive | None = None
    batch_size: Length = 16
    accumulation: Count = 1
    carry_state: bool | None = None
    optimizer: Literal["adamw", "muon"] = "muon"
    lr: Positive = 0.005
    betas: tuple[Rate, Rate] = (0.9, 0.99)
    weight_decay: NotNegative = 0.1
    clip: Positive | None = 1.0
    warmup: Share = 0.02
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    precision: Literal["auto", "float32", "bf16"] = "auto"
    compile: bool = False
    validations: Annotated[Count, Field(le=10_000)] = 5
    checkpoint_seconds: NotNegative = 60.0
    init_from: str | None = None

    _init_from = field_validator("init_from")(_absolute)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if all(getattr(self, budget) is None for budget in BUDGETS):
            raise ValueError("set a budget: train.max_steps, train.max_epochs or train.max_seconds")
        if self.batch_size % self.accumulation:
            raise ValueError("train.batch_size must be a multiple of train.accumulation")
        return self


class EvalConfig(Section):
    """None means as in training."""

    length: Length | None = None
    batch_size: Length | None = None
    carry_state: bool | None = None


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)] = 0
    device: str = "auto"
    model: ModelConfig = Field(default_factory=ModelConfig)
    task: TextConfig
    train: TrainConfig
    eval: EvalConfig = Field(default_factory=EvalConfig)

    @model_validator(mode="after")
    def _apply_preset(self) -> Self:
        for name, options in PRESETS[self.model.preset].items():
            section = getattr(self, name)
            for key, value in options.items():
                if getattr(section, key) is None:
                    setattr(section, key, value)
        if self.model.preset == "thesis":
            why = "the thesis preset has absolute positions, so"
            if self.train.carry_state or self.eval.carry_state:
                raise ValueError(f"{why} carry_state must be false")
            if (self.eval.length or 0) > self.task.length:
                raise ValueError(f"{why} eval.length cannot exceed task.length, {self.task.length}")
        return self
