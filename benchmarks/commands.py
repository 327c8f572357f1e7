"""Whole commands, from their first second to their last, with warm caches."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.timing import print_table, race
from stpnt_lab import Run, hardware

SMALL_RUN = "quickstart", "train.max_steps=20", "task.valid_tokens=2000", "task.test_tokens=2000"
BARE = 'python -c "import torch"'


def python(*arguments: object) -> float:
    """The seconds that a new interpreter takes."""
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(ended.stderr)
    return time.perf_counter() - began


stpnt = partial(python, "-m", "stpnt_lab")


def small_run(folder: Path, rounds: int) -> None:
    run = folder / "small"
    stpnt("train", *SMALL_RUN, "--out", run)
    commands = "generate", "evaluate --rescore", "evaluate", "inspect", "report"
    rivals = {BARE: partial(python, "-c", "import torch")}
    rivals |= {f"stpnt {x}": partial(stpnt, *x.split(), run) for x in commands}
    milliseconds = race(rivals, rounds)
    print(f"On the run of: stpnt train {' '.join(SMALL_RUN)}\n")
    print_table(
        [
            {"Command": name, "Seconds": x / 1000, "More": (x - milliseconds[BARE]) / 1000}
            for name, x in milliseconds.items()
        ]
    )


def outside_training(folder: Path, settings: list[str], seconds: float) -> None:
    """The first run fills the caches of tokens, kernels and compiled graphs."""
    run, settings = Run(folder / "timed"), ["wikitext-2", *settings]
    stpnt("train", *settings, "train.max_steps=1", "--out", folder / "first")
    whole = stpnt("train", *settings, f"train.max_seconds={seconds}", "--out", run.folder)
    evaluation = stpnt("evaluate", "--rescore", run.folder)
    outside = whole - run.results["train"]["seconds"]
    print(f"Seconds of: stpnt train {' '.join(settings)} train.max_seconds={seconds:g}\n")
    row = {"Whole command": whole, "Outside training": outside, "evaluate --rescore": evaluation}
    print_table([row | {"Ratio": f"{outside / evaluation:.2f}"}])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="overrides for the run on WikiText-2")
    parser.add_argument("--only", choices=["small", "training"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    print(f"{__doc__}\n\n{hardware.describe(torch.device('cpu'))}, torch {torch.__version__}\n")
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "training":
            small_run(Path(folder), options.rounds)
        if options.only != "small":
            outside_training(Path(folder), options.settings, options.seconds)


if __name__ == "__main__":
    main()
