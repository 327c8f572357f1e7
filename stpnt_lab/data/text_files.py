"""Reading text files of any size, a piece at a time."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import charset_normalizer

from stpnt_lab.messages import UserError

PIECE = 2**16
ENCODING_SAMPLE = 2**24
# Offered every code page, the detector takes Western text for Baltic, and some UTF-8 for Korean.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]

_BEFORE_LAST_SPACE = re.compile(r".*\S(?=\s)", re.DOTALL)


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        sample = bytearray(file.read(ENCODING_SAMPLE))
        while not sample[-1:].isascii() and (more := file.read(4)):  # end on a whole character
            sample += more
    match = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS).best()
    if match is None:
        raise UserError(
            f"{path} does not read as UTF-8, UTF-16, UTF-32 or Windows-1252 text. "
            "If it is text, name its encoding, as in task.encoding=cp1251"
        )
    return match.encoding


def read_pieces(path: Path, encoding: str) -> Iterator[str]:
    """The file's text with no BOM and "\\n" for every line end."""
    try:
        with path.open(encoding=encoding) as file:
            yield file.read(PIECE).removeprefix("\ufeff")
            yield from iter(lambda: file.read(PIECE), "")
    except UnicodeError as error:
        raise UserError(f"{path} is not all {encoding} ({error}); set task.encoding") from None


def between(pieces: Iterable[str], start: int, end: int) -> Iterator[str]:
    """Characters `start` to `end` of the text."""
    seen = 0
    for piece in pieces:
        if seen >= end:
            return
        if seen + len(piece) > start:
            yield piece[max(0, start - seen) : end - seen]
        seen += len(piece)


def whole_words(pieces: Iterable[str]) -> Iterator[str]:
    """The same text, cut only after a line or before a space, where no token can cross the cut."""
    rest = ""
    for piece in pieces:
        text = rest + piece
        cut = text.rfind("\n") + 1
        if not cut and len(text) > PIECE:
            words = _BEFORE_LAST_SPACE.match(text)
            cut = words.end() if words else len(text)
        if cut:
            yield text[:cut]
        rest = text[cut:]
    if rest:
        yield rest
