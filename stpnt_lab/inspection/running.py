"""`stpnt inspect`: run a trained and an untrained model over a text, and show what they did."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from stpnt import LanguageModel, Trace
from stpnt.protocols import Scores
from stpnt_lab import figures
from stpnt_lab.config import Config
from stpnt_lab.data.corpus import file_tokens
from stpnt_lab.experiment import evaluation_reading, prepare
from stpnt_lab.files import remove_outputs, write
from stpnt_lab.hardware import evaluating
from stpnt_lab.inspection import drawing, measures
from stpnt_lab.inspection.page import page_data
from stpnt_lab.messages import UserError
from stpnt_lab.models.building import build_model
from stpnt_lab.pages import write_csv, write_page
from stpnt_lab.reports.tables import Table
from stpnt_lab.run_folder import Run
from stpnt_lab.trained import load_as, trusted_config
from tasks.text import Tokens, score, trace_stream, unknown_share
from tasks.tokenizer import Tokenizer

MAX_TOKENS, MAX_FILE_BYTES = 1_000_000, 2**25
DEFAULT_TOKENS = 20_000
ARRAYS_VERSION = 1
FROZEN = {
    "as trained": (),
    "λ frozen": ("decay",),
    "γ frozen": ("gain",),
    "both frozen": ("decay", "gain"),
}


@dataclass(frozen=True)
class Inspection:
    tokens: list[str]
    arrays: measures.Arrays
    """[tokens, heads] by name: `0.decay`, `0.gain`, `0.write`, `0.window`, ..."""
    untrained: measures.Arrays
    losses: Any
    """Of predicting each token; None for a toy task."""
    token_means: pd.DataFrame
    worth: pd.DataFrame
    """Scores with the gates frozen at their means."""
    figures: dict[str, Figure]
    notes: list[str]

    @property
    def figure(self) -> Figure:
        return self.figures["gates"]

    def save(self, folder: str | os.PathLike[str], title: str = "λ and γ") -> Path:
        """Write the arrays, tables, figures and page, and return the path of the page."""
        folder, buffer = Path(folder), io.BytesIO()
        remove_outputs(folder, "layer-*", "articles", "worth")
        stored = self.arrays | {f"untrained.{name}": x for name, x in self.untrained.items()}
        stored |= {"tokens": np.array(self.tokens), "format_version": np.array(ARRAYS_VERSION)}
        stored |= {} if self.losses is None else {"loss": self.losses}
        np.savez(buffer, allow_pickle=False, **stored)
        write(folder / "arrays.npz", buffer.getbuffer())
        write_csv(folder / "tokens.csv", self.token_means)

        caption = "Each head's λ or γ is held at its mean, with no retraining."
        shown = self.worth.map(lambda x: f"{x:.4f}" if isinstance(x, float) else x)
        worth = [Table("worth", "What the gates are worth", caption, shown, self.worth)]
        for table in (worth := worth if len(self.worth) else []):
            table.save(folder)
        captions = {"gates": "Every layer and head", "articles": "λ around the start of an article"}
        drawn = [
            (captions.get(name, name.replace("-", " ").title()), figures.save(figure, folder, name))
            for name, figure in self.figures.items()
        ]
        write_page(
            folder / "text.html", "inspection.html", title=title, tables=worth, figures=drawn,
            notes=self.notes,
            data=page_data(self.tokens, self.arrays, self.untrained, self.losses, self.token_means),
            min_count=_min_count(self.tokens), appendix=[],
        )  # fmt: skip
        return folder / "text.html"


def inspect(
    run: str | os.PathLike[str],
    text: str | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    tokens: int = DEFAULT_TOKENS,
    start: int = 0,
    shown: int = 64,
    device: str = "auto",
    trust_code: bool = False,
) -> Inspection:
    """Read `text`, or `file`, or else so many `tokens` of validation, as the run is evaluated.

    The figures show `shown` tokens from `start` on; all else covers the whole text.
    """
    run = Run(run)
    config = trusted_config(run, [f"device={device}"], trust_code)
    model, tokenizer = load_as(run, config)
    if not 1 <= tokens <= MAX_TOKENS:
        raise UserError(f"inspect reads 1 to {MAX_TOKENS:,} tokens")
    ids = _tokens(config, tokenizer, text, file, tokens)
    if not 0 <= start < len(ids) or not 1 <= shown <= 400:
        raise UserError(f"start must be below the {len(ids):,} tokens read, and shown 1 to 400")
    reading, is_text = evaluation_reading(config), config.task.kind == "text"
    reset_every = None if reading.carry_state else reading.length
    stream = np.concatenate([np.array(tokenizer.lead, ids.dtype), ids])

    def observe(subject: LanguageModel) -> tuple[Any, Trace, measures.Arrays]:
        with evaluating(subject):
            losses, trace = trace_stream(subject, stream, reset_every)
        arrays = {name: x[-len(ids) :] for name, x in measures.measures(trace, reset_every).items()}
        return losses.numpy(), trace, arrays

    losses, trace, arrays = observe(model)
    if not arrays:
        raise UserError(f"no layer of {run.folder} leaves a trace, so there is nothing to show")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        untrained = observe(build_model(config, tokenizer.vocab_size).to(model.head.device))[2]

    if is_text:
        worth = _worth(model, trace, lambda subject: score(subject, ids, tokenizer, reading))
    else:
        task = prepare(config, tokenizer).task
        with evaluating(model):  # the means, too, come from the examples that are scored
            examples = _tokens(config, tokenizer, None, None, DEFAULT_TOKENS)
            trace = trace_stream(model, examples, reset_every)[1]
        worth = _worth(model, trace, lambda subject: task.evaluate(subject, "valid"))
    spelt = tokenizer.spell(ids.tolist())
    means = measures.token_means(spelt, arrays, _min_count(spelt))
    drawn = _draw(spelt, arrays, untrained, slice(start, start + shown))
    state = f"reset every {reset_every:,} tokens" if reset_every else "carried throughout"
    notes = [f"{len(ids):,} tokens, {unknown_share(ids, tokenizer):.2%} unknown; state {state}."]
    if worth.empty:
        notes.append("The context window and frozen gates are for plastic attention layers only.")
    losses = losses if is_text else None
    return Inspection(spelt, arrays, untrained, losses, means, worth, drawn, notes)


def _min_count(tokens: list[str]) -> int:
    return min(20, 1 + len(tokens) // 2000)


def _tokens(
    config: Config, tokenizer: Tokenizer, text: str | None, file: Any, count: int
) -> Tokens:
    if text is not None and file is not None:
        raise UserError("give a text or a file, not both")
    if text is None and file is None:
        task: Any = prepare(config, tokenizer).task
        valid = task.splits["valid"] if tokenizer.lead else task.examples("valid").inputs.flatten()
        return np.array(valid[:count], np.int64)
    if (len(text) if text is not None else Path(file).stat().st_size) > MAX_FILE_BYTES:
        raise UserError(f"inspect reads up to {MAX_TOKENS:,} tokens, from up to 32 MiB of text")
    try:
        if text is not None:
            ids: Tokens = np.array(tokenizer.encode(text), np.int64)
        else:
            ids = file_tokens(Path(file), tokenizer, None)
    except Exception as error:
        if tokenizer.lead or isinstance(error, UserError | OSError):
            raise
        raise UserError(f"the task's only symbols are {tokenizer.vocabulary()[:300]}") from error
    if not 0 < len(ids) <= MAX_TOKENS:
        raise UserError(f"inspect reads 1 to {MAX_TOKENS:,} tokens, and this text has {len(ids):,}")
    return ids


def _worth(model: LanguageModel, trace: Trace, scores: Callable[[LanguageModel], Scores]) -> Any:
    rows = []
    for name, frozen in FROZEN.items() if measures.plastic_layers(model) else ():
        subject = measures.with_frozen_gates(model, trace, frozen)
        with evaluating(subject):
            result = scores(subject)
        keys = ("loss", "accuracy" if "accuracy" in result else "perplexity")
        rows.append({"gates": name} | {key: result[key] for key in keys})
    return pd.DataFrame(rows)


def _draw(tokens: list[str], arrays: Any, untrained: Any, span: slice) -> dict[str, Figure]:
    with figures.style():
        drawn = {"gates": drawing.overview(tokens, arrays, span)}
        for layer in filter(None, dict.fromkeys(name.rpartition(".")[0] for name in arrays)):
            drawn[f"layer-{layer}"] = drawing.one_layer(tokens, arrays, untrained, layer, span)
        if measures.by_layer(arrays, "decay") and len(starts := measures.article_starts(tokens)):
            drawn["articles"] = drawing.around_articles(arrays, starts)
    return drawn
