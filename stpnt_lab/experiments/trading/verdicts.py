"""A trading sweep's report: was it the model, or was it luck?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stpnt_lab.experiments.trading import charts
from stpnt_lab.experiments.trading.breakdowns import by_year
from stpnt_lab.experiments.trading.calibration import traded_futures
from stpnt_lab.experiments.trading.cautions import few_trades, survivors, terms_of
from stpnt_lab.experiments.trading.outcome import in_words, save_opening
from stpnt_lab.experiments.trading.page import UNSEEN
from stpnt_lab.experiments.trading.records import percent, record_of, signed
from stpnt_lab.experiments.trading.settings import trading_task
from stpnt_lab.figures import COLOURS, new_figure
from stpnt_lab.reports.charts import MAX_PANELS, Chart, legend_below, wrapped
from stpnt_lab.reports.comparison import SPLITS
from stpnt_lab.reports.headline import listed
from stpnt_lab.reports.report import Report
from stpnt_lab.reports.tables import Table, best_of
from stpnt_lab.runs.results import Metric
from stpnt_lab.runs.run import Run
from stpnt_lab.runs.sweep_folder import count_trials
from trading.evaluation import significance
from trading.evaluation.metrics import sharpe, yearly_interest
from trading.evaluation.significance import (
    BETTER,
    LEVEL,
    UNKNOWN,
    WORSE,
    Difference,
    Record,
    paired_difference,
)

HOLDING, LOGARITHMIC_FROM, MOST_BY_YEAR = "buy-and-hold", 4, 8
FIGURES = {
    "total_return": ("return (%)", 100),
    "cagr": ("CAGR (%)", 100),
    "cagr_after_fees": ("CAGR net of manager's fees (%)", 100),
    "max_drawdown": ("drawdown (%)", 100),
    "turnover": ("turnover", 1),
    "cost_share": ("costs (% of equity a year)", 100),
    "accuracy": ("accuracy (%)", 100),
    "majority_rate": ("majority class (%)", 100),
    "ponder_steps": ("ponder steps", 1),
}
HIGHER_IS_BETTER = {
    "total_return": True,
    "cagr": True,
    "cagr_after_fees": True,
    "max_drawdown": False,
}
FEES = "Every figure is after trading costs. A manager's fees are 2% a year and 20% of new gains."
NO_FORESIGHT = "Accuracy on these labels beats the majority class on a random walk too."


class _Cell:
    """The finished seeds of one model in one setting."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self.row, self.column, self.name = runs[["row", "column", "cell"]].iloc[0]
        done = runs[runs["status"] == "finished"]
        folders = {seed: Run(folder) for seed, folder in done[["seed", "folder"]].to_numpy()}
        self.curves = {seed: run.equity for seed, run in folders.items()}
        self.results = {seed: run.results for seed, run in folders.items()}
        self.equity = pd.DataFrame({seed: x["strategy"] for seed, x in self.curves.items()})
        self.missing = len(runs) - len(done)

        first = next(iter(folders))  # all that follows is the same for every seed
        shared, self.test = self.curves[first], self.results[first]["test"]
        self.held, self.dates = shared["buy_and_hold"], pd.DatetimeIndex(shared["dates"])
        self.frequency, self.holding = self.test["bars_a_year"], record_of([shared], "buy_and_hold")
        interest = yearly_interest(shared.get("interest", np.zeros(2))[1:], self.frequency)
        run = folders[first]
        self.is_futures = traded_futures(run)
        self.terms = terms_of(trading_task(run.config()), interest, self.is_futures)

    def record(self, seeds: Sequence[int]) -> Record:
        trades = float(np.mean([self.results[seed]["test"]["trades"] for seed in seeds]))
        return record_of([self.curves[seed] for seed in seeds], "strategy", trades)


