"""The part of the validation text that is read during training."""

import numpy as np

from tasks.text import Tokens

FEWEST_TOKENS = 4096
# Several passages stand for the text better than one, but each begins with the state of another.
MOST_PASSAGES, SHORTEST_PASSAGE = 16, 1024


def sample_size(affordable: float, whole: int, length: int) -> int | None:
    """Whole windows of `length` tokens, or None if the whole text costs little more."""
    size = max(1, int(max(affordable, FEWEST_TOKENS)) // length) * length
    return size if 2 * size <= whole else None


def sample_of(tokens: Tokens, size: int, length: int) -> Tokens:
    """Evenly spaced passages, joined. They are made of the windows that the whole text has."""
    passages = max(1, min(MOST_PASSAGES, size // max(length, SHORTEST_PASSAGE)))
    windows = tokens[: len(tokens) // length * length].reshape(-1, length)
    stretches = np.array_split(windows, passages)
    shares = np.array_split(np.arange(size // length), passages)
    chosen = [stretch[: len(share)] for stretch, share in zip(stretches, shares, strict=True)]
    return np.concatenate(chosen).ravel()
