"""Using a trained run: loading it, scoring it, and sampling from it."""

import math
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stpnt import LanguageModel, Trace
from stpnt.sampling import sample
from stpnt_lab.config import Config
from stpnt_lab.config.reading import key_of
from stpnt_lab.data.corpus import load_corpus
from stpnt_lab.data.text_files import encoding_of, read_pieces, whole_words
from stpnt_lab.experiment import evaluation_reading, protocol
from stpnt_lab.hardware import evaluating, keep_freed_memory, pick_device
from stpnt_lab.messages import UserError, note
from stpnt_lab.models import custom
from stpnt_lab.models.building import build_model, load_weights
from stpnt_lab.models.layers import custom_references
from stpnt_lab.run_folder import Run
from tasks.text import Reading, read, score
from tasks.tokenizer import Tokenizer

RunPath = str | os.PathLike[str]

EVALUATION_KEYS = ("device", "model.backend", "task.path", "task.encoding")
TRACING_BLOCK = 4096


class TextTrace(NamedTuple):
    """Row t of each tensor belongs to `tokens[t]`."""

    tokens: list[str]
    losses: Tensor
    """The loss of predicting each token, in nats."""
    trace: Trace
    """What each layer did on reading it, such as `0.decay` [tokens, heads]."""


class Trained(NamedTuple):
    model: LanguageModel
    tokenizer: Tokenizer

    def generate(
        self,
        prompt: str = "",
        tokens: int = 200,
        temperature: float = 0.8,
        top_k: int | None = None,
        seed: int = 0,
    ) -> str:
        """The prompt, followed by `tokens` sampled tokens."""
        if not 0 <= temperature < math.inf:
            raise UserError(f"the temperature must be 0 or more, not {temperature}")
        if tokens < 0 or (top_k is not None and top_k < 1):
            raise UserError("tokens must be 0 or more, and top-k 1 or more")
        given = self.tokenizer.encode(prompt)
        if unknown := given.count(self.tokenizer.unknown):  # type: ignore[arg-type]
            note(f"{unknown} of the prompt's {len(given)} tokens are not in the vocabulary.")
        with evaluating(self.model):
            stream = sample(self.model, [self.tokenizer.start, *given], temperature, top_k, seed)
            return prompt + self.tokenizer.decode(list(islice(stream, tokens)))

    def trace(self, text: str, length: int | None = None) -> TextTrace:
        """Each token's loss and trace. The state is carried, or reset every `length` tokens."""
        ids = self.tokenizer.encode(text)
        if not ids:
            raise UserError("the text has no tokens")
        length = length or self.model.max_length
        reading = Reading(length or 1, max(1, TRACING_BLOCK // (length or 1)), length is None)
        start = self.tokenizer.start
        with evaluating(self.model):
            # One more step reads the last token; the first step read only `start`.
            losses, traces = zip(
                *read(self.model, np.array([*ids, start]), start, reading), strict=True
            )
        return TextTrace(
            [self.tokenizer.decode([token]) for token in ids],
            torch.cat(losses)[:-1].cpu(),
            {name: torch.cat([part[name] for part in traces])[1:].cpu() for name in traces[0]},
        )


def load(run: RunPath, device: str | torch.device = "auto", trust_code: bool = False) -> Trained:
    """`model, tokenizer = load(run)`: the best weights, in evaluation mode.

    A run with a layer or gate of its own runs that code, and so needs `trust_code=True`.
    """
    run = Run(run)
    config = run.config()
    config.device = str(device)
    return _load(run, config, trust_code)


def evaluate(
    run: RunPath,
    overrides: Sequence[str] = (),
    text: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Scores under `valid` and `test`, or under `text` for the whole of that file.

    `overrides` set the protocol, as in `eval.length=512`. The run folder is left as it is.
    """
    run = Run(run)
    config = run.config(["device=auto", *overrides])
    keys = [key_of(override) for override in overrides]
    for key in keys:
        if key not in EVALUATION_KEYS and key.partition(".")[0] != "eval":
            raise UserError(
                f"{key} was fixed in training. Evaluation takes eval.length, eval.carry_state, "
                f"eval.batch_size, {', '.join(EVALUATION_KEYS)}"
            )
    if "eval.length" in keys and evaluation_reading(config).carry_state:
        note("With carried state the length changes nothing; add eval.carry_state=false to reset.")
    model, tokenizer = _load(run, config, trust_code)

    if text is not None:
        streams, facts = {"text": _tokens_of(Path(text), config, tokenizer)}, {}
    else:
        corpus = load_corpus(config.task, tokenizer)
        if corpus.fingerprint != run.manifest["data"]:
            if "task.path" not in keys:
                raise UserError(
                    f"the data changed since {run.folder} was trained. "
                    "To score it all the same, name it with task.path or --text"
                )
            note("This is not the data that the run was trained on.")
        streams = {split: corpus.splits[split] for split in ("valid", "test")}
        facts = {"fingerprints": {"data": corpus.fingerprint}}

    keep_freed_memory()
    reading = evaluation_reading(config)
    with evaluating(model):
        scores = {name: score(model, ids, tokenizer, reading) for name, ids in streams.items()}
    return scores | {"protocol": protocol(config)} | facts


def _tokens_of(path: Path, config: Config, tokenizer: Tokenizer) -> Any:
    pieces = whole_words(read_pieces(path, config.task.encoding or encoding_of(path)))
    tokens = [tokenizer.encode_pieces([piece]) for piece in pieces]
    if not any(map(len, tokens)):
        raise UserError(f"{path} has no tokens")
    return np.concatenate(tokens)


def _load(run: Run, config: Config, trust_code: bool) -> Trained:
    device = pick_device(config.device)
    for entry, key in custom_references(config):
        if not trust_code:
            raise UserError(
                f"{run.folder} uses code of its own, {entry[key]}. If you trust it, "
                f"add --trust-code (in Python, trust_code=True). There is a copy in {run.code}"
            )
        entry[key] = custom.in_run(entry[key], run.code)
    tokenizer = run.tokenizer()
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        model = build_model(config, tokenizer.vocab_size)
    load_weights(model, run)
    return Trained(model.to(device).eval(), tokenizer)
