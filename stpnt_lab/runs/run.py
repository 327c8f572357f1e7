"""The files of a run. docs/runs.md describes their formats."""

import hashlib
import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import yaml
from torch import Tensor

from stpnt_lab.config.reader import SHIPPED, Request, kind_of, read_settings
from stpnt_lab.config.schema import Config, Raw, TaskSettings
from stpnt_lab.experiments.registry import settings_class
from stpnt_lab.files import atomic, write
from stpnt_lab.messages import UserError
from stpnt_lab.runs.folder import FORMAT_VERSION, Folder
from stpnt_lab.runs.results import status_of
from stpnt_lab.user_code.classes import is_import_path
from tasks.tokenizer import Tokenizer

CARRIED = ["eval.carry_state=true"]
"""The overrides of the further evaluation that a sweep's `evaluate.carried` adds to a run."""


class Run(Folder):
    """A run folder. It can stand wherever a path can."""

    noun, own_files = "run", "**/"

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(folder)
        self.config_file = self.folder / "config.yaml"
        self.tokenizer_file = self.folder / "tokenizer.json"
        self.tokenizer_config_file = self.folder / "tokenizer_config.json"
        self.weights_file = self.folder / "weights.safetensors"
        self.checkpoint_file = self.folder / "checkpoint.pt"
        self.results_file = self.folder / "results.json"
        self.curves_file = self.folder / "curves.json"
        self.evaluations_file = self.folder / "evaluations.json"
        self.pretrained_file = self.folder / "pretrained.json"
        self.market_file = self.folder / "market.json"
        self.equity_file = self.folder / "equity.npz"
        self.folds = self.folder / "folds"
        self.snapshots = self.folder / "snapshots"
        self.code = self.folder / "code"
        self.events = self.folder / "tensorboard"
        self.figures = self.folder / "figures"
        # A sweep writes it beside the run, which may have failed before it had a folder.
        self.error_file = Path(f"{self.folder}.error")

    def fold(self, number: int) -> "Run":
        return Run(self.folds / str(number))

    @property
    def status(self) -> str:
        """`pending`, `finished` or `diverged`, or in a sweep `failed`."""
        results = self.results if self.results_file.is_file() else None
        return status_of(results, self.error_file.exists())

    def describe(
        self,
        manifest: Mapping[str, Any],
        config: Config,
        sources: Mapping[str, bytes],
    ) -> None:
        """The manifest comes first: it marks the folder as a run, should the rest be cut short."""
        self.write_manifest(manifest)
        write(self.config_file, yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False))
        for name, source in sources.items():
            write(self.code / name, source)

    @property
    def has_begun(self) -> bool:
        checkpoints = [self.checkpoint_file, *self.folds.glob("*/checkpoint.pt")]
        return self.exists and any(map(Path.is_file, [self.results_file, *checkpoints]))

    @property
    def is_format_1(self) -> bool:
        return bool(self.manifest["format_version"] == 1)

    def training_starts(self) -> list[int]:
        """In Unix time, from the names of TensorBoard's files, which survive a copy."""
        names = [path.name for path in self.folder.rglob("events.out.tfevents.*")]
        return [int(name.split(".")[3]) for name in names]

    @property
    def results(self) -> dict[str, Any]:
        return self._read_json(self.results_file)

    def write_results(self, results: Mapping[str, Any]) -> None:
        self._write_json(self.results_file, results)

    @property
    def curves(self) -> dict[str, Any]:
        """`train` and `valid`, and for an agent `episodes`: lists of (step, loss or return)."""
        return self._read_json(self.curves_file)

    def write_curves(self, curves: Mapping[str, Any]) -> None:
        self._write_json(self.curves_file, curves)

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        """Scores under the further protocols that a sweep or `stpnt evaluate --save` asked for."""
        return self._read_evaluations(self.evaluations_file)

    def write_evaluations(self, evaluations: list[dict[str, Any]]) -> None:
        self._write_json(self.evaluations_file, {"evaluations": evaluations})

    @property
    def pretrained_scores(self) -> list[dict[str, Any]]:
        """Those of pretrained models on this run's text, from `stpnt evaluate --model --save`."""
        return self._read_evaluations(self.pretrained_file)

    def write_pretrained_scores(self, evaluations: list[dict[str, Any]]) -> None:
        self._write_json(self.pretrained_file, {"evaluations": evaluations})

    def _read_evaluations(self, path: Path) -> list[dict[str, Any]]:
        return self._read_json(path)["evaluations"] if path.is_file() else []

    @property
    def market(self) -> dict[str, Any]:
        """A trading run's scaler, tickers and dates."""
        return self._read_json(self.market_file)

    def write_market(self, market: Mapping[str, Any]) -> None:
        self._write_json(self.market_file, market)

    @property
    def equity(self) -> dict[str, Any]:
        """Over a trading run's test period: `dates`, `strategy` and `buy_and_hold`."""
        with self._reading(self.equity_file), np.load(self.equity_file) as arrays:
            # Under NumPy 2.0, format 1 stored an argument of `savez` as if it were an array.
            return self._of_known_format({k: x for k, x in arrays.items() if k != "allow_pickle"})

    def write_equity(self, curves: Mapping[str, Any]) -> None:
        with atomic(self.equity_file) as file:
            np.savez(file, format_version=FORMAT_VERSION, **curves)

    @property
    def settings(self) -> Raw:
        """The stored config as it stands, for which no class need be imported."""
        _ = self.manifest  # refuses other folders and later formats
        return read_settings(self.config_file, SHIPPED)

    def config(
        self,
        overrides: Sequence[str] = (),
        trust_code: bool = False,
        task: type[TaskSettings] | None = None,
    ) -> Config:
        """Reading it imports a task of the user's own, unless its settings' class is given."""
        request = Request(self.settings, overrides, task or self.task_class(trust_code))
        return request.config(self.is_format_1)

    def task_class(self, trust_code: bool) -> type[TaskSettings]:
        if is_import_path(kind := kind_of(self.settings)):
            self.require_trust(kind, trust_code)
        return settings_class(kind, self.code)

    def require_trust(self, code: str, trust_code: bool) -> None:
        if not trust_code:
            raise UserError(
                f"{self.folder} uses code of its own, {code}. If you trust it, "
                f"add --trust-code (in Python, trust_code=True). There is a copy in {self.code}"
            )

    def write_tokenizer(self, tokenizer: Tokenizer) -> None:
        write(self.tokenizer_file, tokenizer.saved)
        if name := tokenizer.end_of_text_name:
            self._write_json(self.tokenizer_config_file, {"eos_token": name})
        else:
            self.tokenizer_config_file.unlink(missing_ok=True)

    def tokenizer(self) -> Tokenizer:
        with self._reading(self.tokenizer_file):
            tokenizer = Tokenizer(self.tokenizer_file.read_text("utf-8"))
        if not self.tokenizer_config_file.is_file():
            return tokenizer
        with self._reading(self.tokenizer_config_file):
            name = self._read_json(self.tokenizer_config_file)["eos_token"]
            return Tokenizer(tokenizer.saved, tokenizer.id_of(name))

    def weights(self) -> dict[str, Tensor]:
        return self._read_weights(self.weights_file)

    def _read_weights(self, path: Path) -> dict[str, Tensor]:
        with self._reading(path):
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
            weights = safetensors.torch.load(path.read_bytes())
            self._of_known_format({"format_version": int(metadata.get("format_version", 1))})
        wanted = metadata.get("sha256")
        if metadata == {"format_version": "1"} and self.results_file.is_file():
            wanted = self._checksum_in_checkpoint()  # the first release stored none
        if wanted and wanted != _checksum(weights):
            raise UserError(f"{path} is damaged: its checksum does not match")
        return weights

    def weights_checksum(self) -> str:
        return _checksum(self.weights())

    def _checksum_in_checkpoint(self) -> str | None:
        with suppress(UserError):  # users delete checkpoints to save space
            return _checksum(self.checkpoint()["progress"]["best_weights"])
        return None

    def write_weights(self, weights: dict[str, Tensor]) -> None:
        _write_weights(self.weights_file, weights)

    @property
    def snapshot_steps(self) -> list[int]:
        """The steps at which `train.snapshots` kept the weights."""
        steps = (x.stem.removeprefix("step-") for x in self.snapshots.glob("step-*.safetensors"))
        return sorted(int(step) for step in steps if step.isdecimal())

    def snapshot(self, step: int) -> dict[str, Tensor]:
        """The weights after `step` steps, for a model's `load_state_dict`."""
        if step not in (steps := self.snapshot_steps):
            raise UserError(f"{self.folder} has no snapshot of step {step}; it has {steps}")
        return self._read_weights(self._snapshot_file(step))

    def write_snapshot(self, step: int, weights: dict[str, Tensor]) -> None:
        _write_weights(self._snapshot_file(step), weights)

    def remove_snapshots_after(self, step: int) -> None:
        for later in self.snapshot_steps:
            if later > step:
                self._snapshot_file(later).unlink()

    def _snapshot_file(self, step: int) -> Path:
        return self.snapshots / f"step-{step}.safetensors"

    def checkpoint(self) -> dict[str, Any]:
        with self._reading(self.checkpoint_file):
            with zipfile.ZipFile(self.checkpoint_file) as archive:
                if archive.testzip():  # torch writes checksums, and does not read them
                    raise zipfile.BadZipFile
            checkpoint = torch.load(self.checkpoint_file, map_location="cpu", weights_only=True)
            return self._of_known_format(checkpoint)

    def write_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        buffer = io.BytesIO()  # on a full disk, torch's own writer does not say what went wrong
        torch.save({"format_version": FORMAT_VERSION, **checkpoint}, buffer)
        write(self.checkpoint_file, buffer.getbuffer())


def _write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "sha256": _checksum(weights)}
    write(path, safetensors.torch.save(weights, metadata))


def _checksum(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