class MarketReport(Report):
    OPTIONAL_OUTPUTS = (*Report.OPTIONAL_OUTPUTS, "verdict", "test-figures", "equity")

    def __init__(self, path: Path, metric: Metric) -> None:
        super().__init__(path, metric)
        groups = self.runs.groupby(["column", "row"], sort=False)
        self.cells = [_Cell(runs) for _, runs in groups if (runs["status"] == "finished").any()]
        self.base = self.baseline_row
        self.trials = count_trials(path)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        bases = {cell.column: cell for cell in self.cells if cell.row == self.base}
        rivals, rows = len(self.cells) - len(bases), []
        for cell in self.cells:
            own = cell.record(list(cell.curves))
            over_holding = paired_difference(own, cell.holding, cell.frequency, len(self.cells))
            chance = significance.deflated_over_cash(own, self.trials, cell.frequency)
            row = {"cell": cell.name, "sharpe": sharpe(own.returns, cell.frequency).mean()}
            row |= {"seeds": len(cell.curves), "missing": cell.missing, "deflated": chance}
            row |= _columns("holding", over_holding, cell)
            row |= _ruled_out("holding", row, (own, cell.holding), len(self.cells), cell)
            is_whole = row["holding_verdict"] == BETTER and not cell.missing
            row["edge"] = is_whole and significance.has_edge(over_holding, chance)
            base = bases.get(cell.column)
            if base and base is not cell:
                seeds = [seed for seed in cell.curves if seed in base.curves]
                if not (seeds and cell.dates.equals(base.dates)):
                    row["base_verdict"] = "cannot tell: other dates or seeds"
                else:
                    sides = cell.record(seeds), base.record(seeds)
                    over_base = paired_difference(*sides, cell.frequency, rivals)
                    row |= _columns("base", over_base, cell, base)
                    row |= _ruled_out("base", row, sides, rivals, cell, base)
            rows.append(row)
        return pd.DataFrame(rows)

    def tables(self) -> Iterator[Table]:
        if self.cells:
            yield self._verdict_table()
        luck = "Intervals here show the luck of the seed, and not that of the period."
        caption = luck if self.has_seeds else ""
        for split, word in SPLITS.items():
            runs = pd.concat([self.runs, self._holding(split)], ignore_index=True)
            yield self.table(split, f"{word} Sharpe ratio", runs, split, caption=caption)
        parts = [
            runs.assign(row=runs["cell"], column=name, x=scale * runs[f"test_{key}"])
            for key, (name, scale) in FIGURES.items()
            if f"test_{key}" in self.runs and len(runs := self.runs.dropna(subset=f"test_{key}"))
        ]
        if parts:
            ranked = {FIGURES[key][0]: up for key, up in HIGHER_IS_BETTER.items()}
            yield self.table(
                "test-figures", "On test", pd.concat(parts), "x", digits=1,
                caption=f"{FEES} {NO_FORESIGHT}" if "test_accuracy" in self.runs else FEES,
                highest={FIGURES[key][0]: 100 for key in ("accuracy", "majority_rate")},
                higher_is_better=ranked if self.runs["column"].nunique() == 1 else None,
            )  # fmt: skip

    def appendix(self) -> Iterator[Table]:
        """Returns by year need cells that share their dates and their buy-and-hold."""
        periods = {(cell.dates.to_numpy().tobytes(), cell.held.tobytes()) for cell in self.cells}
        if len(periods) == 1 and len(self.cells) <= MOST_BY_YEAR:
            curves = {cell.name: cell.equity.to_numpy() for cell in self.cells}
            yield by_year(curves | {HOLDING: self.cells[0].held}, self.cells[0].dates, UNSEEN)
        yield from super().appendix()

    def write(self) -> Path:
        save_opening(next(self.findings()), self.path / "report")
        return super().write()

    def tuning_scores(self) -> tuple[Metric, pd.Series]:
        metric, losses = super().tuning_scores()
        if (key := "average_valid_return") not in self.tuning:
            return metric, losses
        name = "An agent's Sharpe ratio over all validations, or a forecaster's loss"
        return Metric(key, name), self.tuning[key].fillna(losses)

    def _holding(self, split: str) -> pd.DataFrame:
        """One row, or one for each model where their dates or terms differ."""
        runs = self.finished.assign(**{split: self.finished.get(f"{split}_buy_and_hold_sharpe")})
        if (runs.groupby("column")[split].nunique() <= 1).all():
            return runs.drop_duplicates("column").assign(row=HOLDING)
        return runs.drop_duplicates("cell").assign(row=f"{HOLDING}, as " + runs["row"])

    def _verdict_table(self) -> Table:
        def gap(row: Any, side: str) -> str:
            mean, low, high = (row.get(f"{side}_{key}", np.nan) for key in ("mean", "low", "high"))
            text = f"{mean:+.2f} [{low:+.2f}, {high:+.2f}]".replace("-", "−")
            verdict = row.get(f"{side}_verdict")
            if pd.notna(size := row.get(f"{side}_no_larger_than")):
                verdict += f"; {_no_difference(size)}"
            return "" if pd.isna(verdict) else verdict if pd.isna(mean) else f"{text} {verdict}"

        def seeds(finished: int, missing: int) -> str:
            return f"{finished} of {finished + missing}" if missing else str(finished)

        shown = [
            {
                self.first_axis: row["cell"],
                "seeds": seeds(row["seeds"], row["missing"]),
                "Sharpe": signed(row["sharpe"]),
                f"against {self.base}": gap(row, "base"),
                f"against {HOLDING}": gap(row, "holding"),
                "deflated": f"{row['deflated']:.0%}",
                "edge": "yes" if row["edge"] else "not shown",
            }
            for row in self.verdicts.to_dict("records")
        ]
        covered = (
            "paired by seed and by bar, with intervals for the luck of the seed and of the period"
            if self.has_seeds
            else "paired by bar, with intervals for the luck of the period"
        )
        caption = (
            f"Differences in the test Sharpe ratio, {covered}. The intervals of a column hold "
            f"together at {LEVEL:.0%}. "
            "A verdict must also stand up to crashes that the period did not show, "
            "and to interest that cash may have missed. Deflated is the chance that the ratio is "
            f"above the best of the trials, {self.trials:,} in all, with no skill. An edge is "
            f"better than {HOLDING}, with that chance at {LEVEL:.0%} or more."
        )
        table = pd.DataFrame(shown)
        table = table.loc[:, (table != "").any()]
        is_best = best_of(self.verdicts["sharpe"], pd.Series([x.column for x in self.cells]), 2)
        is_best &= self.verdicts["missing"] == 0
        best = frozenset((row, list(table).index("Sharpe")) for row in table.index[is_best])
        return Table("verdict", "Verdict", caption, table, self.verdicts, best)

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        yield from dict.fromkeys(
            f"The test period is {cell.test['first']} to {cell.test['last']}. {cell.terms}"
            for cell in self.cells
        )
        yield survivors(bool(self.cells) and all(cell.is_futures for cell in self.cells))
        runs = [(cell.name, own) for cell in self.cells for own in cell.results.values()]
        cautioned = defaultdict(list)
        for name, results in runs:
            for caution in _cautions(results):
                cautioned[caution].append(name)
        for caution, names in cautioned.items():
            where = f"In {len(names)} of the runs ({'; '.join(dict.fromkeys(names))}): "
            yield caution if len(names) == len(runs) else where + caution

    def findings(self) -> Iterator[str]:
        """From the verdicts, since an interval over seeds leaves out the luck of the period."""
        if not self.cells:
            yield from super().findings()
            return
        yield self._outcome()
        verdicts = self.verdicts.get("base_verdict", pd.Series(dtype=str)).dropna()
        for verdict, names in self.verdicts["cell"].groupby(verdicts.str.split(":").str[0]):
            relation = "cannot be told from" if verdict == UNKNOWN else f"did {verdict} than"
            sizes = self.verdicts.reindex(names.index, columns=["base_no_larger_than"])
            size = sizes.to_numpy().max()  # NaN unless every one of them has a bound
            bound = f": there is {_no_difference(size)} in Sharpe ratio" if size > 0 else ""
            yield f"Out of sample, {listed(names)} {relation} {self.base}{bound}."
        if len(edges := self.verdicts["cell"][self.verdicts["edge"]]) > 1:
            yield f"An edge over {HOLDING} is shown for {listed(edges)}."

    def _outcome(self) -> str:
        """About the cell furthest above its own buy-and-hold, preferring one with an edge."""
        held = pd.Series([cell.test["buy_and_hold"]["sharpe"] for cell in self.cells], dtype=float)
        leads = (self.verdicts["sharpe"].round(2) - held.round(2)).fillna(-np.inf)
        has_edge = self.verdicts["edge"]
        place = (leads[has_edge] if has_edge.any() else leads).idxmax()
        best, cell = self.verdicts.loc[place], self.cells[place]
        gains = (percent(charts.gains(x)[-1].mean()) for x in (cell.equity.to_numpy(), cell.held))
        numbers = (
            f"a Sharpe ratio of {signed(best['sharpe'])} against {signed(held[place])}, and a "
            f"return of {' against '.join(gains)}"
        )
        beat = "clearly beat" if leads[place] > 0 else "beat"
        if best["edge"]:
            opening = f"{cell.name} beat {HOLDING} for the risk that it took: {numbers}"
        elif len(self.cells) == 1:
            opening = f"{cell.name} did not {beat} {HOLDING}: {numbers}"
        else:
            is_whole = len(self.cells) == self.runs["cell"].nunique()
            none = "no strategy" if is_whole else "no finished strategy"
            rank = "was furthest ahead" if leads[place] > 0 else "came closest"
            opening = f"{none} {beat} {HOLDING}. {cell.name} {rank}, with {numbers}"

        if best["edge"]:
            verdict = "That is a clear edge."
        elif best["holding_verdict"] == WORSE:
            verdict = "It is clearly worse."
        elif best["holding_verdict"] == BETTER:
            cause = "a seed has no score" if best["missing"] else "the best of many may be lucky"
            verdict = f"That is no clear edge: {cause}."
        else:
            cause = best["holding_verdict"].partition(": ")[2] or "its interval includes 0"
            verdict = f"The difference is not clear ({in_words(cause)})."
            if pd.notna(size := best["holding_no_larger_than"]):
                verdict += f" There is {_no_difference(size)} in Sharpe ratio."
        return f"Out of sample, {opening}. {verdict}"

    def charts(self) -> Iterator[Chart]:
        if self.cells:
            lines = ": each seed, and their mean" if self.has_seeds else ""
            yield "equity", f"Out of sample{lines}", self._equity

    def _equity(self, width: float) -> Figure:
        columns = list(dict.fromkeys(cell.column for cell in self.cells))[:MAX_PANELS]
        figure, rows = (
            new_figure(width, (1.8 + width / 5) * len(columns)),
            self.axes[self.first_axis],
        )
        handles = {}
        panels = figure.subplots(len(columns), squeeze=False)[:, 0]
        for axes, column in zip(panels, columns, strict=True):
            own = [cell for cell in self.cells if cell.column == column]
            for cell in own:
                colour = COLOURS[rows.index(cell.row) % len(COLOURS)]
                curves = 1 + charts.gains(cell.equity.to_numpy())
                axes.plot(cell.dates, curves, color=colour, linewidth=0.4, alpha=0.25)
                (handles[cell.row],) = axes.plot(cell.dates, curves.mean(1), color=colour, lw=1.4)
            for cell in {cell.held.tobytes(): cell for cell in own}.values():
                (held,) = axes.plot(cell.dates, 1 + charts.gains(cell.held), "--", **charts.HOLDING)
            axes.set_ylabel("value over the starting cash")
            axes.set_title(wrapped(column, width - 0.6) if len(columns) > 1 else "")
            if axes.get_ylim()[1] > LOGARITHMIC_FROM:
                axes.set_yscale("log", base=2)
                axes.yaxis.set_major_formatter("{x:g}")
            charts.label_dates(axes, round(1.5 * width))
        legend_below(figure, [*handles.values(), held], [*handles, HOLDING])
        return figure


def _cautions(results: dict[str, Any]) -> list[str]:
    """Each once. A stored run may lack the one about its trades."""
    return list(dict.fromkeys([*results["cautions"], *few_trades(results["test"]["trades"])]))


def _columns(side: str, difference: Difference, *cells: _Cell) -> dict[str, Any]:
    found = {
        f"{side}_{key}": getattr(difference, key) for key in ("mean", "low", "high", "verdict")
    }
    if any((cell.equity.iloc[-1] <= 0).any() for cell in cells):
        found[f"{side}_verdict"] = f"{UNKNOWN}: a seed was ruined"
    return found


def _ruled_out(
    side: str, row: dict[str, Any], records: tuple[Record, Record], comparisons: int, *cells: _Cell
) -> dict[str, float]:
    """Only for a verdict that is unclear with no doubt named, and that lacks no seed."""
    size = np.nan
    if row[f"{side}_verdict"] == UNKNOWN and not any(cell.missing for cell in cells):
        size = significance.largest_difference(*records, cells[0].frequency, comparisons)
    return {f"{side}_no_larger_than": size or np.nan}  # sides that traded alike show nothing


def _no_difference(size: float) -> str:
    return f"no difference larger than {max(size, 0.01):.2f}"
