"""Reading text files of any size, a piece at a time."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from stpnt_lab.messages import UserError, note

PIECE = 2**16
ENCODING_SAMPLE = 2**22
# Offered every code page, the detector takes Western text for Baltic or Polish.
OTHER_ENCODINGS = ["utf_16", "utf_32", "cp1252"]

_BEFORE_LAST_SPACE = re.compile(r".*\S(?=\s)", re.DOTALL)


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        sample = bytearray(file.read(ENCODING_SAMPLE))
        while not sample[-1:].isascii() and (more := file.read(4)):  # end on a whole character
            sample += more
    # Valid UTF-8 is UTF-8. The detector goes by looks, and takes some of it for Windows-1252.
    is_utf8 = sample.decode(errors="replace").encode() == sample
    match = None if is_utf8 else from_bytes(sample, cp_isolation=OTHER_ENCODINGS).best()
    encoding = match.encoding if match else "utf_8"
    if not (is_utf8 or match) or "\0" in sample.decode(encoding):
        raise UserError(
            f"{path} does not read as UTF-8, Windows-1252, or UTF-16 or UTF-32 with a BOM. "
            "If it is text, name its encoding, as in task.encoding=cp1251 or utf-16-le"
        )
    if encoding == "cp1252":
        note(f"{path} is not UTF-8, so it is read as Windows-1252. task.encoding changes that")
    return encoding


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
