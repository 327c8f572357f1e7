"""What the served folder holds. No link in it is followed."""

import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from stpnt_lab.messages import UserError
from stpnt_lab.runs import heartbeat
from stpnt_lab.runs.folder import refuse_later_format

TOP = PurePosixPath()
LONGEST_JSON = 2**26
NOT_UTF8 = re.compile("[\ud800-\udfff]")


def open_inside(root: Path, name: str) -> BinaryIO:
    """Opened one part at a time, so that no part can turn into a link after it was checked."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        for part in name.split("/"):
            if part in ("", "..") or "\0" in part:
                raise FileNotFoundError(name)
            inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise FileNotFoundError(name)
        return os.fdopen(os.dup(descriptor), "rb")
    finally:
        os.close(descriptor)


def files(
    root: Path, within: PurePosixPath = TOP, folder: PurePosixPath = TOP
) -> Iterator[tuple[PurePosixPath, os.DirEntry[str]]]:
    """All but the folders, each with its path from the root. Hidden folders are left out.

    A visitor chooses `within`, so it is never opened: it only prunes the walk from the root.
    """
    try:
        entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
    except OSError:  # removed meanwhile, or not ours to read
        return
    next_parts = within.parts[len(folder.parts) :]
    for entry in entries:
        if NOT_UTF8.search(entry.name) or (next_parts and entry.name != next_parts[0]):
            continue
        if not entry.is_dir(follow_symlinks=False):
            if not next_parts:
                yield folder / entry.name, entry
        elif not entry.name.startswith("."):
            yield from files(root, within, folder / entry.name)


def read_json(root: Path, path: PurePosixPath, latest_format: int) -> dict[str, Any]:
    with open_inside(root, str(path)) as file:
        content: dict[str, Any] = json.loads(file.read(LONGEST_JSON))
    refuse_later_format(root / path, content["format_version"], latest_format)
    return content


def heartbeat_in(root: Path, folder: PurePosixPath) -> heartbeat.Heartbeat | None:
    try:
        with open_inside(root, str(folder / heartbeat.FILE)) as file:
            return heartbeat.listen(file)
    except OSError:
        return None


def status_after(error: Exception) -> str:
    """Of a folder that could not be read, which must not take the index down."""
    return "needs a newer stpnt" if isinstance(error, UserError) else "unreadable"
