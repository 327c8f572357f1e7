"""A sweep file, and the config of each cell of its grid."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from stpnt_lab.config import Config, ConfigSource
from stpnt_lab.config.fields import Count, Length, Section, Seed
from stpnt_lab.config.hints import explain, keys_of
from stpnt_lab.config.reader import SHIPPED, Request, key_of, read_settings, value_of
from stpnt_lab.messages import UserError, note, suggest
from stpnt_lab.models.layers import with_resolved_layers
from stpnt_lab.sweeps.cells import Cell, cells_of, check_level, describe, label
from stpnt_lab.sweeps.claim import Claim
from stpnt_lab.sweeps.size_budget import Size, fit_size
from stpnt_lab.sweeps.space import Range, Space, Tune, Values, read_space

MAX_RUNS = 100_000
STAND_IN = "the pretraining run"
# Columns of the table of runs and of a report's working, which an axis would be mistaken for.
RESERVED = re.compile(
    "seed|stage|status|folder|lr|width|data|tokenizer|code|error|steps|seconds|state_bytes"
    "|(non_embedding_)?parameters|carry_state|eval_length|(valid|test)(_.*)?"
    "|row|column|cell|setting|source|group|panel|loss|accuracy|tokens|ponder_steps|difference|x|y"
    "|episodes|(steps|episodes)_to_solve|average_valid_return|largest_fall"
)


class Pretraining(Section):
    """Its `set` takes the place of the level that names it, and its `base` that of the sweep's."""

    base: str | dict[str, Any] | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    into: str = "train.init_from"


class Evaluate(Section):
    lengths: list[Length] = Field(default_factory=list)
    carried: bool = False


class Slurm(Section):
    cluster: Literal["slurm", "local"] = "slurm"
    requeues: Count = 20
    resources: dict[str, Any] = Field(default_factory=dict)


