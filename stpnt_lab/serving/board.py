"""TensorBoard as a WSGI app. Left to find the runs itself, it would follow links.

Each link of the index opens one of TensorBoard's "experiments", which holds only its own runs.
A filter on all the runs would not do, since TensorBoard selects none if it has over 500.
"""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from tensorboard import assets, program
from tensorboard.backend.application import TensorBoardWSGIApp
from tensorboard.backend.event_processing.data_ingester import LocalDataIngester
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin
from werkzeug import Response
from werkzeug.exceptions import NotFound

from stpnt_lab.serving import tree
from stpnt_lab.serving.sweep_entry import planned_runs

REFRESH_SECONDS, SCOPES_IN_MEMORY = 2.0, 8


@dataclass(frozen=True)
class Scope:
    """The runs in a folder, or with a `stage` those that its sweep now plans for that stage."""

    folder: PurePosixPath = tree.TOP
    stage: str = ""

    @property
    def id(self) -> str:
        """One part of a URL's path, where a slash cannot be escaped."""
        return f"{str(self.folder).encode().hex()}-{self.stage}".rstrip("-")

    @classmethod
    def from_id(cls, text: str) -> "Scope":
        digits, _, stage = text.partition("-")
        try:
            return cls(PurePosixPath(bytes.fromhex(digits).decode()), stage)
        except ValueError:
            raise NotFound from None

    def event_files(self, root: Path) -> dict[PurePosixPath, os.DirEntry[str]]:
        found = {x: entry for x, entry in tree.files(root, self.folder) if "tfevents" in x.name}
        if not self.stage:
            return found
        try:
            runs = {
                x["folder"] for x in planned_runs(root, self.folder) if x["stage"] == self.stage
            }
        except Exception:  # removed or damaged since the index linked to it
            raise NotFound from None
        return {path: entry for path, entry in found.items() if runs.intersection(path.parents)}


class Curves:
    """What the runs of one scope have logged."""

    def __init__(self, root: Path, scope: Scope, flags: Any) -> None:
        self.root, self.scope, self.flags = root, scope, flags
        self.lock, self.due = threading.Lock(), 0.0
        self.files: set[tuple[PurePosixPath, int]] = set()
        self.ingester = LocalDataIngester(flags)

    @property
    def folders(self) -> set[PurePosixPath]:
        return {path.parent for path, _ in self.files}

    def refresh(self) -> None:
        with self.lock:
            if time.monotonic() >= self.due:
                self._read()
                self.due = time.monotonic() + REFRESH_SECONDS

    def _read(self) -> None:
        found = self.scope.event_files(self.root)
        # TensorBoard reads a folder whole, so one link or closed file rules the folder out.
        unfit = {
            path.parent
            for path, entry in found.items()
            if not (entry.is_file(follow_symlinks=False) and os.access(entry, os.R_OK))
        }
        files = {(path, entry.inode()) for path, entry in found.items() if path.parent not in unfit}
        if self.files - files:  # it has no way to drop a run
            self.ingester = LocalDataIngester(self.flags)
        self.files, events = files, self.ingester.deprecated_multiplexer
        # The page names the scope, so its runs need not repeat it.
        shared = self.scope.folder / "runs" if self.scope.stage else self.scope.folder.parent
        for folder in self.folders:
            name = folder.parent if folder.name == "tensorboard" else folder
            events.AddRun(str(self.root / folder), str(name.relative_to(shared, walk_up=True)))
        events.Reload()


class Board:
    def __init__(self, root: Path) -> None:
        # The curves alone: other plugins open paths that a run names.
        plugins = [CorePluginLoader(), MetricsPlugin, ScalarsPlugin]
        board = program.TensorBoard(plugins, assets.get_default_assets_zip_provider())
        board.configure(logdir=str(root))
        self._loaded = lru_cache(SCOPES_IN_MEMORY)(lambda scope: Curves(root, scope, board.flags))
        self.app = TensorBoardWSGIApp(
            board.flags, plugins, _Provider(self.curves), board.assets_zip_provider
        )

    def curves(self, scope_id: str) -> Curves:
        """With what the runs have logged by now."""
        curves: Curves = self._loaded(Scope.from_id(scope_id))
        curves.refresh()
        return curves

    def answer(self, scope_id: str, path: str, environ: dict[str, Any]) -> Response:
        """TensorBoard's page knows no scope, and asks for its default experiment."""
        path = path.removeprefix("experiment/defaultExperimentId/")
        scoped = {"PATH_INFO": f"/experiment/{scope_id}/{path}"}
        return Response.from_app(self.app, environ | scoped)


@dataclass
class _Provider:
    """A `DataProvider` of TensorBoard's, which hands each call to that of the experiment."""

    curves: Callable[[str], Curves]

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            provider = self.curves(options.get("experiment_id", "")).ingester.data_provider
            return getattr(provider, method)(*arguments, **options)

        return call
