"""Writing files so that a crash or a full disk leaves the old version whole."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stpnt_lab.messages import UserError

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"could not write {path}: {error.strerror or error}") from error
    finally:
        if partial.exists():
            partial.unlink()


def write(path: Path, content: str | bytes | memoryview) -> None:
    with atomic(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def remove_outputs(folder: Path, *stems: str) -> None:
    """Earlier tables and figures, which would pass for current ones if they are not made again."""
    for path in (path for stem in stems for path in folder.glob(f"{stem}.*")):
        if path.suffix in (".md", ".tex", ".csv", ".png", ".pdf"):
            path.unlink()


def short_hash(content: str | bytes, digits: int = 8) -> str:
    """For naming a file or folder after its content."""
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:digits]


def cache_folder() -> Path:
    if folder := os.environ.get("STPNT_CACHE"):
        return Path(folder).expanduser()
    import pooch

    return Path(pooch.os_cache("stpnt"))
