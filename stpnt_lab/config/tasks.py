"""The `task` section of a config, for each kind of task."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from stpnt_lab.config.fields import Count, Length, Location, Positive, Rate, Section, Share, Width

SOURCES = ("corpus", "path", "dataset")
EXAMPLE_COUNTS = {split: f"{split}_examples" for split in ("train", "valid", "test")}
MAX_STORED_TOKENS = 2**26


class TextConfig(Section):
    kind: Literal["text"] = "text"
    corpus: Literal["wikitext-2", "war-and-peace", "python-docs"] | None = None
    path: Location | None = None
    dataset: str | None = None
    dataset_config: str | None = None
    column: str = "text"
    encoding: str | None = None
    valid_share: Annotated[Rate, Field(gt=0)] = 0.1
    test_share: Annotated[Rate, Field(gt=0)] = 0.1
    tokenizer: Literal["char", "word", "bpe"] = "char"
    vocab_size: Annotated[int, Field(ge=3, le=2**24, strict=True)] | None = None
    length: Length = 128

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # refuses codecs that are not for text, such as base64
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


class RecallConfig(Section):
    keys: Width = 8
    values: Width = 10
    train_examples: Count | None = None
    valid_examples: Count = 2000
    test_examples: Count = 10_000

    @model_validator(mode="after")
    def _fits_in_memory(self: Any) -> Any:
        for key in EXAMPLE_COUNTS.values():
            if (getattr(self, key) or 0) * self.length > MAX_STORED_TOKENS:
                raise ValueError(f"task.{key} would hold over {MAX_STORED_TOKENS:,} tokens")
        return self


class ARTConfig(RecallConfig):
    kind: Literal["art"] = "art"
    pairs: Length = 16
    replacement: bool = True

    @property
    def length(self) -> int:
        return 2 * self.pairs + 3

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.replacement and self.pairs > self.keys:
            raise ValueError("without replacement, task.pairs cannot exceed task.keys")
        return self


class AdaptARTConfig(RecallConfig):
    kind: Literal["adapt-art"] = "adapt-art"
    length: Length = 192
    query: Share = 0.25
    aside: Share = 0.12
    topic: Share = 0.02
    aside_length: tuple[Length, Length] = (1, 66)
    valid_examples: Count = 500
    test_examples: Count = 2000

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.query + self.aside + self.topic >= 1:
            raise ValueError("task.query, task.aside and task.topic leave no chance of a binding")
        if self.aside_length[0] > self.aside_length[1]:
            raise ValueError("task.aside_length is [shortest, longest]")
        return self


class MQARConfig(RecallConfig):
    kind: Literal["mqar"] = "mqar"
    length: Length = 64
    pairs: Length = 8
    keys: Width = 128
    values: Width = 128
    power: Positive = 0.01
    random_filler: bool = False
    valid_examples: Count = 1000
    test_examples: Count = 3000

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.pairs > min(self.keys, self.values, self.length // 4):
            raise ValueError("task.pairs cannot exceed task.keys, task.values or task.length / 4")
        return self


TASKS: dict[str, type[Section]] = {
    "text": TextConfig,
    "art": ARTConfig,
    "adapt-art": AdaptARTConfig,
    "mqar": MQARConfig,
}


def kind_of(task: Any) -> str:
    return str(
        task.get("kind", "text") if isinstance(task, dict) else getattr(task, "kind", "text")
    )


TaskConfig = Annotated[
    Annotated[TextConfig, Tag("text")]
    | Annotated[ARTConfig, Tag("art")]
    | Annotated[AdaptARTConfig, Tag("adapt-art")]
    | Annotated[MQARConfig, Tag("mqar")],
    Discriminator(kind_of),
]
