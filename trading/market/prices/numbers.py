"""Numbers as people write them: $1,234.50, 1.234,50 €, 350K."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from trading.market.prices.errors import PriceError, option
from trading.market.prices.tables import Table, as_text

MISSING = ["", "-", "--", "–", "—", ".", "null", "nan", "na", "n/a", "#n/a", "none", "<na>"]
UNITS = "$€£¥₹%+ \u00a0\u202f"
GROUPING = " '’\u00a0\u202f"
POWERS = {"k": "e3", "m": "e6", "b": "e9"}
OTHER_MARK = {".": ",", ",": "."}


def _grammar(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}{GROUPING}]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}"  # India groups by two
    return rf"^-?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+|[kmb])?$"


NUMBER = {mark: _grammar(mark) for mark in OTHER_MARK}


def _bare(column: pd.Series) -> pd.Series:
    return as_text(column).str.strip(UNITS).str.lower()


def is_number(cell: object) -> bool:
    return any(re.match(number, str(cell).strip(UNITS).lower()) for number in NUMBER.values())


def decimal_mark(table: Table, columns: Iterable[pd.Series]) -> str:
    """The mark of the first number that reads only one way. All the rest must then agree."""
    written = [column for column in columns if column.dtype.kind not in "iuf"]
    doubtful = None
    for column in [column.iloc[:50] for column in written] + written:
        text = _bare(column)
        point, comma = (text.str.contains(NUMBER[mark]).to_numpy(bool) for mark in ".,")
        if (point != comma).any():
            return "." if point[(point != comma).argmax()] else ","
        # Where commas part the cells, 1.234 is a decimal. A quoted "1,234" may be either.
        marked = text[point & text.str.contains("," if table.separator == "," else "[.,]")]
        if doubtful is None and len(marked):
            doubtful = f"{table.at(marked.index[0])}: the mark in {marked.iloc[0]!r}"
    if doubtful:
        raise PriceError(
            f"{doubtful} may be a decimal mark or part thousands, and no other number tells. "
            f'Name the decimal mark: {option("decimal", ".")}, or ","'
        )
    return "."


def read_numbers(table: Table, column: pd.Series, mark: str) -> np.ndarray:
    """The column as floats, NaN where it says that it has no value."""
    if column.dtype.kind in "iufb":
        values = column.to_numpy(float, na_value=np.nan)
        wrong = np.isinf(values)
    else:
        text = _bare(column)
        valid = text.str.contains(NUMBER[mark]).to_numpy(bool)
        digits = text if valid.all() else text.where(valid, "nan")
        plain = {OTHER_MARK[mark]: "", mark: ".", **dict.fromkeys(GROUPING, ""), **POWERS}
        written = digits.array.__arrow_array__()
        present = b"".join(bytes(chunk.buffers()[2] or b"") for chunk in written.chunks)
        for old, new in plain.items():
            if old != new and old.encode() in present:
                digits = digits.str.replace(old, new, regex=False)
        values = digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        wrong = np.isinf(values)
        if not valid.all():
            wrong |= ~valid & ~text.isin(MISSING).to_numpy(bool)
    if wrong.any():
        row = column.index[wrong.argmax()]
        cell, name = str(column[row])[:40], table.names[column.name][:40]
        problem = f"{table.at(row)}: {cell!r} under {name!r} is not a number"
        if re.match(NUMBER[OTHER_MARK[mark]], cell.strip(UNITS)):
            problem += f' with "{mark}" as the decimal mark. If the whole file is written so, set '
            problem += option("decimal", OTHER_MARK[mark])
        raise PriceError(problem)
    return values
