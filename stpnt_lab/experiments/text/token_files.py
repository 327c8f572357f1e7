"""The tokens of a split on disk: a flat array, as narrow as the vocabulary allows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tasks.text import Tokens
from tasks.tokenizer import Tokenizer

SPLITS = ("train", "valid", "test")
HELD_OUT = SPLITS[1:]
BLOCK = 2**16


def token_dtype(tokenizer: Tokenizer) -> np.dtype:
    return np.dtype("<u2" if tokenizer.vocab_size <= 2**16 else "<i4")


def token_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.bin"


def map_tokens(folder: Path, split: str, tokenizer: Tokenizer) -> Tokens:
    return np.memmap(token_file(folder, split), token_dtype(tokenizer), "r")


def read_tokens(folder: Path, split: str, tokenizer: Tokenizer) -> Iterator[Tokens]:
    """In blocks. A pass over a memory map would count all of it as memory in use."""
    dtype = token_dtype(tokenizer)
    with token_file(folder, split).open("rb") as file:
        while block := file.read(BLOCK * dtype.itemsize):
            yield np.frombuffer(block, dtype)
