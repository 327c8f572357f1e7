"""Which code and which libraries produced a number."""

import functools
import hashlib
import platform
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import torch

from stpnt_lab.user_code.imports import PROJECT

LIBRARIES = ("stpnt", "numpy", "numba", "tokenizers", "gymnasium", "scikit-learn", "pandas")


def library_versions(names: Iterable[str] = LIBRARIES) -> dict[str, str]:
    """A library run from a folder, without being installed, has no version."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in names}
    versions = {name: package.version for name, package in found.items() if package}
    return {"python": platform.python_version(), **versions, "torch": str(torch.__version__)}


def code_fingerprint(own_code: Mapping[str, bytes]) -> str:
    """Of this project's source, and of the user's own files."""
    digests = [*_project_digests(), *map(digest_of, own_code.values())]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def operators_fingerprint() -> str:
    """Of the source of `stpnt.ops`."""
    files = sorted((Path(__file__).parents[2] / "stpnt" / "ops").rglob("*.py"))
    return digest_of(b"".join(path.read_bytes() for path in files))


def digest_of(source: bytes) -> str:
    """The same with either kind of line end."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


@functools.cache
def _project_digests() -> list[str]:
    root = Path(__file__).parents[2]
    files = [path for package in PROJECT for path in sorted((root / package).rglob("*.py"))]
    return [digest_of(path.read_bytes()) for path in files]