class Sweep(Section):
    base: str | dict[str, Any]
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, list[Any] | dict[str, dict[str, Any] | None]] = Field(default_factory=dict)
    skip: list[dict[str, Any]] = Field(default_factory=list)
    seeds: Annotated[list[Seed], Field(min_length=1)] = Field(default_factory=lambda: [1, 2, 3])
    pretrain: dict[str, Pretraining] = Field(default_factory=dict)
    tune: Tune | None = None
    baseline: str | None = None
    claims: dict[str, Claim] = Field(default_factory=dict)
    earlier_trials: Annotated[int, Field(ge=0, strict=True)] = 0
    solved_accuracy: Annotated[float, Field(gt=0, le=1, strict=True)] | None = None
    evaluate: Evaluate = Field(default_factory=Evaluate)
    workers: Count | None = None
    slurm: Slurm | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_a_cell(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"grid": given.get("grid") or {"model": {"base": {}}}}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        runs = len(self.seeds)
        for axis, levels in self.axes.items():
            runs *= len(levels)
            if RESERVED.fullmatch(axis):
                raise ValueError(
                    f"an axis cannot be named {axis}, which is a column of the results"
                )
            if not levels or len(levels) != len(self.grid[axis]):
                raise ValueError(f"the axis {axis} is empty or repeats a level")
        if runs <= MAX_RUNS:
            self._check_tuning()
            runs += sum(self.tune.budget(self.space(x)) for x in self.cells) if self.tune else 0
        if runs > MAX_RUNS:
            raise ValueError(f"{runs:,} runs are more than the limit of {MAX_RUNS:,}")
        if len({*self.seeds}) != len(self.seeds) or (self.tune and self.tune.seed in self.seeds):
            raise ValueError("seeds must differ from one another and from tune.seed")
        if any("seed" in self._keys(cell) for cell in self.cells):
            raise ValueError("seeds sets the seed, so nothing else may")
        self._check_pretraining()
        for axis, level in (self.tune.at if self.tune else {}).items():
            check_level(self.axes, axis, label(level))
        tuned = {describe(self.tuned_in(cell)) for cell in self.cells}
        for name in sorted(tuned.difference(map(describe, self.cells))):
            raise ValueError(f"tune.at needs {name}, which is skipped")
        if self.baseline is not None:
            check_level(self.axes, next(iter(self.grid)), self.baseline)
        for name in self.claims:
            self.cells_compared(name)
        return self

    def cells_compared(self, name: str) -> tuple[Cell, Cell]:
        """By a claim: the one that it calls better, and the other."""
        sides = self.claims[name].sides(self.axes)
        better, than = ({str(axis): label(level) for axis, level in x.items()} for x in sides)
        for axis, level in [*better.items(), *than.items()]:
            check_level(self.axes, axis, level)
        for axis in self.axes.keys() - (better.keys() & than.keys()):
            raise ValueError(f"the claim '{name}' needs a level of {axis}; give it under at")
        for cell in (x for x in (better, than) if x not in self.cells):
            raise ValueError(f"the claim '{name}' needs {describe(cell)}, which is skipped")
        if (carried := self.claims[name].carried) and not self.evaluate.carried:
            raise ValueError(f"the claim '{name}' needs evaluate.carried")
        if better == than and carried != "better":
            raise ValueError(f"the claim '{name}' compares a cell with itself")
        return better, than

    def _check_tuning(self) -> None:
        if "tune" in self.set:
            raise ValueError("tune is a key of the sweep or of a level, and not of set")
        has_budget = self.tune and self.tune.trials
        for cell in self.cells:
            if "tune" in self._keys(cell) and not has_budget:
                raise ValueError("a level's own tune needs tune.trials, to keep budgets equal")
            for key, choices in self.space(cell).items():
                if key in self._keys(cell):
                    raise ValueError(f"tune sets {key}, so nothing else may")
                if isinstance(choices, Range) and not has_budget:
                    raise ValueError(f"tune.{key} is a range, so set a number of tune.trials")
        if self.tune and not any(map(self.space, self.cells)):
            raise ValueError("tune names no key; give it one, such as lr: [0.003, 0.01]")

    def _check_pretraining(self) -> None:
        for name, pretraining in self.pretrain.items():
            for key in pretraining.set.keys() & {"seed", "pretrain", "tune"}:
                raise ValueError(f"pretrain.{name} cannot set {key}")
        used = set()
        for cell in self.cells if self.pretrain else ():
            if sum("pretrain" in self.axes[axis][level] for axis, level in cell.items()) > 1:
                raise ValueError(f"in {describe(cell)}, two levels name a pretraining")
            used.add(self.pretraining_name(cell))
        for name in self.pretrain.keys() - used:
            raise ValueError(f"no level uses pretrain.{name}; give one the key pretrain: {name}")

    @cached_property
    def axes(self) -> dict[str, dict[str, dict[str, Any]]]:
        """axis → level → the keys that it sets. A list is the values of the key it is named for."""
        return {
            axis: {name: keys or {} for name, keys in levels.items()}
            if isinstance(levels, dict)
            else {label(value): {axis: value} for value in levels}
            for axis, levels in self.grid.items()
        }

    @cached_property
    def cells(self) -> list[Cell]:
        return cells_of(self.axes, self.skip)

    def space(self, cell: Cell) -> Space:
        """What the file asks to tune in this cell: the keys of `tune`, and its levels' own."""
        space = self.tune.space if self.tune else {}
        for axis, level in cell.items():
            if not isinstance(own := self.axes[axis][level].get("tune", {}), dict):
                raise ValueError(f"the tune of {level} should map keys to lists or ranges")
            space |= read_space(own)
        return dict(sorted(space.items()))  # the order in the file must not change a search

    def tuned_in(self, cell: Cell) -> Cell:
        at = self.tune.at if self.tune else {}
        return cell | {axis: label(level) for axis, level in at.items()}

    def configs(self, format_1: bool = False) -> dict[str, Config]:
        """By `describe(cell)`."""
        configs = {describe(cell): self.config(cell, format_1) for cell in self.cells}
        free = [cell for cell in self.cells if "train.carry_state" not in self._keys(cell)]
        return configs if format_1 else _with_one_protocol(configs, free, "model")

    def pretraining_configs(self, format_1: bool = False) -> dict[str, Config]:
        """By `describe(cell)`, for the cells that name a pretraining."""
        configs, free = {}, []
        for cell in self.cells:
            if config := self.pretraining_config(cell, format_1):
                configs[describe(cell)] = config
                if "train.carry_state" not in self._pretraining_keys(cell):
                    free.append(cell)
        return configs if format_1 else _with_one_protocol(configs, free, "pretraining run")

    def _keys(self, cell: Cell) -> dict[str, Any]:
        keys = dict(self.set)
        for axis, level in cell.items():
            keys |= self.axes[axis][level]
        return keys

    def pretraining_name(self, cell: Cell) -> str | None:
        if (given := self._keys(cell).get("pretrain")) is None:
            return None
        if (name := label(given)) not in self.pretrain:
            hint = suggest(name, self.pretrain) if self.pretrain else "add it to the sweep's file"
            raise UserError(f"in {describe(cell)}: there is no pretrain.{name}; {hint}")
        return name

    def pretraining_config(self, cell: Cell, format_1: bool = False) -> Config | None:
        """Of the run that this cell starts from, if it names one."""
        if (name := self.pretraining_name(cell)) is None:
            return None
        base, place = self.pretrain[name].base, f"pretrain.{name}, for {describe(cell)}"
        return _config(base or self.base, self._pretraining_keys(cell), place, format_1)

    def _pretraining_keys(self, cell: Cell) -> dict[str, Any]:
        others = {axis: x for axis, x in cell.items() if "pretrain" not in self.axes[axis][x]}
        own = self.pretrain[self.pretraining_name(cell) or ""].set
        return {key: x for key, x in self._keys(others).items() if key not in own} | own

    def config(self, cell: Cell, format_1: bool = False, tuned: Values | None = None) -> Config:
        """If it starts from a pretraining run, a stand-in takes the place of that run's folder."""
        keys, parent = self._keys(cell) | (tuned or {}), self.pretraining_config(cell, format_1)
        if parent is None:
            return _config(self.base, keys, describe(cell), format_1)
        name = self.pretraining_name(cell) or ""
        if (into := self.pretrain[name].into) in keys:
            raise UserError(f"in {describe(cell)}: pretrain sets {into}, so nothing else may")
        config = _config(self.base, keys | {into: STAND_IN}, describe(cell), format_1, parent)
        if into not in config.PARENT_KEYS:
            raise UserError(f"pretrain.{name}.into should be {' or '.join(config.PARENT_KEYS)}")
        return config


