"""Tokenizers of the `tokenizers` library, and fitting character, word and BPE ones to a text."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from tasks.distinct_words import Encoded, WordEncoder, keeps_words_apart

UNKNOWN, END_OF_LINE, END_OF_TEXT = "<unk>", "<eos>", "<|endoftext|>"
DEFAULT_BPE_SIZE = 4096
SEAM = 128
"""The characters on each side of a cut that are encoded to see whether it changes any token."""
CUTS_TRIED = 32

_WORD_END = re.compile(r"(?<=\w)\W")


class Tokenizer:
    def __init__(self, saved: str, end_of_text: int | None = None) -> None:
        """`saved` is the JSON of a `tokenizers.Tokenizer`.

        `end_of_text` is the token that ends each document. Plain text has none.
        """
        self.saved, self.end_of_text = saved, end_of_text
        self._inner = tokenizers.Tokenizer.from_str(saved)
        # A text that spells out a special token must not end a document.
        self._inner.encode_special_tokens = True
        self.vocab_size: int = max(self._inner.get_vocab().values(), default=-1) + 1
        unknown = getattr(self._inner.model, "unk_token", None) or UNKNOWN
        self.unknown: int | None = self._inner.token_to_id(unknown)
        # A text is read as if a document or a line had just ended, so that its first token is
        # scored too. A toy task has no line ends, and so nothing before its symbols.
        self.lead = self.encode("\n")[-1:] if end_of_text is None else [end_of_text]

    @property
    def start(self) -> int:
        return self.lead[0]

    @property
    def end_of_text_name(self) -> str | None:
        return None if self.end_of_text is None else self._inner.id_to_token(self.end_of_text)

    def id_of(self, token: str) -> int:
        if (number := self._inner.token_to_id(token)) is None:
            raise KeyError(token)
        return number

    def vocabulary(self) -> str:
        """Every token in order, as JSON. Unlike `saved`, the same in any library version."""
        return json.dumps([self._inner.id_to_token(n) for n in range(self.vocab_size)])

    def encode(self, text: str) -> list[int]:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        ids: list[int] = self._inner.encode(text, add_special_tokens=False).ids
        return ids

    def token_ends(self, text: str) -> list[int]:
        """How many characters of a text lie before the end of each of its tokens."""
        return [end for _, end in self._inner.encode(text, add_special_tokens=False).offsets]

    def encode_pieces(self, pieces: Sequence[str]) -> NDArray[np.int32]:
        """The tokens of consecutive pieces of a text, encoded on all cores."""
        return self.encode_each(pieces)[0]

    def encode_each(self, texts: Sequence[str]) -> Encoded:
        """The tokens of all the texts in a row, and how many each has."""
        return self._encoder(texts)

    @cached_property
    def _encoder(self) -> Callable[[Sequence[str]], Encoded]:
        """`WordEncoder` is several times as fast, and has the same result where it is used."""
        is_suited = keeps_words_apart(self._inner.to_str())
        return WordEncoder(self._encode_each) if is_suited else self._encode_each

    def _encode_each(self, texts: Sequence[str]) -> Encoded:
        encodings = self._inner.encode_batch_fast(texts, add_special_tokens=False)
        tokens = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        return tokens, np.fromiter(map(len, encodings), np.int64)

    def recut(self, pieces: Iterable[str]) -> Iterator[str]:
        """Pieces of about the same size, which give the tokens of the whole text one by one."""
        return (piece for piece, _ in self._recut(pieces))

    def beginning(self, pieces: Iterable[str], tokens: int) -> Iterator[str]:
        """The part of a text that its first `tokens` tokens stand for."""
        for piece, covered in self._recut(pieces):
            offsets = self._inner.encode(piece, add_special_tokens=False).offsets
            if tokens <= len(offsets):
                yield piece[: offsets[tokens - 1][1]]
                return
            tokens -= len(offsets)
            yield covered

    def _recut(self, pieces: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each piece to encode, and the text up to the next one, which may have one more space."""
        text = ""
        for piece in pieces:
            seam, text = len(text), text + piece
            if seam > SEAM and len(piece) > SEAM:
                end, start = self._clean_cut(text, seam)
                yield text[:end], text[:start]
                text = text[start:]
        if text:
            yield text, text

    def _clean_cut(self, text: str, near: int) -> tuple[int, int]:
        """Where one piece ends and the next starts. With no clean cut in reach, that is `near`."""
        word_ends = _WORD_END.finditer(text, near, len(text) - SEAM)
        for end in (match.start() for match in islice(word_ends, CUTS_TRIED)):
            first, last = end - SEAM, end + SEAM
            whole, left = self.encode(text[first:last]), self.encode(text[first:end])
            # Some tokenizers put a space before every text, which then stands for this one.
            for start in (end, end + 1) if text[end] == " " else (end,):
                if left + self.encode(text[start:last]) == whole:
                    return end, start
        return near, near

    def spell(self, ids: Sequence[int]) -> list[str]:
        """The text of each token by itself."""
        texts = {token: self._inner.decode([token], False) for token in set(ids)}
        return [texts[token] for token in ids]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._inner.decode(ids)
        return text


