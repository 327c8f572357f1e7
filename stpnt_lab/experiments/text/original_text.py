"""A text as it was before tokenizing, so that it can be measured or given to another tokenizer."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from stpnt_lab.files import atomic
from tasks.text import Tokens
from tasks.text_size import TextSize, measure
from tasks.tokenizer import Tokenizer


@dataclass(frozen=True)
class OriginalText:
    read: Callable[[], Iterable[Iterable[str]]]
    """The pieces of each document. A plain text is one document."""
    has_documents: bool
    """If so, each ends with the end-of-text token."""

    def tokens(self, tokenizer: Tokenizer) -> Tokens:
        parts = [np.zeros(0, np.int32)]
        for pieces in self.read():
            parts += (tokenizer.encode_pieces([piece]) for piece in tokenizer.recut(pieces))
            if self.has_documents:
                parts.append(np.array([tokenizer.end_of_text], np.int32))
        return np.concatenate(parts)

    def size(self, tokenizer: Tokenizer) -> TextSize:
        return measure(self.read(), tokenizer)


def text_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.jsonl"


def write_text(file: Path, documents: Iterable[Iterable[str]]) -> None:
    """One line for each piece, with the number of its document."""
    with atomic(file) as lines:
        for number, pieces in enumerate(documents):
            for piece in pieces:
                lines.write(json.dumps([number, piece], ensure_ascii=False).encode() + b"\n")


def stored_text(file: Path, has_documents: bool) -> OriginalText:
    def read() -> Iterator[Iterator[str]]:
        with file.open("rb") as lines:
            for _, own in groupby(map(json.loads, lines), itemgetter(0)):
                yield (piece for _, piece in own)

    return OriginalText(read, has_documents)