def _with_one_protocol(
    configs: dict[str, Config], free: list[Cell], noun: str
) -> dict[str, Config]:
    """If one of the `free` cells must reset its state, all that it is compared with do.

    The protocol is an axis where the grid varies `model.preset`.
    """
    compared = defaultdict(list)
    for cell in free:
        compared[cell.get("model.preset")].append(describe(cell))
    resetting: dict[str, Config] = {}
    for names in compared.values():
        if len({configs[name].train.carry_state for name in names}) > 1:
            note(f"Not every {noun} here can carry its state, so all of them reset it.")
            resetting |= {x: configs[x].with_values({"train.carry_state": False}) for x in names}
    return configs | resetting


def _config(
    base: str | dict[str, Any],
    keys: dict[str, Any],
    place: str,
    format_1: bool,
    parent: Config | None = None,
) -> Config:
    """Checked, and sized where the `size.` keys ask for that."""
    keys = {key: value for key, value in keys.items() if key not in ("pretrain", "tune")}
    size = {key[5:]: keys.pop(key) for key in list(keys) if key.startswith("size.")}
    try:
        config = with_resolved_layers(Request(base, as_overrides(keys)).config(format_1))
        return fit_size(config, Size.model_validate(size), parent)
    except ValidationError as error:
        raise UserError(explain(error, list(keys_of(Size, "size.")), "size.")) from None
    except UserError as error:
        raise UserError(f"in {place}: {error}") from None


def as_overrides(keys: dict[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]


def _changes(sweep: Sweep, overrides: Sequence[str]) -> dict[str, Any]:
    varied = {key for levels in sweep.axes.values() for keys in levels.values() for key in keys}
    changes = {}
    for override in overrides:
        if (key := key_of(override)) in varied:
            raise UserError(f"the grid sets {key}; change it in a copy of the sweep's file")
        changes[key] = value_of(override)
    return changes


def read_sweep(source: ConfigSource, overrides: Sequence[str] = ()) -> Sweep:
    """`overrides` change every run's config, as the file's `set` does, or else its `tune`."""
    settings = read_settings(source, SHIPPED / "sweeps")
    of_tune = [override for override in overrides if override.startswith("tune.")]
    overrides = [override for override in overrides if override not in of_tune]
    if of_tune and isinstance(tune := settings.get("tune") or {}, dict):
        settings["tune"] = tune | {key_of(x).removeprefix("tune."): value_of(x) for x in of_tune}
    if isinstance(source, str | os.PathLike):
        pretrain = settings.get("pretrain")
        for part in [settings, *(pretrain.values() if isinstance(pretrain, dict) else ())]:
            if isinstance(part, dict) and isinstance(part.get("base"), str):
                beside = Path(source).parent / part["base"]
                part["base"] = str(beside) if beside.is_file() else part["base"]
    try:
        sweep = Sweep.model_validate(settings)
        return Sweep.model_validate(settings | {"set": sweep.set | _changes(sweep, overrides)})
    except ValidationError as error:
        keys = [*keys_of(Sweep), *keys_of(Tune, "tune."), *keys_of(Slurm, "slurm.")]
        for name in settings["pretrain"] if isinstance(settings.get("pretrain"), dict) else ():
            keys += keys_of(Pretraining, f"pretrain.{name}.")
        for name in settings["claims"] if isinstance(settings.get("claims"), dict) else ():
            keys += keys_of(Claim, f"claims.{name}.")
        raise UserError(explain(error, keys)) from None
