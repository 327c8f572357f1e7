"""A run has one identity: its settings, its data, the user's own code and its first weights."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stpnt_lab.config import Config
from stpnt_lab.config.reader import differences, kind_of
from stpnt_lab.experiments.base import Experiment, open_experiment
from stpnt_lab.files import short_hash
from stpnt_lab.messages import UserError
from stpnt_lab.models.layers import with_resolved_layers
from stpnt_lab.runs.provenance import code_fingerprint, digest_of, library_versions
from stpnt_lab.runs.run import Run

# Format 1 added a second hash for a run with code of its own.
FOLDER_NAME = re.compile(r"(.*)-[0-9a-f]{8}(-[0-9a-f]{4})?")
SPEED_AND_MEMORY_KEYS = "train.compile", "train.checkpoint_activations"


class Identity:
    """Of `experiment`, or of another seed or learning rate with its data, code and weights."""

    def __init__(self, experiment: Experiment, config: Config | None = None) -> None:
        self.experiment, self.config = experiment, config or experiment.config

    @property
    def digest(self) -> str:
        """A setting at its default is left out, so that a new key renames no folder."""
        kinds = [getattr(section, "kind", None) for _, section in self.config]
        inputs = {
            "kinds": list(filter(None, kinds)),
            "settings": _settings(self.config, exclude_defaults=True),
            "data": self.experiment.fingerprint,
            "code": list(map(digest_of, self.experiment.own_code.values())),
            "weights": self.experiment.first_weights,
        }
        return short_hash(json.dumps(inputs, sort_keys=True))

    def differences_from(self, run: Run) -> list[str]:
        """In what these are not the inputs of a stored run. Nothing, if they are."""
        if (was := kind_of(run.settings)) != self.config.task.kind:
            return [f"task.kind was {was}, and is now {self.config.task.kind}"]
        # In this order, so that no class is imported but this config's own, and data is read last.
        for compare in (self._other_code, self._other_settings, self._other_contents):
            if found := list(compare(run)):
                return found
        return []

    def _other_code(self, run: Run) -> Iterator[str]:
        for name, source in self.experiment.own_code.items():
            stored = run.code / name
            if stored.is_file() and digest_of(stored.read_bytes()) != digest_of(source):
                yield f"your code has changed since it was trained: see {stored}"

    def _other_settings(self, run: Run) -> Iterator[str]:
        stored = run.config(task=type(self.config.task))
        if stored.own_classes() == self.config.own_classes():
            stored = with_resolved_layers(stored)
        for key, was, now in differences(_settings(stored), _settings(self.config)):
            # A stopped run may have to go on with less memory.
            if key != "train.accumulation" or run.results_file.is_file():
                yield f"{key} was {was}, and is now {now}"
        # Only weights that were recorded can be recognised in another place.
        is_known = self.experiment.first_weights and run.manifest.get("first_weights")
        for key in self.config.PARENT_KEYS:
            was, now = stored.value_of(key), self.config.value_of(key)
            if was != now and not (was and now and is_known):
                yield f"{key} was {was}, and is now {now}"

    def _other_contents(self, run: Run) -> Iterator[str]:
        if run.manifest["data"] != as_resumed(self.experiment, run).fingerprint:
            path = self.config.value_of("task.path")
            place = f"task.path, {path}," if path else "the corpus"
            yield f"the data changed: {place} holds other data than before"
        parent, weights = self.experiment.parent, self.experiment.first_weights
        if parent and weights and _began_otherwise(run, parent, weights):
            yield f"it started from other weights than {parent.folder} holds now"


def as_resumed(experiment: Experiment, run: Run) -> Experiment:
    """If the run that it started from is gone, its own folder has what it took from there."""
    is_orphan = experiment.parent and not experiment.parent.exists
    return open_experiment(experiment.config, run) if is_orphan and run.has_begun else experiment


def scoring_fingerprint(experiment: Experiment, run: Run) -> str:
    """Of all that the run's scores depend on, apart from a device's rounding."""
    files = run.config_file, run.weights_file, run.tokenizer_file, run.tokenizer_config_file
    inputs = {
        "files": [short_hash(path.read_bytes(), 64) for path in files if path.is_file()],
        "data": experiment.scored_data(),
        "code": code_fingerprint(experiment.own_code),
        "versions": library_versions(),
    }
    return short_hash(json.dumps(inputs, sort_keys=True), 64)


def runs_by_stem(folder: Path) -> dict[str, list[Run]]:
    """The runs that have begun in `folder`, by their names without the hash.

    The hash is only a name: another release gave the same inputs another.
    """
    found: dict[str, list[Run]] = {}
    for path in sorted(folder.glob("*")):
        if (name := FOLDER_NAME.fullmatch(path.name)) and Run(path).has_begun:
            with suppress(UserError):  # a damaged or later neighbour is no reason to stop
                _ = Run(path).manifest
                found.setdefault(name[1], []).append(Run(path))
    return found


def _settings(config: Config, exclude_defaults: bool = False) -> dict[str, Any]:
    """Without what changes no result beyond rounding, and without places, whose content counts."""
    settings = config.model_dump(mode="json", exclude={"device"}, exclude_defaults=exclude_defaults)
    for key in (*SPEED_AND_MEMORY_KEYS, "task.path", *config.PARENT_KEYS):
        section, _, name = key.partition(".")
        (settings.get(section) or {}).pop(name, None)
    return settings


def _began_otherwise(child: Run, parent: Run, weights: str) -> bool:
    if recorded := child.manifest.get("first_weights"):
        return bool(recorded != weights)
    # Format 1 did not record them. Its logs still tell which of the two trained later.
    theirs, ours = parent.training_starts(), child.training_starts()
    return bool(theirs and ours) and max(theirs) > min(ours)
