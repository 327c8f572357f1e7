"""Each command and public call on a small input and on one ten times its size: seconds for each."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stpnt_lab
from benchmarks.timing import print_table, race, start
from stpnt.sampling import sample
from stpnt_lab.config import read_config
from stpnt_lab.experiments.agents.learner import Interaction
from stpnt_lab.experiments.base import open_experiment
from stpnt_lab.models.layers import LAYERS, PARTS
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.trainer import Trainer

CPU = torch.device("cpu")
KINDS = [kind for kind in LAYERS if kind not in [host for host, _ in PARTS.values()]]
ENCODERS = [
    "",
    "lstm",
    "softmax",
    "stpnt-lstm",
    "stpnt-delta",
    "gla",
    "retnet",
    "stpn-rnn",
    "ponder-lstm",
    "ponder-dnc",
]
SMALL = ["model.width=64", "model.heads=2", "device=cpu"]


def entry(kind: str) -> str:
    options = "max_ponder: 4" * kind.startswith("ponder") + "window: 32" * (kind == "softmax")
    return f"{{kind: {kind}, {options}}}" if kind else ""


def write_words(path: Path, count: int) -> str:
    words = np.random.default_rng(count).zipf(1.2, (count // 10, 10)) % 5000
    path.write_text("\n".join(" ".join(f"w{n}" for n in line) for line in words.tolist()))
    return f"task.path={path}"


def layer_steps(text: str) -> None:
    rows = []
    for kind, *more in [*zip(KINDS), ("stpnt-lstm", "model.decay=channel")]:
        steps = {}
        for length in 32, 320:
            keys = [text, f"task.length={length}", f"model.layers=[{entry(kind)}]", *SMALL, *more]
            config = read_config(
                "quickstart", [*keys, "train.batch_size=8", "train.carry_state=false"]
            )
            experiment = open_experiment(config)
            model = experiment.build_model()
            trainer = Trainer(model, experiment.task, config, CPU, Processes())
            steps[f"8 × {length} (ms)"] = partial(trainer.step, 1, 1e-4)
        times = race(steps, 3)
        rows.append(
            {
                "training step": " ".join([kind, *more]),
                **times,
                "growth": np.divide(*[*times.values()][::-1]),
            }
        )
    print_table(rows)


def agents() -> None:
    rows = []
    for kind in ENCODERS:
        config = read_config(
            "trading", [f"model.layers=[{entry(kind)}]", "agent.warm_up=64", "device=cpu"]
        )
        experiment = open_experiment(config)
        learner = experiment.learner(experiment.build_model(), CPU, Processes())

        def learn(learner: Interaction = learner) -> None:
            for number in range(20):
                learner.step(number, 1e-4, 1.0)

        validate = partial(experiment.evaluate, learner.model, "valid")
        times = race({"learn": learn}, 3) | race({"backtest": validate}, 1)
        bars = len(experiment.study.fold.valid)
        speeds = {
            "acting and learning": 320_000 / times["learn"],
            "backtest": 1000 * bars / times["backtest"],
        }
        rows.append(
            {"encoder, steps a second": kind or "none"}
            | {k: f"{x:,.0f}" for k, x in speeds.items()}
        )
    print_table(rows)


def calls(folder: Path, text: str) -> None:
    run = stpnt_lab.train("quickstart", [text, "train.max_steps=2"], folder / "text")
    model = stpnt_lab.load(run, "cpu").model
    keys = ["train.max_steps=1600", "train.validations=1"]
    trader = stpnt_lab.train("trading", keys, folder / "trader")

    def tokenize(words: int) -> Callable[[], Any]:
        source = write_words(folder / f"{words}.txt", words)
        config = read_config("quickstart", [source, "task.tokenizer=word"])
        return lambda: open_experiment(config).task

    def evaluate(words: int) -> Callable[[], Any]:
        write_words(path := folder / f"{words}.txt", words)
        return partial(stpnt_lab.evaluate, run, file=path)

    jobs: dict[str, tuple[int, Callable[[int], Callable[[], Any]]]] = {
        "tokenize, words": (2_000_000, tokenize),
        "evaluate, words": (5000, evaluate),
        "generate, tokens": (500, lambda n: lambda: list(islice(sample(model, [1]), n))),
        "inspect with its page, tokens": (
            2000,
            lambda n: lambda: stpnt_lab.inspect(run, tokens=n).save(folder / "i"),
        ),
        "backtest with its report, bars": (
            3000,
            lambda n: (
                lambda: stpnt_lab.backtest(trader, [f"task.synthetic.bars={n}"]).save(folder / "b")
            ),
        ),
    }
    rows = []
    for name, (size, make) in jobs.items():
        make(size // 2)()  # imports and kernels
        small, large = (seconds(make(n)) for n in (size, 10 * size))
        rows.append(
            {
                "call": name,
                "size": f"{size:,}",
                "seconds": f"{small:.2f}",
                "at 10 times": f"{large:.2f}",
            }
        )
    print_table(rows)

    commands = [["--help"], ["generate", str(run.folder)], ["evaluate", str(run.folder)]]
    commands += [["report", str(x.folder)] for x in (run, trader)]
    commands += [["train", "quickstart", text, "train.max_steps=1", "--out", str(folder / "one")]]
    launch = partial(subprocess.run, check=True, capture_output=True)
    print_table(
        [
            {
                "whole command": " ".join(Path(part).name for part in command[:2]),
                "seconds": seconds(partial(launch, [sys.executable, "-m", "stpnt_lab", *command])),
            }
            for command in commands
        ]
    )


def seconds(job: Callable[[], Any]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


if __name__ == "__main__":
    start(__doc__)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        os.environ["STPNT_CACHE"] = str(Path(scratch) / "cache")
        source = write_words(Path(scratch) / "text.txt", 50_000)
        layer_steps(source)
        agents()
        calls(Path(scratch), source)
