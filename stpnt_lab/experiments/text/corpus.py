"""A corpus as tokens: split, tokenized once, cached and memory-mapped."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from stpnt_lab.experiments.text.checksums import is_intact, is_sealed, seal, unseal
from stpnt_lab.experiments.text.documents import SHARDS_FOLDER, Documents
from stpnt_lab.experiments.text.original_text import OriginalText, stored_text, text_file
from stpnt_lab.experiments.text.ready_tokenizers import ready_tokenizer
from stpnt_lab.experiments.text.settings import TextSettings
from stpnt_lab.experiments.text.sources import Source, find_source
from stpnt_lab.experiments.text.token_files import HELD_OUT, SPLITS, map_tokens, read_tokens
from stpnt_lab.files import PARTIAL, cache_folder, short_hash, write
from stpnt_lab.messages import note
from tasks.text import Tokens
from tasks.text_size import TextSize
from tasks.tokenizer import Tokenizer, fit_tokenizer

CACHE_VERSION = 4
TOKEN_FILES = ("index.json", *(f"{split}.bin" for split in SPLITS), "valid.jsonl", "test.jsonl")
TOKENIZER_FILE = "tokenizer-and-end.json"
READING_KEYS = {"column", "encoding", "format", "valid_share", "test_share", "max_tokens"}
USUAL_TOKENS = {("wikitext-2", "word"): 2_551_843}


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, Tokens]
    tokenizer: Tokenizer
    fingerprint: str
    """Of the tokenizer and the tokens, so the same for the same text however it was saved."""
    encodings: list[str]
    """Those in which its files were read. For documents, only one that the config names."""
    in_training: dict[str, float]
    """The share of the `valid` and of the `test` text that also stands in the training text."""
    texts: dict[str, OriginalText]
    """What the `valid` and the `test` tokens stand for."""
    sizes: dict[str, TextSize]
    """Of those two texts."""


def load_corpus(task: TextSettings, given: Tokenizer | None = None) -> Corpus:
    """With the tokenizer that the task names, unless one is given."""
    source = find_source(task)
    text = [type(source).__name__, source.stamp, task.model_dump(include=READING_KEYS)]
    tokenizer = given or _tokenizer(task, source, text)
    recipe = [text, task.valid_tokens, task.test_tokens, tokenizer.saved, tokenizer.end_of_text]
    folder = _cached("tokens", recipe, TOKEN_FILES, lambda x: _tokenize(source, tokenizer, x))
    shutil.rmtree(folder / SHARDS_FOLDER, ignore_errors=True)  # until now, a kill resumes from them
    index = json.loads((folder / "index.json").read_bytes())
    splits = {split: map_tokens(folder, split, tokenizer) for split in SPLITS}

    total = sum(map(len, splits.values()))
    usual = USUAL_TOKENS.get((str(task.corpus), task.tokenizer), total)
    if total != usual and given is None and not any(map(task.most_tokens, SPLITS)):
        note(f"This copy of {task.corpus} has {total:,} tokens, where the usual one has {usual:,}")
    return Corpus(
        splits,
        tokenizer,
        index["fingerprint"],
        source.encodings,
        index["in_training"],
        _texts(source, folder),
        {split: TextSize(**size) for split, size in index["sizes"].items()},
    )


def _texts(source: Source, folder: Path) -> dict[str, OriginalText]:
    has_documents = isinstance(source, Documents)
    return {split: stored_text(text_file(folder, split), has_documents) for split in HELD_OUT}


def _cached(kind: str, recipe: object, names: Sequence[str], make: Callable[[Path], None]) -> Path:
    """The folder in which `make` has written these files, now or earlier."""
    key = short_hash(json.dumps([CACHE_VERSION, recipe], sort_keys=True), 32)
    folder = cache_folder() / kind / key
    if not is_intact(folder, names):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # processes that start together do the work once
            if not is_intact(folder, names):
                if is_sealed(folder):
                    note(f"The files in {folder} are damaged, and will be made again.")
                    unseal(folder)
                for leftover in folder.glob(f".*{PARTIAL}"):
                    leftover.unlink()
                make(folder)
                seal(folder, names)
    return folder


def _tokenizer(task: TextSettings, source: Source, text: object) -> Tokenizer:
    """Cached, so that a second start needs no fitting and no network."""
    for_documents = isinstance(source, Documents)
    if Path(task.tokenizer).is_absolute():
        return ready_tokenizer(task.tokenizer, task.end_of_text, for_documents)

    def make(folder: Path) -> None:
        if task.fits_tokenizer:
            pieces = source.training_text()
            made = fit_tokenizer(task.tokenizer, pieces, task.vocab_size, for_documents)
        else:
            made = ready_tokenizer(task.tokenizer, task.end_of_text, for_documents)
        write(folder / TOKENIZER_FILE, json.dumps([made.saved, made.end_of_text]))

    inputs = [text, task.vocab_size] if task.fits_tokenizer else [task.end_of_text, for_documents]
    folder = _cached("tokenizers", [task.tokenizer, inputs], [TOKENIZER_FILE], make)
    return Tokenizer(*json.loads((folder / TOKENIZER_FILE).read_bytes()))


def _tokenize(source: Source, tokenizer: Tokenizer, folder: Path) -> None:
    in_training = source.write_tokens(tokenizer, folder)
    fingerprint = hashlib.sha256(tokenizer.vocabulary().encode())
    for split in SPLITS:
        size = 0
        for tokens in read_tokens(folder, split, tokenizer):
            fingerprint.update(tokens.data)
            size += len(tokens)
        fingerprint.update(f"{split} {size}".encode())
    sizes = {split: asdict(text.size(tokenizer)) for split, text in _texts(source, folder).items()}
    index = {"fingerprint": fingerprint.hexdigest(), "in_training": in_training, "sizes": sizes}
    write(folder / "index.json", json.dumps(index))
