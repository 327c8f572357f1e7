"""What the command line prints about bits per byte, word perplexity and loss by position."""

import math
from collections.abc import Iterator

from stpnt.protocols import Scores
from stpnt_lab.runs.results import Results
from tasks.positions import position_groups


def size_lines(scores: Scores) -> Iterator[str]:
    """Results of the first release have no sizes."""
    if "bits_per_byte" not in scores:
        return
    words = scores["word_perplexity"] or math.inf
    yield (
        f"{'':<5}  word perplexity {words:{'.3f' if words < 1e9 else '.3g'}}  "
        f"{scores['bits_per_byte']:.4f} bits a byte  "
        f"({scores['words']:,} words, {scores['bytes']:,} bytes"
        + ("" if scores["lossless"] else f"; {what_is_lost(scores['lost_share'])}")
        + ")"
    )


def what_is_lost(share: float) -> str:
    """By a tokenizer that is not lossless."""
    if not share:
        return "the tokens do not keep all of its white space"
    return f"not comparable, as the tokens lose {100 * share:.3g}% of the words"


def position_lines(results: Results) -> Iterator[str]:
    """A table for each text that was scored."""
    groups = {x: position_groups(results.get(x) or {}) for x in ("valid", "test", "text")}
    for name, own in groups.items():
        if own:
            yield f"\nLoss by position in the context ({name}):"
            yield f"{'position':>15}  {'tokens':>10}  {'loss':>7}"
            yield from (f"{x.label:>15}  {x.tokens:>10,}  {x.loss:>7.4f}" for x in own)
