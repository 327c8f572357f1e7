"""The `task` section of a trading config, and what it means for the other sections."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stpnt_lab.config.fields import (
    Count,
    Encoding,
    Length,
    Location,
    NotNegative,
    Positive,
    Rate,
    Section,
    Seed,
    Width,
    name_or_class,
)
from stpnt_lab.config.schema import BUDGETS, Config, Raw, filled
from stpnt_lab.experiments.agents.settings import AgentTaskSettings, require_extra
from stpnt_lab.user_code.classes import is_import_path
from trading.market.features import DEFAULT_FEATURES, indicator
from trading.market.settings import FRICTIONLESS, FROZEN, Terms
from trading.strategies import FOREST_LEAVES, MOMENTUM_MONTHS

SOURCES = ("path", "synthetic")
LAYOUT = ("close", "names", "header", "dayfirst", "decimal", "encoding")
READING = ("tickers", *LAYOUT, "lot", "futures")
"""How one file is read, which says nothing of another."""
DATING = ("path", "tickers", "start", "valid_from", "test_from", "end", "valid_share", "test_share")

# A price is mostly noise: a short horizon, a small network and a short budget.
AGENT = {"discount": 0.9, "explore": (0.5, 0.05), "worlds": 16}
AGENTS: dict[str, dict[str, Any]] = {
    "q-learning": AGENT | {"levels": 3, "spread": 0.0},
    "dqn": AGENT | {"hidden": [32], "double": True, "update_every": 64, "updates": 1},
}
TRAIN: dict[str, dict[str, Any]] = {
    "agent": {"max_steps": 40_000, "batch_size": 32, "validations": 10, "schedule": "linear"},
    "forecaster": {"max_steps": 300, "batch_size": 32, "validations": 10, "lr": 0.003},
    "forest": dict.fromkeys(["max_steps", "validations"], len(FOREST_LEAVES)),
    "momentum": {"max_steps": 1, "validations": 1},
}


def _is_date(text: str) -> str:
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"should be like 2020-12-31 or 2020-12-31T09:30, not {text!r}") from None
    if moment.tzinfo:
        raise ValueError("should have no time zone, as the dates of `stpnt prices` have none")
    return text


def _is_feature(name: str) -> str:
    indicator(name)
    return name


Date = Annotated[str, BeforeValidator(str), AfterValidator(_is_date)]


class Synthetic(Section):
    bars: Annotated[Count, Field(ge=100, le=60_000)] = 5000
    seed: Seed = 0
    lag: Width = 5
    strength: Rate = 0.0
    tickers: Annotated[Count, Field(le=500)] = 1


class TradingSettings(Terms, AgentTaskSettings):
    FORMAT_1: ClassVar[dict[str, Any]] = {
        "allocation": "equal-shares",
        "delisting_return": FROZEN,
        "futures": False,
    }
    REPLACES: ClassVar[Mapping[str, Sequence[str]]] = dict.fromkeys(SOURCES, (*SOURCES, "encoding"))
    SHORTHANDS: ClassVar[Mapping[tuple[str, str], Raw]] = {("costs", "frictionless"): FRICTIONLESS}
    SAME_IN_TUNING: ClassVar[Sequence[str]] = DATING
    NOT_TUNED: ClassVar[Sequence[str]] = (
        *(key for key in Terms.model_fields if key not in ("reward", "account")),
        *("strategy", "folds", "fold", "gap"),
        *("horizon", "label_window", "band", "band_centre"),  # a loss would choose easy labels
    )

    kind: Literal["trading"] = "trading"
    path: Location | None = None
    synthetic: Synthetic | None = None
    tickers: Annotated[list[str], Field(min_length=1)] | None = None
    close: str | None = None
    names: dict[str, str | None] | None = None
    header: list[str] | None = None
    dayfirst: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Encoding | None = None
    lot: Positive | None = None
    futures: bool | None = None

    features: list[Annotated[str, AfterValidator(_is_feature)]] = Field(list(DEFAULT_FEATURES))
    columns: list[str] = Field(default_factory=list)
    components: Width | None = None

    start: Date | None = None
    valid_from: Date | None = None
    test_from: Date | None = None
    end: Date | None = None
    valid_share: Annotated[Rate, Field(gt=0)] = 0.15
    test_share: Annotated[Rate, Field(gt=0)] = 0.25
    gap: Annotated[int, Field(ge=0, strict=True)] = 0
    folds: Annotated[Count, Field(le=1000)] = 1
    fold: Count | None = None
    rolling: bool = False

    strategy: Annotated[str, name_or_class("agent", "forecaster", "forest", "momentum")] = "agent"
    options: dict[str, Any] = Field(default_factory=dict)
    episode: Length = 128
    heads: bool | None = None
    length: Length = 32
    horizon: Length = 5
    label_window: Annotated[Length, Field(ge=2)] = 60
    band: NotNegative = 0.5
    band_centre: Literal["mean", "zero"] = "mean"
    trees: Annotated[Count, Field(le=2000)] = 100
    months: Annotated[Count, Field(le=120)] = MOMENTUM_MONTHS

    @property
    def inputs(self) -> int:
        """For each ticker and bar."""
        return self.components or len(self.features) + len(self.columns)

    @property
    def walks_forward(self) -> bool:
        return self.folds > 1 and self.fold is None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.path and self.synthetic:
            raise ValueError("set one of task.path and task.synthetic")
        if not 0 < self.inputs <= len(self.features) + len(self.columns):
            raise ValueError("task.features and task.columns are empty, or under task.components")
        if (self.fold or 1) > self.folds:
            raise ValueError("task.fold cannot exceed task.folds")
        return self

    @classmethod
    def require_packages(cls) -> None:
        require_extra()

    @classmethod
    def acts(cls, given: Raw) -> bool:
        return _strategy_in(given) == "agent"

    @classmethod
    def with_defaults(cls, given: Raw, format_1: bool) -> Raw:
        """By strategy, so that one key turns a config from one to another."""
        strategy, own = _strategy_in(given), given.get("train")
        train = dict(TRAIN.get(strategy, TRAIN["forecaster"]))
        if isinstance(own, dict) and any(own.get(key) for key in BUDGETS):
            del train["max_steps"]
        given = filled(given, "train", train)
        if strategy == "agent":
            agent = filled(given, "agent", {"kind": "dqn"})["agent"]
            kind = str(agent["kind"]) if isinstance(agent, dict) else ""
            given = filled(given, "agent", AGENTS.get(kind, {}))
        elif strategy != "forecaster":
            given = given | {"model": {"layers": []}}
        if strategy in ("forest", "momentum"):
            given = given | {"device": "cpu"}
        return super().with_defaults(given, format_1)

    def check(self, config: Config) -> None:
        super().check(config)
        train = config.train
        if self.options and not is_import_path(self.strategy):
            raise ValueError("task.options is for a strategy of your own")
        if self.strategy == "forest" and (
            any(getattr(train, key) for key in BUDGETS if key != "max_steps")
            or any(getattr(train, key) != value for key, value in TRAIN["forest"].items())
        ):
            raise ValueError("a forest takes no budget: it tries each size of tree once")

    def needs_layers(self, config: Config) -> bool:
        return self.strategy == "forecaster"

    def own_classes(self) -> dict[str, str]:
        return super().own_classes() | {"strategy": self.strategy}

    def for_tuning(self) -> Raw:
        """A later fold validates on an earlier one's test period."""
        return {"task.fold": 1} if self.walks_forward else {}

    def leaking_keys(self, tuned: Self) -> list[str]:
        if keys := super().leaking_keys(tuned):
            return keys
        ours, theirs = self.fold or 1, tuned.fold or 1
        is_no_later = theirs == 1 or (theirs <= ours and tuned.folds == self.folds)
        return [] if is_no_later else ["fold"]


def _strategy_in(given: Raw) -> str:
    task = given.get("task")
    return str(task.get("strategy", "agent")) if isinstance(task, dict) else "agent"


def trading_task(config: Config) -> TradingSettings:
    assert isinstance(config.task, TradingSettings)
    return config.task
