"""TensorBoard as a WSGI app. Left to find the runs itself, it would follow links."""

import os
import threading
import time
from pathlib import Path, PurePosixPath
from typing import Any

from tensorboard import assets, program
from tensorboard.backend.application import TensorBoardWSGIApp
from tensorboard.backend.event_processing.data_ingester import LocalDataIngester
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

from stpnt_lab.serving import tree

PREFIX, REFRESH_SECONDS = "/tensorboard", 2.0


class Board:
    def __init__(self, root: Path) -> None:
        self.root, self.lock, self.due = root, threading.Lock(), 0.0
        self.files: set[tuple[PurePosixPath, int]] = set()
        self._start()

    def current(self) -> Any:
        """The app, with what the runs have logged by now."""
        with self.lock:
            if time.monotonic() >= self.due:
                self._refresh()
                self.due = time.monotonic() + REFRESH_SECONDS
            return self.app

    def _start(self) -> None:
        # The curves alone: other plugins open paths that a run names.
        plugins = [CorePluginLoader(), MetricsPlugin, ScalarsPlugin]
        board = program.TensorBoard(plugins, assets.get_default_assets_zip_provider())
        board.configure(logdir=str(self.root), path_prefix=PREFIX)
        ingester = LocalDataIngester(board.flags)
        self.events = ingester.deprecated_multiplexer
        self.app = TensorBoardWSGIApp(
            board.flags, plugins, ingester.data_provider, board.assets_zip_provider
        )

    def _refresh(self) -> None:
        found = {path: entry for path, entry in tree.files(self.root) if "tfevents" in path.name}
        # TensorBoard reads a folder whole, so one link or closed file rules the folder out.
        unfit = {
            path.parent
            for path, entry in found.items()
            if not (entry.is_file(follow_symlinks=False) and os.access(entry, os.R_OK))
        }
        files = {(path, entry.inode()) for path, entry in found.items() if path.parent not in unfit}
        if self.files - files:  # it has no way to drop a run
            self._start()
        self.files = files
        for folder in {path.parent for path, _ in files}:
            name = folder.parent if folder.name == "tensorboard" else folder
            self.events.AddRun(str(self.root / folder), str(name))
        self.events.Reload()
