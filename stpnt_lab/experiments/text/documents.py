"""A corpus of documents: rows or files that are shuffled whole, and never straddle two splits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from stpnt_lab.experiments.text.document_splits import Dealt, HeldOut, surely_training, write_splits
from stpnt_lab.experiments.text.original_text import text_file, write_text
from stpnt_lab.experiments.text.overlap import token_shares_in_training
from stpnt_lab.experiments.text.rows import Part
from stpnt_lab.experiments.text.settings import TextSettings
from stpnt_lab.experiments.text.token_files import HELD_OUT, map_tokens, read_tokens
from stpnt_lab.experiments.text.token_shards import hash_of, write_shards
from stpnt_lab.messages import UserError, note
from stpnt_lab.text_files import slices, whole_words
from tasks.tokenizer import Tokenizer

SHARDS_FOLDER = "shards"
MANY_SHARDS = 12  # from here on, the wait after tokenizing is long enough to need a word
DEFAULT_HELD_OUT = 5_000_000  # tokens, for a split that is cut from the training documents


@dataclass
class Documents:
    task: TextSettings
    stamp: object
    """It changes when the source does."""
    find_parts: Callable[[], dict[str, list[Part]]]
    """Not called while the tokens are in the cache, as it may need the network."""

    @cached_property
    def parts(self) -> dict[str, list[Part]]:
        return self.find_parts()

    @property
    def encodings(self) -> list[str]:
        return [self.task.encoding] if self.task.encoding else []

    @property
    def held_out(self) -> dict[str, HeldOut]:
        """The splits that the source lacks."""
        shares = {"valid": self.task.valid_share, "test": self.task.test_share}
        return {
            split: HeldOut(share, self.task.most_tokens(split) or DEFAULT_HELD_OUT)
            for split, share in shares.items()
            if split not in self.parts
        }

    def training_text(self) -> Iterator[str]:
        for text in surely_training(self._first_texts(), self.held_out):
            yield from whole_words(slices(text))

    def _first_texts(self) -> Iterator[str]:
        """There are no tokens to count yet, so `task.max_tokens` counts characters here."""
        characters = 0
        for part in self.parts["train"]:
            for text in filter(str.strip, part.rows()):
                yield text
                characters += len(text)
                if self.task.max_tokens and characters >= self.task.max_tokens:
                    return

    def write_tokens(self, tokenizer: Tokenizer, folder: Path) -> dict[str, float]:
        if tokenizer.end_of_text is None:
            raise UserError(
                "that run learned plain text, so its tokenizer has no end-of-text token. "
                "Set task.documents=false to join these documents into one text"
            )
        work = folder / SHARDS_FOLDER
        shards = {
            split: write_shards(parts, tokenizer, self.task.most_tokens(split), work / split)
            for split, parts in self.parts.items()
        }
        for split, own in shards.items():
            if (end := own[-1].end).empty_rows:
                note(
                    f"Null or empty rows skipped in {split}: {end.empty_rows:,}. "
                    f"The first is {end.first_empty_row}."
                )
        if len(shards["train"]) >= MANY_SHARDS:
            note("Shuffling the documents, and checking the splits for overlap.")
        caps = {split: self.task.most_tokens(split) for split in HELD_OUT}
        self._write_texts(write_splits(shards, self.held_out, caps, folder), tokenizer, folder)
        tokens_of = partial(read_tokens, folder, tokenizer=tokenizer)
        return token_shares_in_training(tokens_of, self.task.tokenizer == "char")

    def _write_texts(
        self, dealt: dict[str, list[Dealt]], tokenizer: Tokenizer, folder: Path
    ) -> None:
        """Decoding gives back most documents. The others are looked up in the source."""
        texts: dict[int, str] = {}
        for split, documents in dealt.items():
            tokens, end = map_tokens(folder, split, tokenizer), 0
            for document in documents:
                start, end = end, end + document.tokens
                decoded = tokenizer.decode(tokens[start : end - 1].tolist())
                if hash_of(decoded) == document.hash:
                    texts[document.hash] = decoded
        for source in self.parts:
            taken = self.held_out if source == "train" else [source]
            hashes = {document.hash for split in taken for document in dealt[split]}
            texts |= self._look_up(source, hashes - texts.keys())

        def scored(document: Dealt) -> Iterator[str]:
            pieces = slices(texts[document.hash])
            return pieces if document.is_whole else tokenizer.beginning(pieces, document.tokens)

        for split, documents in dealt.items():
            write_text(text_file(folder, split), map(scored, documents))

    def _look_up(self, split: str, hashes: set[int]) -> dict[int, str]:
        """The rows with these hashes. Reading stops at the last of them."""
        found: dict[int, str] = {}
        rows = (row for part in self.parts[split] for row in part.rows())
        while len(found) < len(hashes):
            if (text := next(rows, None)) is None:
                raise UserError("the corpus changed while it was being tokenized")
            if (number := hash_of(text)) in hashes:
                found[number] = text
        return found
