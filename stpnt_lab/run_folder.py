"""The files of a run. docs/runs.md describes their formats."""

import io
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import yaml
from filelock import FileLock, Timeout
from torch import Tensor

from stpnt_lab.config import Config, read_config
from stpnt_lab.files import PARTIAL, write
from stpnt_lab.messages import UserError
from tasks.tokenizer import Tokenizer

FORMAT_VERSION = 1


class Run(os.PathLike[str]):
    """A run folder. It can stand wherever a path can."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.manifest_file = self.folder / "run.json"
        self.config_file = self.folder / "config.yaml"
        self.tokenizer_file = self.folder / "tokenizer.json"
        self.weights_file = self.folder / "weights.safetensors"
        self.checkpoint_file = self.folder / "checkpoint.pt"
        self.results_file = self.folder / "results.json"
        self.code = self.folder / "code"
        self.events = self.folder / "tensorboard"
        self.figures = self.folder / "figures"

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def exists(self) -> bool:
        return self.manifest_file.is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one training. The system frees the lock when its holder dies."""
        if self.folder.is_file():
            raise UserError(f"{self.folder} is a file; a run needs a folder")
        if not self.exists and any(not path.name.startswith(".") for path in self.folder.glob("*")):
            raise UserError(f"{self.folder} holds other files and is no run; choose another --out")
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"another process is training in {self.folder}") from None
        try:
            for leftover in self.folder.rglob(f".*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def describe(
        self,
        manifest: Mapping[str, Any],
        config: Config,
        tokenizer: Tokenizer,
        sources: Mapping[str, bytes],
    ) -> None:
        """The manifest comes first: it marks the folder as a run, should the rest be cut short."""
        self._write_json(self.manifest_file, manifest)
        write(self.config_file, yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False))
        write(self.tokenizer_file, tokenizer.saved)
        for name, source in sources.items():
            write(self.code / name, source)

    @property
    def manifest(self) -> dict[str, Any]:
        if not self.exists:
            raise UserError(
                f"{self.folder} is not a run folder: it has no {self.manifest_file.name}"
            )
        return self._read_json(self.manifest_file)

    @property
    def results(self) -> dict[str, Any]:
        return self._read_json(self.results_file)

    def write_results(self, results: Mapping[str, Any]) -> None:
        self._write_json(self.results_file, results)

    def config(self, overrides: list[str] | None = None) -> Config:
        _ = self.manifest  # refuses other folders and later formats
        return read_config(self.config_file, overrides or [])

    def tokenizer(self) -> Tokenizer:
        with self._reading(self.tokenizer_file):
            return Tokenizer(self.tokenizer_file.read_text("utf-8"))

    def weights(self) -> dict[str, Tensor]:
        with self._reading(self.weights_file):
            return safetensors.torch.load(self.weights_file.read_bytes())

    def write_weights(self, weights: dict[str, Tensor]) -> None:
        metadata = {"format_version": str(FORMAT_VERSION)}
        write(self.weights_file, safetensors.torch.save(weights, metadata))

    def checkpoint(self) -> dict[str, Any]:
        with self._reading(self.checkpoint_file):
            checkpoint = torch.load(self.checkpoint_file, map_location="cpu", weights_only=True)
            return self._of_known_format(checkpoint)

    def write_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        buffer = io.BytesIO()  # on a full disk, torch's own writer does not say what went wrong
        torch.save({"format_version": FORMAT_VERSION, **checkpoint}, buffer)
        write(self.checkpoint_file, buffer.getbuffer())

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        if not path.is_file():
            raise UserError(f"{self.folder} has no {path.name}; has its training got that far?")
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each library has its own kinds for a damaged file
            raise UserError(f"{path} is damaged ({type(error).__name__})") from error

    def _of_known_format(self, content: dict[str, Any]) -> dict[str, Any]:
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self.folder} has format {content['format_version']}, and this version of stpnt "
                f"reads up to {FORMAT_VERSION}: upgrade stpnt"
            )
        return content

    def _read_json(self, path: Path) -> dict[str, Any]:
        with self._reading(path):
            return self._of_known_format(json.loads(path.read_bytes()))

    def _write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write(path, to_json({"format_version": FORMAT_VERSION, **content}) + "\n")


def to_json(content: Any) -> str:
    """Strict JSON, which has no infinity: a perplexity that overflows becomes null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(content), indent=2)
