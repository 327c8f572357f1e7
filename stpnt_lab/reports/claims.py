"""The verdict on each of a sweep's claims that one cell is better than another."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from stpnt_lab.messages import suggest
from stpnt_lab.reports.comparison import PONDER_STEPS, Comparison, file_name
from stpnt_lab.reports.headline import Wording
from stpnt_lab.reports.tables import Table, ends_of, half_interval, highest_of
from stpnt_lab.runs.results import Metric

FEWEST_ALIKE = 6  # seeds with the same lead, for the sign test to reach 95%
CAPTION = (
    "The lead is how much better the first cell is than the second, seed by seed, with Student's "
    "95% interval. A claim holds if that interval is above 0, and fails if it is below. The "
    "intervals are not corrected for the number of claims."
)


type Score = Callable[[pd.DataFrame], tuple[pd.Series, Metric]]
"""It takes the runs of two cells, and gives a value for each run and what those values are."""


class NoVerdict(Exception):
    """The runs cannot settle a claim, for the reason given."""


def plain_scores(comparison: Comparison) -> dict[str, Score]:
    """By the name of their table. Fewer ponder steps count as better."""
    own = comparison.metric
    test = replace(own, key=f"test_{own.key}", name=f"test {own.name}")
    further = [x for x in comparison.FURTHER if x is PONDER_STEPS or x not in comparison.UNRANKED]
    metrics = {"test": test} | {file_name(metric): metric for metric in further}
    return {name: partial(_column, metric) for name, metric in metrics.items()}


def _column(metric: Metric, runs: pd.DataFrame) -> tuple[pd.Series, Metric]:
    return metric.scale * runs.reindex(columns=[metric.key])[metric.key], metric


def claims_table(comparison: Comparison, scores: Mapping[str, Score]) -> Table:
    shown, numbers = [], []
    for name, claim in comparison.claims.items():
        try:
            texts, figures = _judge(comparison, claim, scores)
        except NoVerdict as reason:
            texts, figures = {"verdict": f"no verdict: {reason}"}, {}
        shown.append({"claim": name} | texts)
        numbers.append(shown[-1] | figures)
    columns = ["claim", "verdict", "score", "lead", "seeds"]
    text = pd.DataFrame([dict.fromkeys(columns, "") | line for line in shown])
    return Table("claims", "Claims", CAPTION, text, pd.DataFrame(numbers))


def _judge(
    comparison: Comparison, claim: Mapping[str, Any], scores: Mapping[str, Score]
) -> tuple[dict[str, str], dict[str, float]]:
    if claim["score"] not in scores:
        raise NoVerdict(f"there is no score {claim['score']}; {suggest(claim['score'], scores)}")
    better, worse = (_runs_of(comparison, claim, side) for side in ("better", "than"))
    pair = pd.concat([better, worse])  # scores look runs up by this index, which may repeat
    protocols = _protocol(comparison, better), _protocol(comparison, worse)
    if claim["better"] == claim["than"] and protocols[0] == protocols[1]:
        raise NoVerdict("its own scores already carry the state")
    if pair["source"].nunique() > 1:
        raise NoVerdict("the two cells were scored on different data")
    values, metric = scores[claim["score"]](pair)
    values = values.astype(float).replace(math.inf, math.nan)
    if len(lacking := pair[values.isna()]):  # such a run could hide any difference
        counts = lacking["status"].replace("finished", "without this score").value_counts()
        raise NoVerdict(f"of its runs, {', '.join(f'{n} {x}' for x, n in counts.items())}")
    values = values.set_axis(pair["seed"])
    first, second = values.iloc[: len(better)], values.iloc[len(better) :]
    lead = first - second if metric.higher_is_better else second - first
    if len(lead) < 2:
        raise NoVerdict("it needs at least two seeds")
    if lead.nunique() == 1 and lead.iloc[0] and len(lead) < FEWEST_ALIKE:
        raise NoVerdict(f"its {len(lead)} seeds have the same lead, which gives no interval")

    words, mean = Wording(metric), float(lead.mean())
    low, high = ends_of(mean, half_interval(lead), highest_of(metric), is_gap=True)
    texts = {
        "verdict": _verdict(low, high, words),
        "score": metric.name + _how_scored(*protocols, is_own=not claim.get("carried")),
        "lead": f"{words.number(mean)} [{words.number(low)}, {words.number(high)}]",
        "seeds": str(len(lead)),
    }
    return texts, {"lead": mean, "low": low, "high": high}


def _protocol(comparison: Comparison, runs: pd.DataFrame) -> str:
    return ", ".join(filter(None, runs[list(comparison.PROTOCOL)].iloc[0].dropna()))


def _how_scored(first: str, second: str, is_own: bool) -> str:
    """Nothing needs saying if both cells have their own scores, under the same protocol."""
    if first != second:
        return f" [{first}, against {second}]"
    return "" if is_own else f" [{first}]"


def _runs_of(comparison: Comparison, claim: Mapping[str, Any], side: str) -> pd.DataFrame:
    cell = pd.Series(claim[side])
    runs = comparison.runs[(comparison.runs[cell.index] == cell).all(axis=1)]
    return comparison.with_state_carried(runs) if claim.get("carried") in (side, "both") else runs


def _verdict(low: float, high: float, words: Wording) -> str:
    if low > 0 or high < 0:
        return "holds" if low > 0 else "fails"
    if low == high:
        return "no difference with any seed"
    return words.bound(low, high) or "no verdict: the interval rules nothing out"
