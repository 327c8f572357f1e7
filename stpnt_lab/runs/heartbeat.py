"""Whether a folder's process is alive, told to any machine that shares the folder.

The lock cannot tell it: to test a lock is to take it, and a run that started then would be refused.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import psutil

from stpnt_lab.files import short_hash

FILE = ".heartbeat"
BEAT_SECONDS, SILENCE_SECONDS = 5.0, 60.0


@dataclass
class Heartbeat:
    spent: float | None = None
    """The share of its budget that a run has spent."""

    @contextmanager
    def beating(self, folder: Path) -> Iterator[None]:
        """From a thread, so that it goes on through a long step, validation or compilation."""
        path, ended = folder / FILE, threading.Event()

        def repeat() -> None:
            while not ended.wait(BEAT_SECONDS):
                self._write(path)

        self._write(path)
        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            with suppress(OSError):
                path.unlink()

    def _write(self, path: Path) -> None:
        """In place, since an atomic write would wait for a disk that is busy with a checkpoint."""
        beat = {"machine": _machine(), "pid": os.getpid(), "spent": self.spent}
        with suppress(OSError):  # a lost beat is no reason to stop
            path.write_text(json.dumps(beat))


def listen(file: BinaryIO) -> Heartbeat | None:
    """The heartbeat in an open `FILE`, or None if its process has died."""
    if time.time() - os.fstat(file.fileno()).st_mtime > SILENCE_SECONDS:
        return None
    try:
        beat = json.loads(file.read(1024))
    except ValueError:  # it is being written
        return Heartbeat()
    is_local = beat["machine"] and beat["machine"] == _machine()
    if is_local and not psutil.pid_exists(beat["pid"]):
        return None
    return Heartbeat(beat["spent"])


def _machine() -> str | None:
    """The same for processes that see the same pids. A host name may be shared by containers."""
    with suppress(OSError):  # only Linux has these
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return short_hash(f"{boot}{Path('/proc/self/ns/pid').readlink()}", 16)
    return None