def fit_tokenizer(
    kind: str, pieces: Iterable[str], vocab_size: int | None = None, for_documents: bool = False
) -> Tokenizer:
    """`kind` is char, word or bpe. `vocab_size` is the most words to keep, or the size for BPE.

    For documents, the last token of the vocabulary is the end-of-text token.
    """
    reserved = 1 if for_documents else 0
    if kind == "char":
        inner = _fit_characters(pieces)
    elif kind == "word":
        inner = _fit_words(pieces, vocab_size and vocab_size - reserved)
    elif kind == "bpe":
        inner = _fit_bpe(pieces, (vocab_size or DEFAULT_BPE_SIZE) - reserved)
    else:
        raise ValueError(f"kind must be char, word or bpe, not {kind!r}")
    if not for_documents:
        return Tokenizer(inner.to_str())
    name = END_OF_TEXT
    while inner.token_to_id(name) is not None:  # the text has it as a word
        name = f"<{name}>"
    inner.add_special_tokens([name])
    return Tokenizer(inner.to_str(), inner.token_to_id(name))


def symbol_tokenizer(symbols: Sequence[str]) -> Tokenizer:
    """For a toy task. White space is ignored, and may be left out between one-letter symbols."""
    inner = tokenizers.Tokenizer(models.WordLevel(_numbered(symbols), unk_token=UNKNOWN))
    pattern = r"\S" if max(map(len, symbols)) == 1 else r"\S+"
    inner.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
    return Tokenizer(inner.to_str())


def _numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def _fit_characters(pieces: Iterable[str]) -> tokenizers.Tokenizer:
    seen = {"\n"}
    for piece in pieces:
        seen.update(piece)
    # BPE without merges cuts a text into its characters.
    model = models.BPE(_numbered([UNKNOWN, *sorted(seen)]), merges=[], unk_token=UNKNOWN)
    inner = tokenizers.Tokenizer(model)
    inner.decoder = decoders.Fuse()
    return inner


def _fit_words(pieces: Iterable[str], vocab_size: int | None) -> tokenizers.Tokenizer:
    """Words are what white space separates, and each line end is one more, as in WikiText."""
    inner = tokenizers.Tokenizer(models.WordLevel(unk_token=UNKNOWN))
    inner.normalizer = normalizers.Replace("\n", f" {END_OF_LINE} ")
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    inner.decoder = decoders.Sequence(
        [
            decoders.Replace(tokenizers.Regex(r"\A"), " "),
            decoders.Replace(f" {END_OF_LINE}", "\n"),
            decoders.Fuse(),
        ]
    )
    trainer = trainers.WordLevelTrainer(vocab_size=vocab_size or 2**31, show_progress=False)
    inner.train_from_iterator(pieces, trainer)
    ranks = inner.get_vocab()
    by_frequency = sorted(ranks, key=ranks.__getitem__)
    # As ordinary words: the library would cut special tokens out of the middle of other words.
    words = list(_numbered([UNKNOWN, END_OF_LINE, *by_frequency]))[:vocab_size]
    inner.model = models.WordLevel(_numbered(words), unk_token=UNKNOWN)
    return inner


def _fit_bpe(pieces: Iterable[str], vocab_size: int) -> tokenizers.Tokenizer:
    """Over bytes, so nothing is unknown. No token crosses a line end, where pieces are cut."""
    inner = tokenizers.Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split("\n", "isolated"), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    inner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, initial_alphabet=alphabet, show_progress=False
    )
    inner.train_from_iterator(pieces, trainer)
    return inner
