"""Tokenizing documents on every core into shards, from the last of which a killed job resumes."""

import hashlib
import json
import mmap
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stpnt_lab.experiments.text.checksums import is_intact, seal
from stpnt_lab.experiments.text.rows import Part
from stpnt_lab.experiments.text.token_files import token_dtype
from stpnt_lab.experiments.text.token_progress import token_progress
from stpnt_lab.files import atomic, write
from stpnt_lab.messages import note
from stpnt_lab.text_files import slices
from tasks.text import Tokens
from tasks.tokenizer import Tokenizer

SHARD_TOKENS = 2**23
BATCH_CHARACTERS = 2**21
ROW_CHARACTERS = 64  # what a row counts for besides its text, or short rows would fill the memory
MOST_THREADS = 8  # each holds a batch, and `tokenizers` spreads each batch over all cores
SHARD_FILES = ("tokens.bin", "index.bin", "end.json")
INDEX = np.dtype([("order", "<u8"), ("hash", "<u8"), ("start", "<i8"), ("length", "<i8")])


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


@dataclass
class Position:
    """How far a split has been read."""

    part: int = 0
    row: int = 0
    documents: int = 0
    tokens: int = 0
    empty_rows: int = 0
    first_empty_row: str = ""
    is_final: bool = False


@dataclass(frozen=True)
class Shard:
    """Documents sorted by `order`, a random number that is their place in the shuffled corpus."""

    folder: Path
    dtype: np.dtype

    @property
    def index(self) -> NDArray[np.void]:
        return _mapped(self.folder / "index.bin", INDEX)

    @property
    def tokens(self) -> Tokens:
        return _mapped(self.folder / "tokens.bin", self.dtype)

    @property
    def end(self) -> Position:
        return Position(**json.loads((self.folder / "end.json").read_bytes()))


def _mapped(path: Path, dtype: np.dtype) -> np.ndarray:
    """Far quicker to open than `np.memmap`, and shuffling opens each shard hundreds of times."""
    if not path.stat().st_size:
        return np.zeros(0, dtype)
    with path.open("rb", buffering=0) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype)


class _Row(NamedTuple):
    part: int
    number: int
    text: str


class _Document(NamedTuple):
    hash: int
    tokens: Tokens


type _Tokenized = tuple[_Row, _Document | None]


def write_shards(
    parts: Sequence[Part], tokenizer: Tokenizer, most_tokens: int | None, folder: Path
) -> list[Shard]:
    """Stops after the document that reaches `most_tokens`."""
    places = (Shard(folder / str(number), token_dtype(tokenizer)) for number in count())
    shards: list[Shard] = []
    while is_intact((shard := next(places)).folder, SHARD_FILES):
        shards.append(shard)
    position = shards[-1].end if shards else Position()
    if position.is_final:
        return shards
    if shards:
        note(f"Resuming tokenizing after {position.tokens:,} tokens.")

    documents: list[_Document] = []
    saved_tokens = position.tokens
    batches = _batches(_rows(parts, position.part, position.row), lambda row: len(row.text))
    with (
        token_progress(folder.name, most_tokens, position.tokens) as progress,
        closing(_tokenize_ahead(batches, tokenizer)) as tokenized,
    ):
        for row, document in tokenized:
            position.part, position.row = row.part, row.number
            if document is None:
                if not position.empty_rows:
                    position.first_empty_row = f"row {row.number:,} of {parts[row.part].name}"
                position.empty_rows += 1
                continue
            documents.append(document)
            position.documents += 1
            position.tokens += len(document.tokens)
            progress.update(len(document.tokens))
            if most_tokens and position.tokens >= most_tokens:
                break
            if position.tokens - saved_tokens >= SHARD_TOKENS:
                _save(documents, position, shard)
                shards.append(shard)
                shard, documents, saved_tokens = next(places), [], position.tokens
    position.is_final = True
    _save(documents, position, shard)
    return [*shards, shard]


def _rows(parts: Sequence[Part], first_part: int, rows_done: int) -> Iterator[_Row]:
    for part in range(first_part, len(parts)):
        skipped = rows_done if part == first_part else 0
        for number, text in islice(enumerate(parts[part].rows(), 1), skipped, None):
            yield _Row(part, number, text)


def _batches[T](items: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += characters(item) + ROW_CHARACTERS
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _tokenize_ahead(batches: Iterable[list[_Row]], tokenizer: Tokenizer) -> Generator[_Tokenized]:
    """In order. Before Python 3.14, `Executor.map` would first read the whole corpus."""
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    pending: deque[Future[list[_Tokenized]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for batch in batches:
            pending.append(pool.submit(_tokenize, batch, tokenizer))
            if len(pending) > threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _tokenize(batch: list[_Row], tokenizer: Tokenizer) -> list[_Tokenized]:
    dtype = token_dtype(tokenizer)
    end = np.array([tokenizer.end_of_text], dtype)
    pieces = [list(tokenizer.recut(slices(row.text))) for row in batch]
    encoded = _encode((piece for own in pieces for piece in own), tokenizer)
    tokenized: list[_Tokenized] = []
    for row, own in zip(batch, pieces, strict=True):
        tokens = np.concatenate([*islice(encoded, len(own)), end], dtype=dtype, casting="unsafe")
        tokenized.append((row, _Document(hash_of(row.text), tokens) if row.text.strip() else None))
    return tokenized


def _encode(pieces: Iterable[str], tokenizer: Tokenizer) -> Iterator[Tokens]:
    """A batch at a time, even of one huge row: the library takes over 100 bytes a token."""
    for some in _batches(pieces, len):
        tokens, lengths = tokenizer.encode_each(some)
        yield from np.split(tokens, np.cumsum(lengths))[:-1]


def _save(documents: list[_Document], end: Position, shard: Shard) -> None:
    # From the documents' numbers, so that the order is the same however the corpus was sharded.
    random = np.random.PCG64(0).advance(end.documents - len(documents))
    order = random.random_raw(len(documents))
    documents = [documents[number] for number in np.argsort(order)]
    index = np.zeros(len(documents), INDEX)
    index["order"] = np.sort(order)
    index["hash"] = [document.hash for document in documents]
    index["length"] = [len(document.tokens) for document in documents]
    index["start"] = np.cumsum(index["length"]) - index["length"]
    with atomic(shard.folder / "tokens.bin") as file:
        file.writelines(document.tokens.data for document in documents)
    write(shard.folder / "index.bin", index.tobytes())
    write(shard.folder / "end.json", json.dumps(asdict(end)))
    seal(shard.folder, SHARD_FILES)
