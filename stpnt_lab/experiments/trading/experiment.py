"""Trading: one subclass for each strategy."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from stpnt import State, Trace
from stpnt.protocols import Scores, Split
from stpnt_lab.commands.stored import open_stored
from stpnt_lab.config import Config
from stpnt_lab.experiments.agents.experiment import AgentExperiment
from stpnt_lab.experiments.agents.networks import build_policy, require_same
from stpnt_lab.experiments.base import SPLITS, Experiment, Findings, InspectOptions, splits_in
from stpnt_lab.experiments.trading import backtests, walk_forward
from stpnt_lab.experiments.trading.calibration import Calibration
from stpnt_lab.experiments.trading.desk import Desk
from stpnt_lab.experiments.trading.inspection import inspect_trading
from stpnt_lab.experiments.trading.learners import FixedRule, ForestGrower
from stpnt_lab.experiments.trading.parents import is_forecaster, read_as
from stpnt_lab.experiments.trading.settings import TradingSettings, trading_task
from stpnt_lab.experiments.trading.spaces import spaces_of
from stpnt_lab.experiments.trading.study import Study, TradingEpisodes, forecast_task
from stpnt_lab.experiments.trading.verdicts import MarketReport
from stpnt_lab.messages import UserError
from stpnt_lab.models.stack import build_vector_model
from stpnt_lab.reports.report import Report
from stpnt_lab.runs.results import Metric, Results
from stpnt_lab.runs.run import Run
from stpnt_lab.training.gpu_paths import GpuPath
from stpnt_lab.training.learner import Learner
from stpnt_lab.training.processes import Processes
from stpnt_lab.user_code.classes import import_class
from trading.strategies.forecasting import ForecastTask
from trading.strategies.forest import Forest

ACTIONS = 3  # short, flat and long
CHECKED_ROWS = 16


@dataclass(frozen=True)
class Sharpe(Metric):
    def cost(self, scores: Mapping[str, Any]) -> float:
        """A mean return can be positive in ruin."""
        return float("inf") if scores["total_return"] <= -1 else super().cost(scores)


class TradingExperiment(Experiment):
    Settings = TradingSettings
    metric = Sharpe("sharpe", "Sharpe ratio", higher_is_better=True, digits=2)
    evaluation_keys = backtests.EVALUATION_KEYS
    takes_several_processes, reports_after_training = False, True
    takes_claims = False

    @classmethod
    def variant_for(cls, config: Config) -> type[Experiment]:
        return STRATEGIES.get(trading_task(config).strategy, OwnStrategy)

    @property
    def settings(self) -> TradingSettings:
        return trading_task(self.config)

    @cached_property
    def desk(self) -> Desk:
        return Desk(self.config)

    @cached_property
    def study(self) -> Study:
        return Study(self.config, self.desk)

    @property
    def fingerprint(self) -> str:
        return self.desk.fingerprint

    def initialise(self, model: nn.Module) -> Results:
        study = self.study  # bad dates are refused before there is a folder
        if self.parent:
            study.inherit(self.parent)
        if self.parent and self.shares_inputs(self.parent):
            read_as(self.parent, study)
        return super().initialise(model)

    def shares_inputs(self, parent: Run) -> bool:
        return bool(self.config.train.init_from) or is_forecaster(parent)

    def resume(self, model: nn.Module, run: Run) -> None:
        """The run's own copy of the scaler, since its parent may be gone."""
        if self.parent:
            self.study.use_scaler(Calibration.of(run).scaler)
        super().resume(model, run)

    def folds(self) -> Sequence[Self]:
        if not self.settings.walks_forward:
            return []
        _ = self.study
        numbers = range(1, self.settings.folds + 1)
        folds = [type(self)(self.config.with_values({"task.fold": n})) for n in numbers]
        for fold in folds:
            fold.desk = self.desk  # the prices are read once
        return folds

    def join_folds(self, run: Run) -> None:
        walk_forward.join(self.desk, run)

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        return self.study.evaluate(model, split)

    def protocol(self) -> Results:
        terms = self.settings.model_dump(include={"env", "interest", *backtests.TERMS})
        return {"tokenizer": "prices"} | terms | super().protocol()

    def save_assets(self, run: Run) -> None:
        if not self.settings.walks_forward:
            run.write_market(self.study.calibration.to_json())

    def conclude(self, run: Run, model: nn.Module) -> Results:
        return {"cautions": self.study.keep_test(run)}

    @classmethod
    def summary(cls, results: Results) -> Iterator[str]:
        yield from backtests.summary({split: results[split] for split in splits_in(results)})
        yield from results.get("cautions", ())

    def load_model(self) -> nn.Module:
        """Of a walk forward, the last fold's."""
        if self.run.folds.is_dir():
            return type(self)(self.config, self.run.fold(self.settings.folds)).load_model()
        return super().load_model()

    def rescore(self, trained: Self, keys: Sequence[str], splits: Sequence[Split]) -> Results:
        desk, traders = backtests.as_trained(self)
        scores = walk_forward.evaluate_folds(desk, traders)[0]
        scores = {key: x for key, x in scores.items() if key in splits or key not in SPLITS}
        return scores | {"fingerprints": {"data": desk.fingerprint}}

    def inspect(self, options: InspectOptions) -> Findings:
        return inspect_trading(self, options)

    @classmethod
    def report(cls, path: Path, trust_code: bool) -> Path:
        """A lone run is played again."""
        run = Run(path)
        if not run.equity_file.is_file():
            return (Report if run.exists else MarketReport)(path, cls.metric).write()
        periods = backtests.by_what_was_seen(
            *backtests.as_trained(open_stored(run, [], trust_code))
        )
        return periods.save(path / "report", path.resolve().name)


