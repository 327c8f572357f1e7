"""What run folders and sweep folders share: a manifest, a lock and versioned JSON."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stpnt_lab.files import PARTIAL, write
from stpnt_lab.messages import UserError
from stpnt_lab.runs.heartbeat import Heartbeat

FORMAT_VERSION = 1
MANIFEST_VERSION = 2  # of run.json and sweep.json. It says which defaults their configs had


class Folder(os.PathLike[str]):
    noun: str
    own_files = ""
    """The start of a pattern for what only the holder of the lock writes."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.manifest_file = self.folder / f"{self.noun}.json"
        self.heartbeat = Heartbeat()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.folder)!r})"

    @property
    def exists(self) -> bool:
        return self.manifest_file.is_file()

    @property
    def manifest(self) -> dict[str, Any]:
        if not self.exists:
            raise UserError(
                f"{self.folder} is not a {self.noun} folder: it has no {self.manifest_file.name}"
            )
        return self._read_json(self.manifest_file, MANIFEST_VERSION)

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        self._write_json(self.manifest_file, {"format_version": MANIFEST_VERSION, **manifest})

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one process. The system frees the lock when its holder dies."""
        if self.folder.is_file():
            raise UserError(f"{self.folder} is a file; a {self.noun} needs a folder")
        if not self.exists and any(not path.name.startswith(".") for path in self.folder.glob("*")):
            raise UserError(
                f"{self.folder} holds other files and is no {self.noun}; choose another --out"
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"another process is training in {self.folder}") from None
        try:
            for leftover in self.folder.glob(f"{self.own_files}.*{PARTIAL}"):
                leftover.unlink()
            with self.heartbeat.beating(self.folder):
                yield
        finally:
            lock.release()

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

    def _of_known_format(
        self, content: dict[str, Any], latest: int = FORMAT_VERSION
    ) -> dict[str, Any]:
        refuse_later_format(self.folder, content["format_version"], latest)
        return content

    def _read_json(self, path: Path, latest: int = FORMAT_VERSION) -> dict[str, Any]:
        with self._reading(path):
            return self._of_known_format(json.loads(path.read_bytes()), latest)

    def _write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write(path, to_json({"format_version": FORMAT_VERSION, **content}) + "\n")


def refuse_later_format(path: Path, version: int, latest: int) -> None:
    if version > latest:
        raise UserError(
            f"{path} has format {version}, and this version of stpnt "
            f"reads up to {latest}: upgrade stpnt"
        )


def to_json(content: Any) -> str:
    """Strict JSON, which has no infinity: a perplexity that overflows becomes null."""

    def finite(value: Any) -> Any:
        if isinstance(value, list):
            return [finite(item) for item in value]
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(content), indent=2)
