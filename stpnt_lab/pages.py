"""Self-contained HTML pages, and CSV that a spreadsheet opens safely."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from stpnt_lab.files import write


def write_page(path: Path, template: str, **content: Any) -> None:
    loader = jinja2.PackageLoader("stpnt_lab")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    write(path, pages.get_template(template).render(content))


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    safe = frame.map(as_text).rename(columns=as_text)
    write(path, safe.to_csv(index=False, lineterminator="\n").encode("utf-8-sig"))
