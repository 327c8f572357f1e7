"""A whole sweep: pretrain, tune each cell, and then train its seeds."""

import os
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from stpnt_lab.config import ConfigSource
from stpnt_lab.config.reader import key_of, name_of
from stpnt_lab.files import short_hash
from stpnt_lab.messages import UserError, note
from stpnt_lab.runs import provenance
from stpnt_lab.runs.results import headline
from stpnt_lab.runs.run import Run
from stpnt_lab.runs.sweep_folder import SweepFolder, table, width_in
from stpnt_lab.sweeps.cells import Cell, check_level, describe, label
from stpnt_lab.sweeps.grid_search import GridSearch
from stpnt_lab.sweeps.job import Job
from stpnt_lab.sweeps.job_maker import JobMaker
from stpnt_lab.sweeps.launchers import run_locally, run_on_slurm
from stpnt_lab.sweeps.space import LR, Values, size_of
from stpnt_lab.sweeps.spec import Sweep, read_sweep
from stpnt_lab.sweeps.tuned_keys import spaces_by_cell
from stpnt_lab.sweeps.tuning import Tuning


def default_folder(source: ConfigSource, overrides: Sequence[str] = ()) -> Path:
    edition = f"-{short_hash(repr(list(overrides)))}" if overrides else ""
    return Path("runs") / f"sweep-{name_of(source)}{edition}"


