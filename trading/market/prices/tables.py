"""A text or Parquet file as cells under a header, with the line that each row came from."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes

from trading.market.prices.errors import PriceError, option
from trading.market.prices.names import ROLE, plain

TEXT = pd.ArrowDtype(pa.string())  # its string methods run in C++
PARQUET = (".parquet", ".pq")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_BYTES = 2**30
MAX_COLUMNS = 20_000
HEADER_LINES = 100
SPARE_COLUMNS = 3  # for separators that trail a row, and commas in a footer
LIKE_A_BAR = r"(?:\d[-/.]\w+[-/.]\d|\d{8}).*[,;\t|]\W*\d"

_CORNERS = ("", "price", "attributes")  # what pandas writes above its index of dates


@dataclass
class Table:
    path: Path
    cells: pd.DataFrame  # columns by position, rows by the number that the user sees
    names: list[str]
    tickers: list[str] | None = None  # one a column, from a second header row
    separator: str | None = None

    def at(self, row: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {row}"


def read_table(path: Path, encoding: str | None, close: str | None) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise PriceError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB a file")
    if path.suffix.lower() in PARQUET:
        return _read_parquet(path)
    text = _text(path, encoding)
    lines = text.split("\n", HEADER_LINES)[:HEADER_LINES]
    top, separator = _find_header(path, lines, close)
    names = _split(lines[top], separator)
    if len(names) > MAX_COLUMNS:
        raise PriceError(f"{path} is over the limit of {MAX_COLUMNS:,} columns")
    tickers, first = None, top + 1
    if plain(names[0]) in _CORNERS:
        rows = [(n, _split(line, separator)) for n, line in enumerate(lines)]
        rows = [(n, cells) for n, cells in rows if any(cells)]
        beside = [r for r in rows if r[0] > top][:1] + [r for r in rows if r[0] < top][-1:]
        for n, cells in beside:
            if len(cells) == len(names) and _names_tickers(cells, names):
                names[0], tickers, first = "date", cells, max(first, n + 1)
                break
    # Blanked rather than skipped, so that pandas counts lines as an editor does.
    body = "\n" * first + text[sum(len(line) + 1 for line in lines[:first]) :]
    cells = _cells(path, body, separator, len(names) + SPARE_COLUMNS).iloc[first:]
    return Table(path, cells, names, tickers, separator)


def _text(path: Path, encoding: str | None) -> str:
    raw = path.read_bytes()
    try:
        text = raw.decode(encoding) if encoding else from_bytes(raw, cp_isolation=ENCODINGS).best()
    except (UnicodeError, LookupError) as error:
        raise PriceError(f"{path}: {error}. Change {option('encoding', str(encoding))}") from None
    if text is None or "\0" in (text := str(text)):
        raise PriceError(
            f"{path} does not read as text. Save a workbook as CSV and unpack an archive; "
            f"if it is text, name its encoding, as in {option('encoding', 'utf-16-le')}"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell too long to be a name
        return []
    return [cell.strip() for cell in cells]


def _find_header(path: Path, lines: list[str], close: str | None) -> tuple[int, str]:
    """The line and separator that give the most known column names."""
    known = {**ROLE, plain(close): "close"} if close else ROLE
    best, top, separator = (False, 0), 0, ""
    for n, line in enumerate(lines):
        for mark in ",;\t|":
            if mark in line and (names := [plain(cell) for cell in _split(line, mark)]):
                roles = [known[name] for name in names if known.get(name, "ticker") != "ticker"]
                dated = names[0] in _CORNERS or "date" in roles or "time" in roles
                if roles and (dated, len(roles)) > best:
                    best, top, separator = (dated, len(roles)), n, mark
        if best > (True, 1) and re.search(LIKE_A_BAR, line[:200]):
            break
    if not separator:
        raise PriceError(
            f"{path} has no header in its first {HEADER_LINES} lines. It needs a line of column "
            "names, such as Date,Open,High,Low,Close,Volume, with , ; | or tabs between them"
        )
    for n, line in enumerate(lines[:top]):
        if all(re.search(r"\d", cell) for cell in _split(line, separator)[-2:]) and re.search(
            LIKE_A_BAR, line[:200]
        ):
            raise PriceError(f"{path}, line {n + 1} looks like a bar, but is above the header")
    return top, separator


def _names_tickers(cells: list[str], names: list[str]) -> bool:
    repeats = len(set(names)) < len(names)
    return ROLE.get(plain(cells[0])) == "ticker" or (not cells[0] and all(cells[1:]) and repeats)


def _cells(path: Path, body: str, separator: str, width: int) -> pd.DataFrame:
    try:
        cells = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=separator,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if line := re.search(r"in line (\d+), saw", str(error)):
            raise PriceError(f"{path}, line {line[1]} has more cells than the header") from None
        line = re.search(r"string starting at row (\d+)", str(error))
        problem = f"a quote on line {int(line[1]) + 1} is never closed" if line else error
        raise PriceError(f"{path}: {problem}") from None
    cells.index += 1
    if '"' in body and len(cells) < body.count("\n") + (not body.endswith("\n")):
        breaks = sum(cells[column].str.count("\n") for column in cells)  # inside quoted cells
        cells.index += breaks.cumsum().to_numpy() - breaks.to_numpy()
        for column in cells:
            if (hidden := cells[column].str.contains(r"\n.*" + LIKE_A_BAR)).any():
                raise PriceError(f"{path}: a quote on line {hidden.idxmax()} encloses other bars")
    return cells


def _read_parquet(path: Path) -> Table:
    try:
        frame = pd.read_parquet(path)
        if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
            frame = frame.reset_index(names=[n or "" for n in frame.index.names])
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise PriceError(f"{path} does not read as Parquet: {error}") from None
    levels = [
        list(map(str, frame.columns.get_level_values(n))) for n in range(frame.columns.nlevels)
    ]
    dates = levels[0][:1]
    levels.sort(key=lambda level: -sum(plain(name) in ROLE for name in level[1:]))
    cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(range(1, len(frame) + 1))
    return Table(path, cells, dates + levels[0][1:], levels[1] if levels[1:] else None)


def as_text(column: pd.Series) -> pd.Series:
    if column.dtype != TEXT and not isinstance(column.dtype, pd.StringDtype):
        column = column.astype("string")
    return column.astype(TEXT).fillna("").str.strip()
