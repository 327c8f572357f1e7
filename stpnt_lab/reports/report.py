"""A report on a run or a sweep: one HTML page, and each table and figure as files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from stpnt_lab.files import remove_outputs
from stpnt_lab.pages import write_page
from stpnt_lab.reports.charts import Chart, along_axes, learning_curves, save_charts
from stpnt_lab.reports.claims import Score, claims_table, plain_scores
from stpnt_lab.reports.comparison import Comparison, file_name
from stpnt_lab.reports.headline import headline
from stpnt_lab.reports.tables import Table
from stpnt_lab.reports.tuning import TuningReport


class Report(Comparison):
    OPTIONAL_OUTPUTS: tuple[str, ...] = (
        "*-paired",
        "by-*",
        "claims",
        "learning-curves",
        "*-one-column",
        "tuning",
        "tuned",
        "unfinished",
    )
    """Files that an earlier report may have left, and that this one may not replace."""

    def findings(self) -> Iterator[str]:
        """What the page opens with."""
        return headline(self)

    def claim_scores(self) -> dict[str, Score]:
        """What a claim may be about, by the name of its table."""
        return plain_scores(self)

    def tables(self) -> Iterator[Table]:
        if self.claims:
            yield claims_table(self, self.claim_scores())
        yield from super().tables()

    def appendix(self) -> Iterator[Table]:
        yield from super().appendix()
        yield from TuningReport(self).tables()

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        yield from TuningReport(self).notes()

    def charts(self) -> Iterator[Chart]:
        if len(self.finished):
            yield learning_curves(self)
            yield from along_axes(self)

    def write(self) -> Path:
        folder, tables, appendix = self.path / "report", list(self.tables()), list(self.appendix())
        remove_outputs(folder, *self.OPTIONAL_OUTPUTS, *map(file_name, self.FURTHER))
        for table in tables + appendix:
            table.save(folder, self.name)
        drawn = save_charts(self.charts(), folder)
        page = folder / "report.html"
        write_page(
            page, "page.html", title=self.name, findings=list(self.findings()),
            notes=list(self.notes()), tables=_joined(tables) if self.is_lone_run else tables,
            figures=drawn, appendix=appendix,
        )  # fmt: skip
        return page


def _has_one_score(table: Table) -> bool:
    """Its only column is named after the score, as its title is."""
    _, *columns = table.shown.columns
    return len(columns) == 1 and table.title.casefold().endswith(columns[0].casefold())


def _label(table: Table) -> str:
    remark = table.caption[:1].lower() + table.caption[1:].removesuffix(".")
    return f"{table.title} ({remark})" if remark else table.title


def _joined(tables: list[Table]) -> list[Table]:
    """A lone run's tables of a single score are the lines of one table on its page."""
    single = [x for x in tables if _has_one_score(x)]
    lines = [{"score": _label(table)} | dict(table.shown.to_numpy()) for table in single]
    shown = pd.DataFrame(lines).fillna("")
    others = [table for table in tables if not _has_one_score(table)]
    return [Table("scores", "Scores", "", shown, shown), *others]
