"""From a cell and a seed to a job, in a folder that is named after the run's inputs."""

import json
import re
from pathlib import Path

from stpnt_lab.commands.identity import Identity, runs_by_stem
from stpnt_lab.config import Config, read_config
from stpnt_lab.config.reader import Request
from stpnt_lab.experiments.base import Experiment, open_experiment
from stpnt_lab.messages import UserError
from stpnt_lab.runs.run import CARRIED
from stpnt_lab.sweeps.cells import Cell, describe
from stpnt_lab.sweeps.job import Job
from stpnt_lab.sweeps.space import LR, Values
from stpnt_lab.sweeps.spec import Sweep, as_overrides
from stpnt_lab.training.placement import Demand

KEPT_READERS = 2


class JobMaker:
    def __init__(self, spec: Sweep, root: Path, format_1: bool) -> None:
        self.spec, self.root, self.format_1 = spec, root, format_1
        self.experiments = {name: open_experiment(x) for name, x in spec.configs(format_1).items()}
        self.pretraining_experiments = self._pretraining_experiments(format_1)
        self.evaluations = {
            name: self._evaluations(x.config) for name, x in self.experiments.items()
        }
        self.stored = runs_by_stem(root / "runs")
        self.jobs: dict[tuple[object, ...], Job] = {}
        self.experiment_of: dict[str, Experiment] = {}
        """By a job's folder, that of its cell or its pretraining."""
        self.values_of: dict[str, Values] = {}
        """By a job's folder, what it has for the tuned keys."""
        self._demands: dict[tuple[Experiment, str], Demand] = {}
        self._shaped: dict[tuple[str, str], Config] = {}
        self._readers: dict[str, Experiment] = {}

    def _pretraining_experiments(self, format_1: bool) -> dict[str, Experiment]:
        """By cell. Cells with the same pretraining config get the same experiment."""
        shared: dict[str, Experiment] = {}
        return {
            cell: shared.setdefault(config.model_dump_json(), open_experiment(config))
            for cell, config in self.spec.pretraining_configs(format_1).items()
        }

    def _evaluations(self, config: Config) -> list[list[str]]:
        """Those that the model allows: absolute positions rule out longer windows and carrying."""
        wanted, limited = self.spec.evaluate, config.model.preset == "thesis"
        lengths = [n for n in wanted.lengths if not limited or n <= config.length]
        found = [["eval.carry_state=false", f"eval.length={n}"] for n in lengths]
        found += [CARRIED] if wanted.carried and not limited else []
        for overrides in found:
            read_config(config.model_dump(), overrides)
        return found

    def demand(self, job: Job) -> Demand:
        """A cell's runs share one answer, unless tuning changes the model or the batch."""
        shape = json.dumps([job.config["model"], job.config["train"]["batch_size"]])
        if (key := (self.experiment_of[job.folder], shape)) not in self._demands:
            experiment = open_experiment(read_config(job.config))
            self._demands[key] = experiment.demand(experiment.build_model())
        return self._demands[key]

    def pretraining(self, cell: Cell, seed: int) -> Job | None:
        """None if the cell starts from scratch."""
        if not (experiment := self.pretraining_experiments.get(describe(cell))):
            return None
        name = f"pretraining_{self.spec.pretraining_name(cell)}"
        if (key := (name, experiment, seed)) not in self.jobs:
            config = experiment.config.with_values({"seed": seed})
            self.jobs[key] = self._new_job(name, Identity(experiment, config), [])
            self.experiment_of[self.jobs[key].folder] = experiment
        return self.jobs[key]

    def can_start(self, cell: Cell, seed: int) -> bool:
        """Not until its pretraining has finished, since those weights are among its inputs."""
        pretraining = self.pretraining(cell, seed)
        return pretraining is None or pretraining.status == "finished"

    def config(self, cell: Cell, tuned: Values) -> Config:
        """The cell's, with these values. It is sized anew unless they are all in `train`."""
        config = self.experiments[describe(cell)].config
        if shaping := {key: x for key, x in tuned.items() if not key.startswith("train.")}:
            if (key := (describe(cell), json.dumps(shaping))) not in self._shaped:
                self._shaped[key] = self.spec.config(cell, self.format_1, shaping)
            if config.train.carry_state and not self._shaped[key].train.carry_state:
                raise UserError(
                    f"in {describe(cell)}: only some trials could carry their state, so their "
                    "scores do not compare; set train.carry_state to false"
                )
            # The sweep may have made this cell reset its state, for the sake of the other rows.
            config = self._shaped[key].with_values({"train.carry_state": config.train.carry_state})
        if not (training := {key: x for key, x in tuned.items() if key not in shaping}):
            return config
        try:
            return Request(config, as_overrides(training), type(config.task)).config()
        except UserError as error:
            raise UserError(f"in {describe(cell)}: {error}") from None

    def allows(self, cell: Cell, tuned: Values) -> bool:
        try:
            self.config(cell, tuned)
        except UserError:
            return False
        return True

    def job(self, cell: Cell, seed: int, tuned: Values, is_trial: bool = False) -> Job:
        if (key := (describe(cell), seed, json.dumps(tuned), is_trial)) in self.jobs:
            return self.jobs[key]
        own, values = self.experiments[describe(cell)], {}
        if pretraining := self.pretraining(cell, seed):
            into = self.spec.pretrain[self.spec.pretraining_name(cell) or ""].into
            values = {into: pretraining.folder}
        config = self.config(cell, tuned).with_values(values)
        inputs = self._reader_of(config, own)
        if tuned and inputs is not own:
            untuned = self._reader_of(own.config.with_values(values), own)
            if inputs.fingerprint != untuned.fingerprint:
                raise UserError(
                    f"in {describe(cell)}: tuning {', '.join(tuned)} changes the data, so "
                    "validation scores do not compare; make the key that does so an axis"
                )
        config = config.with_values({"seed": seed} | (config.task.for_tuning() if is_trial else {}))
        evaluations = [] if is_trial else self.evaluations[describe(cell)]
        job = self._new_job("_".join(cell.values()), Identity(inputs, config), evaluations)
        self.jobs[key], self.experiment_of[job.folder] = job, own
        self.values_of[job.folder] = tuned
        return job

    def _reader_of(self, config: Config, own: Experiment) -> Experiment:
        """An experiment with this config's data, code and first weights, which it reads once."""
        if (inputs := _inputs_of(config)) == _inputs_of(own.config):
            return own
        reader = self._readers.pop(inputs, None) or open_experiment(config)
        # Each holds its data, so only the latest are kept.
        self._readers = dict([*self._readers.items()][-KEPT_READERS:]) | {inputs: reader}
        return reader

    def _new_job(self, name: str, identity: Identity, evaluations: list[list[str]]) -> Job:
        """It takes up a stored run only if that has the same inputs."""
        name = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._")[:80]
        stem, experiment = f"{name}-seed{identity.config.seed}", identity.experiment
        for run in self.stored.get(stem, []):
            config = identity.config
            if not experiment.uses_learning_rate:  # so any rate gave the same result
                config = config.with_values({LR: run.settings["train"]["lr"]})
            if not Identity(experiment, config).differences_from(run):
                return Job(str(run.folder), config.model_dump(mode="json"), evaluations)
        settings, digest = identity.config.model_dump(mode="json"), identity.digest
        return Job(str(self.root / "runs" / f"{stem}-{digest}"), settings, evaluations, digest)


def _inputs_of(config: Config) -> str:
    parents = [config.value_of(key) for key in config.PARENT_KEYS]
    return json.dumps([config.task.model_dump(mode="json"), config.own_classes(), parents])
