"""A run as the index shows it. Never its test score: a glance should not choose a model."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from stpnt_lab.runs.folder import FORMAT_VERSION
from stpnt_lab.runs.results import Metric, Results, headline, metric_of, status_of
from stpnt_lab.serving import tree

LONGEST_ERROR = 400


@dataclass(frozen=True)
class Score:
    """On validation data."""

    metric: Metric
    value: float
    source: tuple[str, str]
    """The data and the tokenizer. Scores from different sources cannot be ranked."""

    def __str__(self) -> str:
        return f"{self.metric.name} {self.value * self.metric.scale:.{self.metric.digits}f}"


@dataclass
class RunEntry:
    folder: PurePosixPath | None = None
    """None for a run that a sweep has not yet begun."""
    label: str = ""
    status: str = "pending"
    spent: float | None = None
    score: Score | None = None
    criterion: str = ""
    """The score that chose its weights, where that is another."""
    error: str = ""
    pages: dict[str, str] = field(default_factory=dict)
    """From a label to a path."""


def read_run(root: Path, folder: PurePosixPath) -> RunEntry:
    run = RunEntry(folder, str(folder) if folder.name else root.name)
    try:
        # In this order, or a run that ended in between would seem to have stopped.
        beat, results = tree.heartbeat_in(root, folder), _results(root, folder)
        error = read_error(root, folder)
        if beat and not results:
            run.status, run.spent = "running", beat.spent and float(beat.spent)
        elif results or error:
            run.status = status_of(results, has_error=bool(error))
            run.error = error or str((results or {}).get("error", ""))[:LONGEST_ERROR]
        else:
            run.status = "stopped"
        if results and run.status == "finished":
            run.score = _score(results)
            if not run.score or results.get("criterion", {}).keys() - {run.score.metric.key}:
                run.criterion = headline(results)
    except Exception as damage:
        run.status = tree.status_after(damage)
    return run


def read_error(root: Path, folder: PurePosixPath) -> str:
    """What a sweep wrote beside a run that failed, perhaps before it had a folder."""
    try:
        with tree.open_inside(root, f"{folder}.error") as file:
            return file.read(LONGEST_ERROR).decode(errors="replace") or "No reason was given."
    except OSError:
        return ""


def _results(root: Path, folder: PurePosixPath) -> Results | None:
    try:
        return tree.read_json(root, folder / "results.json", FORMAT_VERSION)
    except FileNotFoundError:
        return None


def _score(results: Results) -> Score | None:
    metric = metric_of(results)
    if not metric or (value := results["valid"][metric.key]) is None:
        return None
    source = results["fingerprints"]["data"], results["protocol"].get("tokenizer")
    return Score(metric, float(value), source)
