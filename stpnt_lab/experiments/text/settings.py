"""The `task` section of a config for text."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from stpnt_lab.config.fields import Encoding, Length, Location, Positive, Rate
from stpnt_lab.config.schema import Config, ModelConfig, Raw, TaskSettings
from stpnt_lab.messages import misspelling_of

SOURCES = ("corpus", "path", "dataset")
FITTED_TOKENIZERS = ("char", "word", "bpe")

type Format = Literal["text", "json", "csv", "parquet", "arrow"]
NamedCorpus = Literal[
    "wikitext-2", "wikitext-2-raw", "wikitext-103", "wikitext-103-raw",
    "war-and-peace", "python-docs",
]  # fmt: skip
TokenCount = Annotated[int, Field(ge=1)]  # not strict, so that 2.5e9 will do


def _tokenizer_name(given: str) -> str:
    """A file's path is made absolute, which also tells it from a name on the hub."""
    if given in FITTED_TOKENIZERS:
        return given
    path = Path(given).expanduser()
    if path.suffix == ".json" or path.is_absolute() or (path / "tokenizer.json").is_file():
        return str(path.resolve())
    if close := misspelling_of(given, FITTED_TOKENIZERS):
        raise ValueError(f"{given!r} is not known; did you mean {close}?")
    return given


class TextSettings(TaskSettings):
    READS_TOKENS: ClassVar[bool] = True
    REPLACES: ClassVar[Mapping[str, Sequence[str]]] = dict.fromkeys(SOURCES, (*SOURCES, "encoding"))
    FORMAT_1: ClassVar[dict[str, Any]] = {
        "skip_other_files": True,
        "format": "text",
        "documents": False,
        "validation_budget": None,
    }

    kind: Literal["text"] = "text"
    corpus: NamedCorpus | None = None
    path: Location | None = None
    format: Format | None = None
    skip_other_files: bool = False
    dataset: str | None = None
    dataset_config: str | None = None
    column: str = "text"
    encoding: Encoding | None = None
    documents: bool | None = None
    reset_at_documents: bool = True
    valid_share: Annotated[Rate, Field(gt=0)] = 0.1
    test_share: Annotated[Rate, Field(gt=0)] = 0.1
    max_tokens: TokenCount | None = None
    valid_tokens: TokenCount | None = None
    test_tokens: TokenCount | None = None
    validation_budget: Positive | None = 0.05
    tokenizer: Annotated[str, AfterValidator(_tokenizer_name)] = "char"
    end_of_text: str | None = None
    vocab_size: Annotated[int, Field(ge=3, le=2**24, strict=True)] | None = None
    length: Length = 128

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(getattr(self, source) is not None for source in SOURCES) != 1:
            raise ValueError("set exactly one of task.corpus, task.path and task.dataset")
        if self.valid_share + self.test_share >= 1:
            raise ValueError("task.valid_share and task.test_share leave no text to train on")
        if self.documents and self.corpus:
            raise ValueError(f"{self.corpus} is one running text, so task.documents cannot be true")
        if self.vocab_size and self.tokenizer not in ("word", "bpe"):
            raise ValueError(
                f"task.vocab_size is for the word and bpe tokenizers, not for {self.tokenizer}"
            )
        if self.end_of_text and self.fits_tokenizer:
            raise ValueError(f"task.end_of_text is for a ready tokenizer, not for {self.tokenizer}")
        if self.vocab_size and self.tokenizer == "bpe" and self.vocab_size < 256:
            raise ValueError("task.vocab_size must be at least 256 for bpe: one token a byte")
        return self

    @property
    def fits_tokenizer(self) -> bool:
        return self.tokenizer in FITTED_TOKENIZERS

    def most_tokens(self, split: str) -> int | None:
        caps = {"train": self.max_tokens, "valid": self.valid_tokens, "test": self.test_tokens}
        return caps[split]

    @classmethod
    def carries_state(cls, given: Raw, format_1: bool) -> bool:
        """In a stack that cannot forget, old text would drown the new."""
        try:
            model = ModelConfig.model_validate(given.get("model") or {})
        except ValidationError:  # it is reported with the rest of the config
            return False
        return model.preset == "modern" and (format_1 or not model.cannot_forget)

    def check(self, config: Config) -> None:
        _check_adaptation(config)
        if stride := config.eval.stride:
            if config.eval.carry_state:
                raise ValueError("eval.stride slides a window, so eval.carry_state cannot be true")
            if stride > (length := config.eval.length or self.length):
                raise ValueError(f"eval.stride cannot exceed eval.length, which is {length}")
        if config.model.preset == "thesis":
            why = "the thesis preset has absolute positions, so"
            if config.train.carry_state or config.eval.carry_state:
                raise ValueError(f"{why} carry_state must be false")
            if (config.eval.length or 0) > self.length:
                raise ValueError(f"{why} eval.length cannot exceed task.length, {self.length}")


def _check_adaptation(config: Config) -> None:
    if config.model.cache and config.model.bare:
        raise ValueError("model.bare has no head, so no model.cache")
    if config.train.only_cache and not (config.model.cache and config.train.init_from):
        raise ValueError(
            "train.only_cache needs model.cache, and a trained run to add it to in train.init_from"
        )
    if config.eval.dynamic and config.value_of("eval.stride"):
        raise ValueError("eval.dynamic learns from each token once, so it takes no eval.stride")
