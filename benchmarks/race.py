"""The wall-clock time that `stpnt train` needs for the score of a tuned LSTM or GPT-2."""

import argparse
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch

from benchmarks.race_baselines import Baseline, Entrant, Mode, search_rates
from benchmarks.timing import print_table, race
from stpnt_lab import hardware
from stpnt_lab.config import read_config
from stpnt_lab.experiments.base import open_experiment
from tasks.text import TextTask

CPU = torch.device("cpu")
OURS = "ours"
TRIAL_SHARE = 1 / 8  # of a baseline's time, for each learning rate
BUDGET_GROWTH = 1.5


@dataclass(frozen=True)
class Race:
    config: str
    split: str
    seconds: float
    tuning_tokens: int
    """How much of the validation text scores a learning rate."""
    baselines: dict[str, Baseline]


RACES = {
    "war-and-peace": Race(
        "war-and-peace-quick", "test", seconds=240, tuning_tokens=40_000,
        baselines={
            "lstm": Baseline("lstm", 256, 2, batch_size=32, length=32, lr=0.02, embedding=64),
            "gpt-2": Baseline("gpt-2", 192, 2, batch_size=16, length=32, lr=0.002),
        },
    ),
    "wikitext-2": Race(
        "wikitext-2-quick", "valid", seconds=600, tuning_tokens=16_000,
        baselines={
            "lstm": Baseline("lstm", 128, 1, batch_size=16, length=32, lr=0.02),
            "gpt-2": Baseline("gpt-2", 128, 2, batch_size=8, length=64, lr=0.003),
        },
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Result:
    entrant: str
    settings: str
    parameters: int
    tokens: int
    training_seconds: float
    seconds: float
    """On its clock: a baseline's training, or the whole of our command."""
    loss: float


class Results:
    """One race's results, kept in a file that holds those of one machine and thread count only."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.machine = f"{processor()}, {hardware.describe(CPU)}, torch {torch.__version__}"

    def all(self) -> list[Result]:
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        records = [json.loads(line) for line in lines]
        for record in records:
            if (other := record.pop("machine")) != self.machine:
                raise SystemExit(
                    f"{self.file} is from {other}, and this is {self.machine}. "
                    "Choose another --out or --threads."
                )
        return [Result(**record) for record in records]

    def add(self, result: Result) -> None:
        print(result, flush=True)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a") as file:
            print(json.dumps(asdict(result) | {"machine": self.machine}), file=file)


def processor() -> str:
    capabilities = torch.cpu.get_capabilities()
    name = capabilities.get("cpu_name") or platform.processor()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def fastest_mode(baseline: Baseline, text: TextTask, compile_it: str) -> Mode:
    precisions = (False, True) if hardware.has_fast_bf16(CPU) else (False,)
    compilers = {"auto": (False, True), "no": (False,), "yes": (True,)}[compile_it]
    choices = [Mode(bf16, compiled) for bf16 in precisions for compiled in compilers]
    if len(choices) == 1:
        return choices[0]
    modes = {str(mode): mode for mode in choices}
    times = race({name: Entrant(baseline, text, mode).step for name, mode in modes.items()}, 5)
    print(f"{baseline.kind}, milliseconds a step:", {x: round(ms) for x, ms in times.items()})
    return modes[min(times, key=times.__getitem__)]


def run_baseline(
    contest: Race, name: str, text: TextTask, compile_it: str, reuse_rate: bool
) -> Result:
    baseline = contest.baselines[name]
    mode, lr = fastest_mode(baseline, text, compile_it), baseline.lr

    def trained(seconds: float, lr: float) -> Entrant:
        torch.compiler.reset()  # past its limit of recompiles, it would run eagerly in silence
        entrant = Entrant(baseline, text, mode)
        entrant.train(lr, seconds)
        return entrant

    if not reuse_rate:
        trial = partial(trained, TRIAL_SHARE * contest.seconds)
        sample = text.splits["valid"][: contest.tuning_tokens]
        losses = search_rates(lambda lr: trial(lr).loss_on(sample), baseline.lr)
        print(f"{name}, validation loss by learning rate: {losses}", flush=True)
        lr = next(iter(losses))
    entrant = trained(contest.seconds, lr)
    return Result(
        entrant=name,
        settings=f"{mode}, learning rate {lr:g}",
        parameters=sum(parameter.numel() for parameter in entrant.parameters),
        tokens=entrant.steps * baseline.batch_size * baseline.length,
        training_seconds=contest.seconds,
        seconds=contest.seconds,
        loss=entrant.loss_on(text.splits[contest.split]),
    )


def run_ours(contest: Race, overrides: list[str], budget: float) -> Result:
    """The whole command, from starting Python to the last figure."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(torch.get_num_threads()))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "stpnt_lab", "train", contest.config, "device=cpu"]
        command += [*overrides, f"train.max_seconds={budget}", "--out", folder]
        began = time.perf_counter()
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | limits, check=False
        )
        seconds = time.perf_counter() - began
        if done.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
        results = json.loads((Path(folder) / "results.json").read_text())
    return Result(
        entrant=OURS,
        settings=" ".join([contest.config, *overrides]),
        parameters=results["parameters"],
        tokens=results["train"]["tokens"],
        training_seconds=results["train"]["seconds"],
        seconds=seconds,
        loss=results[contest.split]["loss"],
    )


def require_same_tokens(contest: Race, overrides: list[str]) -> None:
    """Losses on other tokens do not compare. Reading the corpus also caches its tokens."""
    theirs, ours = (open_experiment(read_config(contest.config, x)) for x in ([], overrides))
    if ours.fingerprint != theirs.fingerprint:
        raise SystemExit("--set would give our model other tokens than the baselines.")


def compile_kernels(contest: Race, overrides: list[str]) -> None:
    """They are compiled once on a machine, and not in each run."""
    run_ours(contest, [*overrides, "task.valid_tokens=4096", "task.test_tokens=4096"], budget=0.1)


def chase(contest: Race, overrides: list[str], results: Results) -> None:
    """Run ours with ever more time, until it has every baseline's score or has taken as long."""
    budget = read_config(contest.config, overrides).train.max_seconds
    assert budget is not None
    target = min((x.loss for x in results.all() if x.entrant != OURS), default=math.inf)
    while True:
        results.add(result := run_ours(contest, overrides, budget))
        if result.loss <= target or result.seconds >= contest.seconds:
            return
        budget = round(budget * BUDGET_GROWTH)


def table(results: list[Result], split: str) -> list[dict[str, object]]:
    """Beside each baseline stands the quickest of our runs that scored as well."""
    rows: list[dict[str, object]] = []
    for result in sorted(results, key=lambda x: (x.entrant, x.seconds)):
        as_good = [x.seconds for x in results if x.entrant == OURS and x.loss <= result.loss]
        reached = "not reached"
        if as_good:
            reached = f"{min(as_good):.0f} s, {min(as_good) / result.seconds:.2f} of its time"
        rows.append(
            {
                "model": f"{result.entrant} ({result.settings})",
                "parameters": f"{result.parameters:,}",
                "tokens": f"{result.tokens:,}",
                "training, s": round(result.training_seconds),
                "on its clock, s": round(result.seconds),
                f"{split} loss": f"{result.loss:.4f}",
                "perplexity": f"{math.exp(result.loss):.2f}",
                "our time to this score": "" if result.entrant == OURS else reached,
            }
        )
    return rows


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, entrants = parser.add_argument, ["lstm", "gpt-2", OURS]
    add("race", nargs="?", choices=RACES, default="war-and-peace")
    add("--run", nargs="*", choices=entrants, default=entrants,
        help="the entrants to run; with none, the stored results are printed")  # fmt: skip
    add("--threads", type=int, default=torch.get_num_threads())
    add("--reuse-rates", action="store_true", help="skip the search for learning rates")
    add("--compile", choices=["auto", "yes", "no"], default="auto",
        help="whether to compile the baselines; auto times both ways")  # fmt: skip
    add("--budgets", nargs="+", type=float, default=[], metavar="SECONDS",
        help="our training times; by default they grow until every score is reached")  # fmt: skip
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides of our config")
    add("--out", type=Path, default=Path("runs/races"), help="where the results are kept")
    options = parser.parse_args(arguments)
    if min([options.threads, *options.budgets]) <= 0:
        parser.error("--threads and --budgets must be positive")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    torch.set_num_threads(options.threads)
    hardware.keep_freed_memory()  # as in our own training
    contest, results = RACES[options.race], Results(options.out / f"{options.race}.jsonl")
    print(f"{__doc__}\n\n{results.machine}, {len(results.all())} stored results\n", flush=True)
    if OURS in options.run:
        require_same_tokens(contest, options.set)

    for name in contest.baselines:
        if name in options.run:
            text = open_experiment(read_config(contest.config)).task
            results.add(run_baseline(contest, name, text, options.compile, options.reuse_rates))
    if OURS in options.run:
        compile_kernels(contest, options.set)
        if not options.budgets:
            chase(contest, options.set, results)
        for budget in options.budgets:
            results.add(run_ours(contest, options.set, budget))
    if rows := table(results.all(), contest.split):
        print()
        print_table(rows)


if __name__ == "__main__":
    main()