def sweep(
    source: ConfigSource,
    out: str | os.PathLike[str] | None = None,
    only: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> pd.DataFrame:
    """Run what is not yet done, and return one row a run.

    `only` picks cells, as `axis=level`, and `overrides` change every run's config.
    """
    spec = read_sweep(source, overrides)
    folder = SweepFolder(out or default_folder(source, overrides))
    wanted: dict[str, list[str]] = {}
    for choice in only:
        axis, level = key_of(choice), choice.partition("=")[2]
        check_level(spec.axes, axis, level)
        wanted.setdefault(axis, []).append(level)
    cells = [c for c in spec.cells if all(c[axis] in levels for axis, levels in wanted.items())]
    if not cells:
        raise UserError(f"the sweep skips every cell with {' and '.join(only)}")

    plan = _Plan(spec, name_of(source), folder)
    plan.advance()  # reads every cell's inputs, before there is a folder
    seen: set[str] = set()
    with folder.locked():
        while True:
            folder.write_manifest(plan.manifest())
            known = {job.folder: job for cell in cells for job in plan.jobs(cell)}
            if not (jobs := [job for name, job in known.items() if name not in seen]):
                return table(folder)
            seen |= known.keys()  # so one that fails waits for the next start
            _run(jobs, plan, folder)
            plan.advance()


class _Plan:
    """The runs of a sweep, as far as the results so far determine them."""

    def __init__(self, spec: Sweep, name: str, folder: SweepFolder) -> None:
        stored = folder.manifest if folder.exists else {}
        self.format_1 = stored.get("format_version") == 1
        if self.format_1:
            note(
                f"{folder.folder} keeps the defaults that it began with. "
                "For today's, use a new --out."
            )
        # Its author may have seen its test scores, and published them.
        was_tuned = bool(stored.get("spec", {}).get("tune"))
        self.extends_by_default = stored.get("extends_by_default", not was_tuned)
        if spec.tune and not (self.extends_by_default or "extend" in spec.tune.model_fields_set):
            note(f"{folder.folder} keeps its learning rates. To extend them, set tune.extend.")
            spec = spec.model_copy(update={"tune": spec.tune.model_copy(update={"extend": 0})})

        self.spec, self.name, self.root = spec, name, folder.folder.resolve()
        self.maker = JobMaker(spec, self.root, self.format_1)
        if spec.claims and not all(x.takes_claims for x in self.maker.experiments.values()):
            raise UserError("seeds cannot settle claims on this task; read its report's verdict")
        self.spaces = spaces_by_cell(self.maker)
        self.tunings = {
            describe(cell): self._new_tuning(cell)
            for cell in spec.cells
            if cell == spec.tuned_in(cell) and self.spaces[describe(cell)]
        }
        self.finals: dict[tuple[str, int], Job] = {}

    def _new_tuning(self, cell: Cell) -> Tuning:
        space, tune = self.spaces[describe(cell)], self.spec.tune
        assert tune is not None
        if tune.budget(space) == size_of(space):
            return GridSearch(self.maker, cell, space, tune)
        if not find_spec("optuna"):
            raise UserError("tune.trials needs the extra: pip install 'stpnt[search]'")
        from stpnt_lab.sweeps.optuna_search import OptunaSearch

        return OptunaSearch(self.maker, cell, space, tune)

    def _tuning_of(self, cell: Cell) -> Tuning | None:
        is_tuned = self.spaces[describe(cell)]
        return self.tunings[describe(self.spec.tuned_in(cell))] if is_tuned else None

    def _chosen(self, cell: Cell) -> Values | None:
        """None until its tuning has ended."""
        if not (tuning := self._tuning_of(cell)):
            return {}
        if not tuning.best:
            return None
        return {key: tuning.best.values[key] for key in self.spaces[describe(cell)]}

    def advance(self) -> None:
        for tuning in self.tunings.values():
            tuning.advance()
        for cell in self.spec.cells:
            chosen = self._chosen(cell)
            for seed in self.spec.seeds:
                if self.maker.can_start(cell, seed) and chosen is not None:
                    self.finals[describe(cell), seed] = self.maker.job(cell, seed, chosen)

    def _pretraining(self, cell: Cell) -> list[Job]:
        starts = [(cell, seed) for seed in self.spec.seeds]
        if tuning := self._tuning_of(cell):
            starts.insert(0, (tuning.cell, tuning.tune.seed))
        return [job for start in starts if (job := self.maker.pretraining(*start))]

    def jobs(self, cell: Cell) -> list[Job]:
        tuning = self._tuning_of(cell)
        trials = [trial.job for trial in tuning.trials] if tuning else []
        finals = [self.finals.get((describe(cell), seed)) for seed in self.spec.seeds]
        return self._pretraining(cell) + trials + [job for job in finals if job]

    def tuned_values(self, job: Job) -> list[str]:
        """In words, with the learning rate whether or not that is tuned."""
        values = self.maker.values_of.get(job.folder, {})
        if self.maker.experiment_of[job.folder].uses_learning_rate:
            values = {LR: job.config["train"]["lr"]} | values
        return [f"{'lr' if key == LR else key} {label(x)}" for key, x in values.items()]

    def _entry(self, cell: Cell, stage: str, seed: int, job: Job | None) -> dict[str, Any]:
        own = (
            self.maker.experiment_of[job.folder] if job else self.maker.experiments[describe(cell)]
        )
        entry = {
            "cell": cell,
            "stage": stage,
            "seed": seed,
            "lr": job.config["train"]["lr"] if job and own.uses_learning_rate else None,
            "width": width_in(job.config["model"] if job else dict(own.config.model)),
            "folder": job and Path(job.folder).relative_to(self.root).as_posix(),
        }
        tuned = self.maker.values_of.get(job.folder, {}) if job else {}
        others = {key: value for key, value in tuned.items() if key != LR}
        return entry | ({"tuned": others} if others else {})

    def _tuning_entries(self, tuning: Tuning) -> list[dict[str, Any]]:
        cell, seed, entries = tuning.cell, tuning.tune.seed, []
        for trial in tuning.trials:
            entry = self._entry(cell, "tuning", seed, trial.job)
            entry["chosen"] = trial is tuning.best
            if trial is tuning.best:
                entry["rate_verdict"] = tuning.rate_verdict()
            if trial.job.status == "pruned" and (stop := trial.job.pruned_at):
                entry["pruned_at"] = stop["steps"]
            entries.append(entry)
        to_come = 0 if tuning.best else tuning.tune.budget(tuning.space) - len(entries)
        return entries + [self._entry(cell, "tuning", seed, None) | {"chosen": False}] * to_come

    def _claim(self, name: str) -> dict[str, Any]:
        better, than = self.spec.cells_compared(name)
        return self.spec.claims[name].model_dump(exclude={"at"}) | {"better": better, "than": than}

    def manifest(self) -> dict[str, Any]:
        runs, pretrained = [], set()
        for cell in self.spec.cells:
            for job in self._pretraining(cell):
                if job.folder not in pretrained:
                    pretrained.add(job.folder)
                    runs.append(self._entry(cell, "pretraining", job.config["seed"], job))
            if tuning := self.tunings.get(describe(cell)):
                runs += self._tuning_entries(tuning)
            for seed in self.spec.seeds:
                final = self.finals.get((describe(cell), seed))
                runs.append(self._entry(cell, "final", seed, final))
        return ({"format_version": 1} if self.format_1 else {}) | {
            "name": self.name,
            "axes": {axis: list(levels) for axis, levels in self.spec.axes.items()},
            "baseline": self.spec.baseline,
            "claims": {name: self._claim(name) for name in self.spec.claims},
            "spec": self.spec.model_dump(mode="json"),
            "extends_by_default": self.extends_by_default,
            "runs": runs,
        }


def _run(jobs: list[Job], plan: _Plan, folder: SweepFolder) -> None:
    done = [job for job in jobs if job.has_ended]
    if done:
        stale = 0
        for job in done:
            code = plan.maker.experiment_of[job.folder].own_code
            stale += Run(job.folder).manifest["code"][-1] != provenance.code_fingerprint(code)
        changed = f" The code has changed since {stale} of them ran." if stale else ""
        note(f"Skipping {len(done)} runs that are done.{changed}")
    jobs = [job for job in jobs if not job.has_ended]
    if not jobs:
        return
    for job in jobs:
        Run(job.folder).error_file.unlink(missing_ok=True)  # a failed run gets another try

    note(f"Starting {len(jobs)} runs in {folder.folder}")
    if plan.spec.slurm:
        ending = run_on_slurm(jobs, plan.spec.slurm, folder.folder / "slurm")
    else:
        ending = run_locally(jobs, plan.spec.workers, plan.maker.demand)
    with closing(ending):
        for count, job in enumerate(ending, 1):
            run, outcome = Run(job.folder), job.status
            if outcome == "finished":
                outcome = f"valid {headline(run.results)}"
            elif outcome == "failed":
                outcome += f": {run.error_file.read_text('utf-8')}"
            name = ", ".join([run.folder.name, *plan.tuned_values(job)])
            note(f"[{count}/{len(jobs)}] {name}: {outcome}")
