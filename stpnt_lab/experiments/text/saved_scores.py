"""`stpnt evaluate --save`: further scores that a run keeps, and that its reports show."""

from collections.abc import Sequence
from pathlib import Path

from stpnt_lab.config.reader import key_of
from stpnt_lab.messages import UserError
from stpnt_lab.runs.results import Results
from stpnt_lab.runs.run import Run


def require_savable(run: Run, overrides: Sequence[str], file: Path | None) -> None:
    """Asked before the scoring, which may take long."""
    if not run.exists or run.status != "finished" or "tokenizer" not in run.results["protocol"]:
        raise UserError(f"--save needs a finished run on text, which {run.folder} is not")
    if file or any(key_of(override).startswith("task.") for override in overrides):
        raise UserError("--save is for scores on the run's own text, so not with --text or task.*")


def save_scores(run: Run, overrides: Sequence[str], scores: Results) -> None:
    """They replace those of the same model under the same overrides, split by split."""
    entry = {"overrides": [x for x in overrides if key_of(x) != "device"], **scores}
    is_pretrained = "model" in entry
    with run.locked():
        entries = run.pretrained_scores if is_pretrained else run.evaluations
        for old in entries:
            if all(old.get(key) == entry.get(key) for key in ("model", "revision", "overrides")):
                old.update(entry)
                break
        else:
            entries.append(entry)
        (run.write_pretrained_scores if is_pretrained else run.write_evaluations)(entries)
