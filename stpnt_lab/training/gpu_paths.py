"""Choosing between the fast path and the plain one, by a trial on the user's own GPU."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock
from torch import nn

from ponder import DNCCell
from stpnt.layers import STPNRNN, PlasticAttention
from stpnt.layers.recurrent import LSTMCore
from stpnt_lab import hardware
from stpnt_lab.config import Config
from stpnt_lab.files import cache_folder, short_hash, write
from stpnt_lab.messages import note
from stpnt_lab.runs import provenance
from stpnt_lab.runs.run import Run
from stpnt_lab.training.processes import Processes

TRIAL_PROGRAM = "stpnt_lab.commands.gpu_trial"
TRIAL_SECONDS = 1200  # compiling and fla's tuning take minutes; a kernel that hangs never ends
LIBRARIES = ("triton", "fla-core", "einops", "numba", "numpy")
# Those that shape a step, and so its trial.
TRAIN_KEYS = {
    "batch_size", "accumulation", "carry_state", "precision", "compile", "sampled_words",
    "checkpoint_activations", "only_cache",
}  # fmt: skip
LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


@dataclass(frozen=True)
class GpuPath:
    """How a model runs on a GPU. The default is the plain path."""

    kernels: bool = False
    graphs: bool = False
    reason: str = ""
    checked_on: str | None = None
    """The `machine_fingerprint` under which it passed its trial."""

    @property
    def name(self) -> str:
        parts = {"fused kernels": self.kernels, "CUDA graphs": self.graphs}
        return " and ".join(part for part, used in parts.items() if used) or "the plain path"


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["faster", "slower", "wrong", "failed", "out of memory"]
    detail: str


def _with_kernels(model: nn.Module) -> list[Any]:
    """The parts that have GPU kernels, and whose back end the user has left to us."""
    kinds = PlasticAttention, LSTMCore, STPNRNN, DNCCell
    return [part for part in model.modules() if isinstance(part, kinds) and part.backend == "auto"]


def use_kernels(model: nn.Module) -> None:
    for part in _with_kernels(model):
        part.backend = "fla"


def machine_fingerprint(own_code: Mapping[str, bytes], device: torch.device) -> str:
    """Of all that a trial's outcome rests on, besides the model's settings."""
    versions = provenance.library_versions(LIBRARIES)
    facts = hardware.describe_fully(device), versions, provenance.code_fingerprint(own_code)
    return short_hash(json.dumps(facts), 16)


def candidates(config: Config, model: nn.Module) -> list[GpuPath]:
    """The paths worth a trial, the fastest first."""
    kernels = bool(_with_kernels(model))
    paths = [GpuPath(kernels=True)] if kernels else []
    if config.train.compile and config.train.accumulation == 1:
        paths.insert(0, GpuPath(kernels, graphs=True))
    return paths


def agree_on_path(
    config: Config,
    own_code: Mapping[str, bytes],
    run: Run,
    model: nn.Module,
    device: torch.device,
    group: Processes,
    checkpoint: dict[str, Any] | None,
) -> GpuPath:
    """The fastest path that works for every process. A resumed run takes none that is new to it."""
    earlier = None
    if checkpoint:
        began = checkpoint["trainer"].get("gpu_path", {"reason": "the run began on it"})
        earlier = began and GpuPath(**began)  # None: it began on a CPU
    micro_batches = config.train.accumulation
    rows = max(1, config.train.batch_size // group.size // micro_batches) * micro_batches
    own = config.with_values({"train.batch_size": rows, "device": str(device)})
    machine = machine_fingerprint(own_code, device)
    chosen = group.gather(_choose_path(own, run, model, machine, earlier))
    path: GpuPath = min(chosen, key=lambda path: (path.kernels, path.graphs))
    note(f"Using {path.name}: {path.reason}.")
    return path


def _choose_path(
    config: Config,
    run: Run,
    model: nn.Module,
    machine: str,
    earlier: GpuPath | None,
) -> GpuPath:
    if config.model.backend != "auto":
        reason = f"model.backend={config.model.backend} asks for it"
        return GpuPath(config.model.backend == "fla", config.train.compile == "graphs", reason)
    paths = candidates(config, model)
    if earlier:
        paths = [x for x in paths if x.kernels <= earlier.kernels and x.graphs <= earlier.graphs]
    if not paths:
        return GpuPath(reason=earlier.reason if earlier else "this model has no faster one")

    refusals: list[str] = []
    for path in paths:
        verdict = cached_trial(config, run, machine, path)
        if verdict.outcome == "faster" or (earlier and verdict.outcome == "slower"):
            reason = "; ".join([verdict.detail, *refusals])
            return replace(path, reason=reason, checked_on=machine)
        refusals.append(f"with {path.name}, {verdict.detail}")
    return GpuPath(reason="; ".join(refusals))


def cached_trial(config: Config, run: Run, machine: str, path: GpuPath) -> Verdict:
    """Ranks and sweep workers wait at the lock, and then read the answer of the first to come."""
    settings = config.model_dump_json(include={"model": True, "task": True, "train": TRAIN_KEYS})
    key = short_hash(f"{machine} {path.name} {settings}", 16)
    answer = cache_folder() / "gpu-trials" / f"{key}.json"
    answer.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(answer.with_suffix(".lock")):
        if answer.is_file():
            return Verdict(**json.loads(answer.read_bytes()))
        note(f"Trying {path.name} for this model on this GPU. It can take minutes, and is cached.")
        verdict = run_trial(config, run, path, answer.with_suffix(".log"))
        if verdict.outcome != "out of memory":  # another program may have filled the GPU
            write(answer, json.dumps(asdict(verdict)))
        return verdict


def run_trial(config: Config, run: Run | None, path: GpuPath, log: Path) -> Verdict:
    """In a child process, since a CUDA fault spoils every later call in its own."""
    order = {
        "config": config.model_dump(mode="json"),
        "run": run and str(run.folder),
        "path": asdict(path),
    }
    environment = {key: x for key, x in os.environ.items() if key not in LAUNCHER_VARIABLES}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    try:
        with log.open("wb") as messages:
            child = subprocess.run(
                [sys.executable, "-m", TRIAL_PROGRAM], input=json.dumps(order).encode(),
                stdout=subprocess.PIPE, stderr=messages, env=environment, timeout=TRIAL_SECONDS,
            )  # fmt: skip
    except subprocess.TimeoutExpired:
        return Verdict("failed", f"the trial did not end within {TRIAL_SECONDS // 60} minutes")
    if child.stdout:
        return Verdict(**json.loads(child.stdout))
    if child.returncode in (-signal.SIGINT, -signal.SIGTERM):  # the user's doing, not the kernel's
        raise KeyboardInterrupt
    return Verdict("failed", f"the trial's process died with status {child.returncode}")
