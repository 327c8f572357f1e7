"""A file that `stpnt evaluate --text` scores in full."""

from collections.abc import Sequence
from pathlib import Path

from stpnt_lab.experiments.text.formats import format_of
from stpnt_lab.experiments.text.original_text import OriginalText
from stpnt_lab.experiments.text.rows import file_part
from stpnt_lab.experiments.text.settings import TextSettings
from stpnt_lab.messages import UserError
from stpnt_lab.text_files import encoding_of, read_pieces, slices
from tasks.text import Tokens
from tasks.tokenizer import Tokenizer


def scored_tokens(
    file: Path, tokenizer: Tokenizer, task: TextSettings, overridden: Sequence[str]
) -> Tokens:
    return tokens_of(scored_text(file, tokenizer, task, overridden), tokenizer, file)


def tokens_of(text: OriginalText, tokenizer: Tokenizer, file: Path) -> Tokens:
    if not len(tokens := text.tokens(tokenizer)):
        raise UserError(f"{file} has no tokens")
    return tokens


def scored_text(
    file: Path, tokenizer: Tokenizer, task: TextSettings, overridden: Sequence[str]
) -> OriginalText:
    """A table's rows are read in order, as documents or as lines."""
    if not file.is_file():
        raise UserError(f"there is no file at {file}")
    # The corpus's encoding and format say nothing of this file, but raw text stays raw.
    encoding = task.encoding if "task.encoding" in overridden else None
    kind = task.format if "task.format" in overridden or task.format == "text" else None
    kind = kind or format_of(file)
    if kind == "text":
        pieces = list(read_pieces(file, encoding or encoding_of(file)))
        return OriginalText(lambda: [pieces], has_documents=False)

    rows = list(file_part(file, kind, task.model_copy(update={"encoding": encoding})).rows())
    if not any(map(str.strip, rows)):
        raise UserError(f"{file} has no tokens")
    if tokenizer.end_of_text is None or task.documents is False:
        lines = "".join(row.removesuffix("\n") + "\n" for row in rows)
        return OriginalText(lambda: [slices(lines)], has_documents=False)
    return OriginalText(lambda: map(slices, filter(str.strip, rows)), has_documents=True)
