"""Every scoring that a report can show: the runs' own, further ones, and pretrained models'."""

from dataclasses import dataclass, replace

import pandas as pd

from stpnt_lab.runs.results import Results
from stpnt_lab.runs.run import Run

ADAPTATIONS = {
    "model_cache": "plastic cache of {:,}",
    "cache": "neural cache of {:,}",
    "dynamic_segment": "dynamic evaluation every {:,}",
    "dynamic_lr": "lr {:g}",
    "dynamic_decay": "decay {:g}",
    "dynamic_damping": "damping {:g}",
    "dynamic_tokens": "tuned on {:,}",
}


@dataclass(frozen=True)
class Scoring:
    name: str
    """The run's cell, or the pretrained model."""
    parameters: int
    results: Results
    """With `protocol`, and `valid`, `test` or both."""

    @property
    def data(self) -> str | None:
        return self.results.get("fingerprints", {}).get("data")

    @property
    def protocol(self) -> str:
        protocol = self.results["protocol"]
        return ", ".join([describe_windows(protocol), *adaptations(protocol)])


def scorings(finished: pd.DataFrame) -> list[Scoring]:
    ours, pretrained = [], []
    for cell, folder in finished[["cell", "folder"]].to_numpy():
        run = Run(folder)
        own = Scoring(cell, run.results["parameters"], run.results)
        ours += _once_each([own, *further_scorings(run, cell)])
        for results in run.pretrained_scores:
            name = f"{results['model']} (pretrained)"
            pretrained.append(Scoring(name, results["parameters"], results))
    return ours + _once_each(pretrained)


def further_scorings(run: Run, cell: str) -> list[Scoring]:
    """Those that a sweep asked for, or that `stpnt evaluate --save` kept."""
    return _once_each([Scoring(cell, run.results["parameters"], x) for x in run.evaluations])


def _once_each(repeated: list[Scoring]) -> list[Scoring]:
    """A repeat would count as another seed. Later scores take the place of earlier ones."""
    found: dict[tuple[object, ...], Scoring] = {}
    for scoring in repeated:
        key = scoring.name, scoring.data, scoring.protocol
        earlier = found[key].results if key in found else {}
        found[key] = replace(scoring, results=earlier | scoring.results)
    return list(found.values())


def describe_windows(protocol: Results) -> str:
    if protocol["carry_state"]:
        return "carried"
    if stride := protocol.get("stride"):
        return f"reset for windows of {protocol['length']}, {stride} apart"
    return f"reset every {protocol['length']}"


def adaptations(protocol: Results) -> list[str]:
    return [words.format(protocol[key]) for key, words in ADAPTATIONS.items() if key in protocol]
