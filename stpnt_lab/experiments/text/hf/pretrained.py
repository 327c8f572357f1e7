"""Scoring a pretrained model on the text of a run, under that run's protocol."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from stpnt import LanguageModel
from stpnt_lab import hardware
from stpnt_lab.commands.stored import chosen_splits, open_stored, require_allowed
from stpnt_lab.config.reader import key_of, read_config
from stpnt_lab.experiments.base import FilePath, open_experiment
from stpnt_lab.experiments.text.experiment import TextExperiment
from stpnt_lab.experiments.text.hf.extra import require_transformers
from stpnt_lab.experiments.text.original_text import OriginalText
from stpnt_lab.experiments.text.scored_files import scored_text
from stpnt_lab.memory import explaining_shortage
from stpnt_lab.messages import UserError, note
from stpnt_lab.runs.results import Results
from stpnt_lab.runs.run import Run
from tasks.text import Reading, score

KEYS = ("eval.length", "eval.stride", "eval.carry_state", "eval.batch_size", "task.*", "device")
TOKENS_AT_ONCE = 2048  # all their logits are held


@explaining_shortage("Lower eval.batch_size or eval.length, or set device=cpu")
def evaluate_pretrained(
    model: FilePath,
    like: FilePath,
    overrides: Sequence[str] = (),
    file: FilePath | None = None,
    trust_code: bool = False,
    split: str | None = None,
) -> Results:
    """As `evaluate`, for a causal language model on the Hugging Face hub or in a folder.

    The run or config `like` gives the text and the protocol. `trust_code` is for that run only:
    code that comes with `model` is never run. This needs the extra `hf`.
    """
    require_transformers()
    keys = [key_of(override) for override in overrides]
    require_allowed(keys, KEYS, "A pretrained model")
    experiment = _open(like, overrides, trust_code)
    if experiment.config.eval.carry_state and "eval.carry_state" in keys:
        raise UserError("a pretrained model cannot carry its state. Use eval.stride instead")
    texts = _texts(experiment, keys, file, split)

    from stpnt_lab.experiments.text.hf.scorer import PretrainedScorer  # slow to import

    scorer = PretrainedScorer(str(model), hardware.pick_device(experiment.config.device))
    tokenizer, has_documents = scorer.tokenizer, any(x.has_documents for x in texts.values())
    resets = has_documents and experiment.settings.reset_at_documents
    reading = _reading(experiment, scorer.max_length, keys)
    reading = replace(reading, reset_at=tokenizer.end_of_text if resets else None)
    results: Results = {}
    for name, text in texts.items():
        if not len(tokens := text.tokens(tokenizer)):
            raise UserError(f"the {name} has no tokens under the tokenizer of {model}")
        with hardware.evaluating(scorer):
            scores = score(cast(LanguageModel, scorer), tokens, tokenizer, reading)
        results[name] = text.size(tokenizer).added_to(scores)

    protocol: Results = {"tokenizer": str(model), "length": reading.length, "carry_state": False}
    if reading.overlap:
        protocol["stride"] = reading.stride
    if has_documents:
        protocol["reset_at_documents"] = resets
    if file is None:
        results["fingerprints"] = {"data": experiment.fingerprint}
    return results | {
        "model": str(model),
        "revision": scorer.revision,
        "parameters": sum(parameter.numel() for parameter in scorer.parameters()),
        "protocol": protocol | {"precision": "float32"},
    }


def _open(like: FilePath, overrides: Sequence[str], trust_code: bool) -> TextExperiment:
    if Path(like).expanduser().is_dir():
        experiment = open_stored(Run(like), overrides, trust_code)
    else:
        experiment = open_experiment(read_config(like, overrides))
    if not isinstance(experiment, TextExperiment):
        raise UserError(f"a pretrained model scores text, not {experiment.config.task.kind}")
    return experiment


def _texts(
    experiment: TextExperiment, keys: Sequence[str], file: FilePath | None, split: str | None
) -> dict[str, OriginalText]:
    splits = chosen_splits(split, file)
    if file is not None:
        return {"text": scored_text(Path(file), experiment.tokenizer, experiment.settings, keys)}
    if experiment.stored:
        experiment.require_same_data(keys)
    return {name: experiment.corpus.texts[name] for name in splits}


def _reading(experiment: TextExperiment, longest: int | None, keys: Sequence[str]) -> Reading:
    """The run's own windows. In the place of carried state, long windows that overlap by half."""
    length, stride = experiment.evaluation.length, experiment.evaluation.stride
    if experiment.evaluation.carry_state:
        if "eval.length" not in keys:
            length = min(longest or TOKENS_AT_ONCE, TOKENS_AT_ONCE)
        stride = max(1, length // 2)
        note("The run carries its state, which this model cannot do, so it reads sliding windows.")
    if longest and length > longest:
        raise UserError(f"this model reads at most {longest:,} tokens, so lower eval.length")
    batch_size = experiment.config.eval.batch_size if "eval.batch_size" in keys else None
    return Reading(length, batch_size or max(1, TOKENS_AT_ONCE // length), False, stride=stride)
