"""How a report opens: which row is best on test, by how much, and whether that is clear."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from stpnt_lab.reports.comparison import Comparison
from stpnt_lab.reports.tables import ends_of, half_interval, highest_of, largest_difference
from stpnt_lab.runs.results import Metric

MOST_SETTINGS, MOST_NAMES = 6, 4
"""Beyond these, a sentence gives the count and the table gives the rest."""


@dataclass(frozen=True)
class Wording:
    """A metric named `accuracy (%)` has a score of "5.00%", and gaps of "0.50 points"."""

    metric: Metric

    @property
    def name(self) -> str:
        return re.sub(r" \(.*\)$", "", self.metric.name)

    @property
    def unit(self) -> str:
        return self.metric.name.removeprefix(self.name).strip(" ()")

    def number(self, value: float) -> str:
        text = f"{value:.{self.metric.digits}f}"
        return (f"{value:.1g}" if value and not float(text) else text).replace("-", "−")

    def score(self, value: float) -> str:
        return self.number(value) + ("%" if self.unit == "%" else f" {self.unit}".rstrip())

    @property
    def unit_of_gaps(self) -> str:
        return "points" if self.unit == "%" else self.unit

    def gap(self, value: float) -> str:
        return f"{self.number(value)} {self.unit_of_gaps}".rstrip()

    def bound(self, low: float, high: float) -> str | None:
        """What an interval around 0 rules out, if anything."""
        size = largest_difference(low, high, highest_of(self.metric), self.metric.digits)
        return size and f"no difference larger than {size} {self.unit_of_gaps}".rstrip()


class Contest:
    """The rows of one column, which share their data, from the best mean to the worst."""

    def __init__(self, comparison: Comparison, column: str) -> None:
        runs = comparison.labelled(comparison.with_reference())
        runs = runs[runs["column"] == column].astype({"test": float})
        is_reference = runs["row"] == comparison.REFERENCE_ROW
        self.runs, self.reference = runs[~is_reference], runs[is_reference].dropna(subset="test")
        if "." in (key := comparison.first_axis):  # "4 is best" would say nothing
            self.runs = self.runs.assign(row=f"{key}=" + self.runs["row"])
        self.words, self.setting = Wording(comparison.metric), runs["setting"].iloc[0]
        # Such as "[rows differ: ...]", or the data that a divided column stands for.
        self.flags = column.removeprefix(self.setting or comparison.metric.name).strip()
        self.highest = highest_of(comparison.metric)
        self.sign = 1 if comparison.metric.higher_is_better else -1
        self.scores = self.runs.pivot_table("test", "seed", "row", sort=False)
        self.means = self.scores.mean().sort_values(ascending=self.sign < 0, kind="stable")

    @property
    def leaders(self) -> list[str]:
        return list(self.means.index[self.means == self.means.iloc[0]])

    @property
    def gap(self) -> float:
        return float(abs(self.means.iloc[0] - self.means.iloc[1]))

    def lead_over(self, rival: str) -> pd.Series:
        """Seed by seed."""
        return self.sign * (self.scores[self.means.index[0]] - self.scores[rival]).dropna()

    def doubt(self) -> str | None:
        """Why the lead is not clear. To be clear, it must hold against every row."""
        best, *rivals = self.means.index
        own = self.runs[self.runs["row"] == best]
        if lost := own["test"].isna().sum():
            return f"{best} has no score in {lost} of its {len(own)} runs"
        if len(self.scores) == 1:
            return "each row ran with only one seed"
        for rival in rivals:
            if len(lead := self.lead_over(rival)) < 2:
                return f"it shares fewer than two seeds with {rival}"
            if lead.mean() < -half_interval(lead):  # the two means are over different seeds
                return f"it is behind {rival} on the {len(lead)} seeds that they share"
            if not lead.mean() > half_interval(lead):
                bound = self._bound(rival)
                return f"{self._interval(rival)}, which includes 0{bound and f' and shows {bound}'}"
        return None

    def _ends(self, rival: str) -> tuple[float, float]:
        lead = self.lead_over(rival)
        return ends_of(lead.mean(), half_interval(lead), self.highest, is_gap=True)

    def _bound(self, rival: str) -> str:
        """What an unclear lead rules out. Nothing, if a run that has no score could hide more."""
        pair = self.runs[self.runs["row"].isin([self.means.index[0], rival])]
        if pair["test"].isna().any():
            return ""
        return self.words.bound(*self._ends(rival)) or ""

    def _interval(self, rival: str) -> str:
        lead, (low, high) = self.lead_over(rival), self._ends(rival)
        span = f"{self.words.number(low)} to {self.words.number(high)}"
        return f"over {len(lead)} seeds, the 95% interval of its lead on {rival} is {span}"

    def sentences(self) -> str:
        best, words = self.means.index[0], self.words
        score = f"a test {words.name} of {words.score(self.means.iloc[0])}"
        if len(self.means) == 1:
            text = f"{best} has {score}{self._over_seeds(best)}."
        elif len(self.leaders) > 1:
            text = f"{listed(self.leaders)} tie for best, with {score}."
            if len(self.leaders) == 2 and (bound := self._bound(self.leaders[1])):
                text += f" The 95% interval shows {bound}."
        else:
            second, doubt = self.means.index[1], self.doubt()
            text = f"{best} is best, with {score}, {words.gap(self.gap)} better than {second}. "
            text += (
                f"The lead is not clear: {doubt}."
                if doubt
                else f"The lead is clear: {self._interval(second)}."
            )
        return " ".join([text, *self._cautions()])

    def _over_seeds(self, row: str) -> str:
        if (scores := self.scores[row]).count() < 2:
            return ""
        mean, half, number = scores.mean(), half_interval(scores), self.words.number
        low, high = ends_of(mean, half, self.highest)
        is_whole = (low, high) == (mean - half, mean + half)
        span = f"± {number(half)}" if is_whole else f"{number(low)} to {number(high)}"
        return f" ({span} over {scores.count()} seeds)"

    def _cautions(self) -> Iterator[str]:
        if unscored := [row for row in self.runs["row"].unique() if row not in self.means]:
            yield f"There is no score for {listed(unscored)}."
        if len(self.reference):
            name, score = self.reference["row"].iloc[0], self.reference["test"].mean()
            if len(self.means) == 1:
                yield f"The {name} scores {self.words.score(score)}."
            elif self.sign * score >= self.sign * self.means.iloc[0]:
                yield f"No row beats the {name}, which scores {self.words.score(score)}."


def headline(comparison: Comparison) -> Iterator[str]:
    """The first item stands alone. With several settings, the others give one each."""
    every = [Contest(comparison, column) for column in comparison.runs["column"].unique()]
    contests = [contest for contest in every if len(contest.means)]
    if comparison.is_lone_run:
        yield _lone_run(comparison, contests)
    elif not contests:
        yield "No run has a test score, so there is no best model."
    elif len(contests) == 1 and not contests[0].setting:
        yield f"{contests[0].sentences()} {contests[0].flags}".strip()
    elif len(contests) == 1:
        yield _in_its_setting(contests[0])
    else:
        yield _overall(every)
        yield from map(_in_its_setting, contests if len(contests) <= MOST_SETTINGS else [])


def _in_its_setting(contest: Contest) -> str:
    where = f"With {contest.setting}, " if contest.setting else ""
    return f"{where}{contest.sentences()} {contest.flags}".strip()


def _overall(every: list[Contest]) -> str:
    contests = [contest for contest in every if len(contest.means) > 1]
    if not contests:
        return "No two rows were scored in the same setting on the same data, so none is best."
    if len(contests) == 1:
        return f"Only one setting has rows to compare. {_in_its_setting(contests[0])}"
    if len(contests) == len(every):
        return _tally(contests)
    counted = f"Only {len(contests)} of the {len(every)} settings have rows to compare."
    return f"{counted} {_tally(contests)}"


def _tally(contests: list[Contest]) -> str:
    """Different leaders may be luck, so this never says that the best depends on the setting."""
    won = [contest for contest in contests if len(contest.leaders) == 1]
    if not won:
        return f"The best rows tie in all {len(contests)} settings."
    (best, wins), *others = Counter(contest.leaders[0] for contest in won).most_common()
    own, words = [contest for contest in won if contest.leaders == [best]], won[0].words
    least, most = min(x.gap for x in own), max(x.gap for x in own)
    gaps = f"{words.number(least)} to " if words.number(least) != words.number(most) else ""
    clear = sum(contest.doubt() is None for contest in own)
    entered = sum(best in set(contest.runs["row"]) for contest in contests)
    share = f"{wins} of the {entered} settings"
    if wins == entered:
        share = {1: "the one setting", 2: "both settings"}.get(wins, f"all {wins} settings")
    if entered < len(contests):
        share += " in which it was compared"
    text = "No row is best in every setting. " if others and wins < entered else ""
    text += f"{best} has the best test {words.name} in {share}, by {gaps}{words.gap(most)}. "
    if wins == 1:
        text += "That lead is clear." if clear else "That lead is not clear."
    else:
        text += f"Its lead is clear in {clear or 'none'} of these."
    if others:
        text += f" Elsewhere the best is {listed(dict(others), 'or')}."
    return text


def _lone_run(comparison: Comparison, contests: list[Contest]) -> str:
    run = comparison.runs.iloc[0]
    if run["status"] == "pending":
        return "This run has not finished, so it has no score yet."
    if not contests:
        return f"This run has no test score. {run['error'] or ''}".strip()
    words = contests[0].words
    label = contests[0].means.index[0].removeprefix(run["row"])  # such as " [neural cache]"
    text = f"This run{label} has a test {words.name} of {words.score(run['test'])}"
    for name, score in contests[0].reference[["row", "test"]].to_numpy():
        text += f", against {words.score(score)} for the {name}"
    return f"{text}. It is a single model; a sweep shows whether another is better."


def listed(names: Iterable[str], word: str = "and") -> str:
    *first, last = names = list(names)
    if len(names) > MOST_NAMES:
        first, last = names[: MOST_NAMES - 1], f"{len(names) - MOST_NAMES + 1} others"
    return f"{', '.join(first)} {word} {last}" if first else last
