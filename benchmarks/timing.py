"""Timing rivals fairly, and printing the result as Markdown."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

from stpnt_lab import hardware

WARM_UPS = 2


def start(description: str | None) -> torch.device:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu")
    device = hardware.pick_device(parser.parse_args().device)
    hardware.keep_freed_memory()  # as in training, and for every rival alike
    torch.manual_seed(0)
    print(f"{description}\n\n{hardware.describe(device)}, torch {torch.__version__}\n")
    return device


def race(rivals: Mapping[str, Callable[[], object]], rounds: int = 15) -> dict[str, float]:
    """Median milliseconds. The rivals take turns, so that a slow spell hits them all."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(WARM_UPS + rounds):
        for name, rival in rivals.items():
            began = time.perf_counter()
            rival()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: statistics.median(samples[WARM_UPS:]) for name, samples in times.items()}


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    def line(cells: Sequence[object]) -> None:
        print("|", " | ".join(f"{c:,.1f}" if isinstance(c, float) else str(c) for c in cells), "|")

    line(list(rows[0]))
    line(["---"] * len(rows[0]))
    for row in rows:
        line(list(row.values()))
    print(flush=True)
