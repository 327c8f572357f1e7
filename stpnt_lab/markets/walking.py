"""Walking forward: a run for each fold, and then one account through all their test periods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stpnt_lab.config import Config
from stpnt_lab.markets.calibration import Calibration
from stpnt_lab.markets.desk import Desk, Session, Trader
from stpnt_lab.markets.folds import folds_of
from stpnt_lab.markets.models import trading_task
from stpnt_lab.messages import note
from stpnt_lab.run_folder import Run
from stpnt_lab.trained import load_as
from stpnt_lab.training.fit import Diverged

SUMMED = ("steps", "seconds", "tokens", "episodes")


def runs_of(run: Run, config: Config) -> list[Run]:
    """Those that hold weights."""
    task = trading_task(config)
    return [Run(run.folds / str(n + 1)) for n in range(task.folds)] if task.walks_forward else [run]


def traders_of(run: Run, config: Config) -> list[Trader]:
    return [Trader(load_as(x, config).model, Calibration.of(x)) for x in runs_of(run, config)]


def evaluate_folds(desk: Desk, traders: list[Trader]) -> tuple[dict[str, Any], Session]:
    """The test periods are traded as one, and the validation scores are the folds' mean."""
    folds = folds_of(desk.task, desk.dates, desk.warm)
    folds = [folds[desk.task.fold - 1]] if desk.task.fold else folds
    valid = [desk.session([t], f.valid).scores() for t, f in zip(traders, folds, strict=True)]
    test = desk.session(traders, range(folds[0].test.start, folds[-1].test.stop))
    return {"valid": _pooled(valid), "test": test.scores()}, test


def _pooled(parts: list[dict[str, Any]]) -> dict[str, Any]:
    def pool(key: str, values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return _pooled(values)
        if key in ("first", "last"):
            return values[0 if key == "first" else -1]
        return sum(values) if isinstance(values[0], int) else float(np.mean(values))

    return {key: pool(key, [part[key] for part in parts]) for key in parts[0]}


def walk_forward(
    config: Config, run: Run, desk: Desk, train: Callable[[Config, Run], None]
) -> None:
    folds = runs_of(run, config)
    for number, fold in enumerate(folds, 1):
        note(f"Fold {number} of {len(folds)}")
        own = config.model_copy(deep=True)
        trading_task(own).fold = number
        try:
            train(own, fold)
        except Diverged as error:
            run.write_results(fold.results | {"error": f"fold {number}: {error}"})
            raise

    scores, test = evaluate_folds(desk, traders_of(run, config))
    results = [fold.results for fold in folds]
    facts = results[-1]["train"]
    facts |= {key: sum(x["train"][key] for x in results) for key in SUMMED if key in facts}
    facts["tokens_per_second"] = facts["tokens"] / facts["seconds"]
    if (key := "average_valid_return") in facts:
        facts[key] = np.mean([x["train"][key] for x in results])
    run.write_equity(test.returns())
    run.write_curves({"train": [], "valid": []})
    by_fold = [{split: x[split] for split in scores} for x in results]
    run.write_results(results[-1] | scores | {"train": facts, "folds": by_fold})
