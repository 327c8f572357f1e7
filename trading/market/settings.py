"""The terms of trade. docs/trading.md explains them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Cost = Annotated[float, Field(ge=0, le=0.2, strict=True)]

FRICTIONLESS: dict[str, Any] = {"fill": "same-close", "volume_share": None}
FRICTIONLESS |= dict.fromkeys(["commission", "fee", "impact", "borrow"], 0.0)


class Costs(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    fill: Literal["next-open", "same-close"] = "next-open"
    commission: Cost = 0.0002
    fee: Annotated[float, Field(ge=0, strict=True)] = 0.0
    impact: Cost = 0.0003
    borrow: Annotated[float, Field(ge=0, le=10, strict=True)] = 0.01
    volume_share: Annotated[float, Field(gt=0, le=1, strict=True)] | None = 0.1

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "frictionless":
            raise ValueError("should be frictionless, or hold keys such as commission")
        return FRICTIONLESS if isinstance(given, str) else given


class Terms(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    env: Literal["position", "portfolio"] = "position"
    cash: Annotated[float, Field(gt=0, le=1e13, strict=True)] = 1_000_000.0
    shares: Annotated[int, Field(ge=1, le=10**12, strict=True)] | None = None
    reward: Literal["daily", "exit"] = "daily"
    account: list[Literal["position", "since-entry"]] = ["position", "since-entry"]
    costs: Costs = Field(default_factory=Costs)

    @model_validator(mode="after")
    def _of_one_asset(self) -> Self:
        if self.env == "portfolio" and (self.shares or self.reward == "exit"):
            raise ValueError("shares and reward=exit are for env=position")
        return self
