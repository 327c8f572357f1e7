"""Dealing documents to the splits and shuffling them, with only a small share of them in memory.

A document's split follows from the hash of its text, so that copies of it share one split.
The lowest hashes are for the test split, and the highest for validation.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stpnt_lab.experiments.text.token_files import HELD_OUT, SPLITS, token_file
from stpnt_lab.experiments.text.token_shards import Shard, hash_of
from stpnt_lab.files import atomic
from stpnt_lab.messages import UserError
from tasks.text import Tokens

HASHES = 2**64
MOST_RANGES = 256  # each opens every shard, so one for each shard would take quadratic time
FLIPS = {"test": 0, "valid": HASHES - 1}
"""`hash ^ flip` is a document's rank for that split, which takes the lowest ranks."""


@dataclass(frozen=True)
class HeldOut:
    """About this share of the documents, up to so many tokens, and at least one document."""

    share: float
    most_tokens: int

    @property
    def rank_limit(self) -> int:
        return int(self.share * HASHES)


class Dealt(NamedTuple):
    """A held-out document."""

    hash: int
    tokens: int
    """Those in its split, which are fewer than it has if a limit cut it short."""
    is_whole: bool


def surely_training(texts: Iterable[str], held_out: Mapping[str, HeldOut]) -> Iterator[str]:
    """For fitting a tokenizer, which must happen before the splits can be measured in tokens."""
    # Each split's first choice so far is held back, as it will be taken if no other is in reach.
    first_choices: dict[str, tuple[int, str]] = {}
    for text in texts:
        new = hash_of(text), text
        released = {new}
        for split in held_out:
            old = first_choices.setdefault(split, new)
            if new[0] ^ FLIPS[split] < old[0] ^ FLIPS[split]:
                first_choices[split] = new
                released.add(old)
        for number, free in sorted(released - set(first_choices.values())):
            if all(number ^ FLIPS[split] >= x.rank_limit for split, x in held_out.items()):
                yield free


def write_splits(
    shards: Mapping[str, Sequence[Shard]],
    held_out: Mapping[str, HeldOut],
    caps: Mapping[str, int | None],
    folder: Path,
) -> dict[str, list[Dealt]]:
    """`shards` has the source's own splits, and those in `held_out` are taken from its `train`.

    Returns the documents of the validation and the test split, in order.
    """
    dealt: dict[str, list[Dealt]] = {split: [] for split in HELD_OUT}
    last_ranks = {split: _last_rank(shards["train"], split, x) for split, x in held_out.items()}
    sizes = dict.fromkeys(SPLITS, 0)
    with ExitStack() as stack:
        files = {split: stack.enter_context(atomic(token_file(folder, split))) for split in SPLITS}
        for source, own in shards.items():
            takers = last_ranks if source == "train" else {}
            for number, tokens in _shuffled(own):
                split = next((x for x in takers if number ^ FLIPS[x] <= takers[x]), source)
                kept = tokens[: cap - sizes[split]] if (cap := caps.get(split)) else tokens
                files[split].write(kept.data)
                sizes[split] += len(kept)
                if split in dealt and len(kept):
                    dealt[split].append(Dealt(number, len(kept), len(kept) == len(tokens)))
        if empty := [split for split in SPLITS if not sizes[split]]:
            documents = sum(own[-1].end.documents for own in shards.values())
            if not documents:
                raise UserError("the corpus is empty: none of its rows or files holds any text")
            raise UserError(
                f"the corpus has too few different documents ({documents:,} in all), so its "
                f"{empty[0]} split is empty. task.documents=false joins them into one text"
            )
    return dealt


def _last_rank(shards: Sequence[Shard], split: str, held_out: HeldOut) -> int:
    ranks, lengths = np.zeros(0, np.uint64), np.zeros(0, np.int64)
    for index in (shard.index for shard in shards):
        ranks = np.concatenate([ranks, index["hash"] ^ np.uint64(FLIPS[split])])
        lengths = np.concatenate([lengths, index["length"]])
        best = np.argsort(ranks)
        within_share = np.count_nonzero(ranks < held_out.rank_limit)
        within_cap = np.searchsorted(np.cumsum(lengths[best]), held_out.most_tokens) + 1
        best = best[: max(1, min(int(within_share), int(within_cap)))]
        ranks, lengths = ranks[best], lengths[best]
    return int(ranks[-1]) if len(ranks) else -1


def _shuffled(shards: Sequence[Shard]) -> Iterator[tuple[int, Tokens]]:
    """Each document's hash and tokens. One range of `order` is read from all shards at a time."""
    firsts, ranges = [0] * len(shards), min(len(shards), MOST_RANGES)
    for step in range(1, ranges + 1):
        highest = np.uint64(step * HASHES // ranges - 1)
        documents = []
        for place, shard in enumerate(shards):
            index, tokens = shard.index, shard.tokens
            end = bisect_right(index["order"], highest)
            for order, number, start, length in index[firsts[place] : end].tolist():
                documents.append((order, number, tokens[start : start + length].copy()))
            firsts[place] = end
        documents.sort(key=lambda document: document[0])
        yield from ((number, tokens) for _, number, tokens in documents)