class AgentTrading(TradingExperiment, AgentExperiment):
    criterion = Sharpe("sharpe", "Sharpe", higher_is_better=True)

    @cached_property
    def episodes(self) -> TradingEpisodes:
        return TradingEpisodes(self.study)

    def build_model(self) -> nn.Module:
        task = self.settings
        if task.env == "position":
            return build_policy(self.config, spaces_of(self.config, 1), len({*task.account}))
        if self.stored and self.stored.market_file.is_file():
            tickers = self.run.market["tickers"]
        else:  # a sweep sizes its models before it reads the prices
            tickers = task.tickers or self.desk.market.tickers
        return build_policy(self.config, spaces_of(self.config, len({*tickers})))


class MomentumTrading(TradingExperiment):
    """The desk knows the rule, which has nothing to learn."""

    criterion = TradingExperiment.metric
    uses_trainer = uses_learning_rate = False

    def build_model(self) -> nn.Module:
        return nn.Identity()

    def learner(
        self, model: nn.Module, device: torch.device, group: Processes, path: GpuPath | None = None
    ) -> Learner:
        return FixedRule(model, device, self.config.train.max_steps or 2**31)

    def inspect(self, options: InspectOptions) -> Findings:
        raise UserError("momentum is a fixed rule, so it has no gates to inspect")


class ForecasterTrading(TradingExperiment):
    @cached_property
    def task(self) -> ForecastTask:  # type: ignore[override]  # the study does the scoring
        return forecast_task(self.study)

    @cached_property
    def uses_learning_rate(self) -> bool:
        """A forest and a fixed rule take no gradient steps."""
        with torch.random.fork_rng(devices=[]):
            return any(parameter.requires_grad for parameter in self.build_model().parameters())

    def build_model(self) -> nn.Module:
        return build_vector_model(self.config, self.settings.inputs, ACTIONS)

    def initialise(self, model: nn.Module) -> Results:
        if self.parent:
            require_same(self.parent, self.config)
        start = super().initialise(model)  # this settles the scaler, which the task needs
        _ = self.task  # refuses periods without labels
        return start


class ForestTrading(ForecasterTrading):
    uses_trainer = False

    def build_model(self) -> nn.Module:
        return Forest(self.settings.trees)

    def learner(
        self, model: nn.Module, device: torch.device, group: Processes, path: GpuPath | None = None
    ) -> Learner:
        assert isinstance(model, Forest)
        return ForestGrower(model, self.task, self.config.seed)


class OwnStrategy(ForecasterTrading):
    """It is trained as a forecaster is, or only scored if it has no parameters."""

    def build_model(self) -> nn.Module:
        strategy = import_class(self.settings.strategy, nn.Module)
        try:
            return _AsForecaster(strategy(self.settings.inputs, **self.settings.options))
        except TypeError as error:
            raise UserError(f"task.options: {error}") from error

    def initialise(self, model: nn.Module) -> Results:
        start = super().initialise(model)
        if _mixes_rows(model, self.config.length, self.settings.inputs):
            raise UserError(
                f"{self.settings.strategy} would look ahead: its scores for one row of the batch "
                "depend on other rows, which hold later bars. Treat each row on its own"
            )
        return start

    def learner(
        self, model: nn.Module, device: torch.device, group: Processes, path: GpuPath | None = None
    ) -> Learner:
        if any(parameter.requires_grad for parameter in model.parameters()):
            return super().learner(model, device, group, path)
        return FixedRule(model, device, self.config.train.max_steps or 2**31)


class _AsForecaster(nn.Module):
    """A strategy gives scores for a window's last bar alone, so it has no later bar to look at."""

    def __init__(self, strategy: nn.Module) -> None:
        super().__init__()
        self.strategy = strategy
        self.anchor = nn.Parameter(torch.empty(0), requires_grad=False)  # it tells the device

    def forward(self, features: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        """From [B,T,inputs] to [B,1,ACTIONS]."""
        scores = self.strategy(features)
        if scores.shape != (len(features), ACTIONS):
            raise UserError(
                f"a strategy must give [batch, {ACTIONS}] scores, not {list(scores.shape)}"
            )
        return scores[:, None].float(), None, {}


@torch.no_grad()
def _mixes_rows(model: nn.Module, length: int, inputs: int) -> bool:
    """Whether the first half of a batch is scored otherwise when the second half changes."""

    def first_half(windows: Tensor) -> Tensor:
        with torch.random.fork_rng(devices=[]):  # each call gets the same random numbers
            return copy.deepcopy(model).eval()(windows.clone())[0][: CHECKED_ROWS // 2]

    def agree(one: Tensor, other: Tensor) -> bool:
        return torch.allclose(first_half(one), first_half(other), atol=1e-5, equal_nan=True)

    windows = torch.randn(CHECKED_ROWS, length, inputs, generator=torch.Generator().manual_seed(0))
    changed = windows.clone()
    changed[CHECKED_ROWS // 2 :] *= -3
    is_repeatable = agree(windows, windows)  # not if it draws from a generator of its own
    return is_repeatable and not agree(windows, changed)


STRATEGIES: dict[str, type[Experiment]] = {
    "agent": AgentTrading,
    "forecaster": ForecasterTrading,
    "forest": ForestTrading,
    "momentum": MomentumTrading,
}
