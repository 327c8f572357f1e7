"""A table as LaTeX that pdfLaTeX compiles, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Collection

FITS_A_COLUMN = 52  # characters of a two-column paper, in \small


def _greek() -> dict[str, str]:
    """LaTeX has no command for a letter that looks Latin, such as omicron."""
    letters = {}
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ":
        name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
        letters[letter] = f"$\\{name if letter.islower() else name.capitalize()}$"
    return letters


ESCAPES = str.maketrans({
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "`": r"\textasciigrave{}", '"': r'\texttt{"}', "*": "{*}",
    "±": r"$\pm$", "−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$", "∞": r"$\infty$",
    "␣": r"\textvisiblespace{}", "↵": r"$\hookleftarrow$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **_greek(),
})  # fmt: skip


def escape(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return re.sub("-(?=-)", "-{}", printable.translate(ESCAPES))  # two hyphens would be a dash


def latex_table(
    cells: list[list[str]], best: Collection[tuple[int, int]], caption: str, label: str
) -> str:
    """`cells` begin with the header. A table that is wider than its page is scaled down."""

    def line(row: int, texts: list[str]) -> str:
        escaped = [_bold(x) if (row, n) in best else escape(x) for n, x in enumerate(texts)]
        return " & ".join(escaped) + r" \\"

    header, *rows = (line(row, texts) for row, texts in enumerate(cells, -1))
    characters = sum(2 + max(map(len, column)) for column in zip(*cells, strict=True))
    kind = "table" if characters <= FITS_A_COLUMN else "table*"
    lines = [
        r"% Needs \usepackage{booktabs, graphicx}",
        rf"\begin{{{kind}}}",
        r"\centering\small",
        rf"\caption{{{escape(caption)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label).strip('-')}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def _bold(cell: str) -> str:
    """The value, without the interval after it."""
    value, space, rest = cell.partition(" ")
    return rf"\textbf{{\boldmath {escape(value)}}}{space}{escape(rest)}"
