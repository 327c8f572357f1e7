"""Scores for each byte and word of the original text, which compare across tokenizers."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np

from stpnt.protocols import Scores
from tasks.tokenizer import Tokenizer

PIECES_AT_ONCE = 32

_WHITE_SPACE = re.compile(r"\s+")


@dataclass
class TextSize:
    """A text's size, and whether a model that predicts its tokens has predicted all of it."""

    bytes: int = 0
    words: int = 0
    """As lm-evaluation-harness counts them: `len(re.split(r"\\s+", document))`."""
    lossless: bool = True
    """Whether decoding the tokens gives back the text exactly."""
    lost_words: int = 0
    """Those that it does not give back, such as the ones that became `<unk>`."""

    def added_to(self, scores: Scores) -> Scores:
        """`scores` must be those of exactly this text."""
        nats = scores["loss"] * scores["tokens"]
        with np.errstate(over="ignore"):  # Chinese has few spaces
            word_perplexity = float(np.exp(nats / self.words))
        return scores | {
            "bits_per_byte": nats / math.log(2) / max(1, self.bytes),
            "word_perplexity": word_perplexity,
            "bytes": self.bytes,
            "words": self.words,
            "lossless": self.lossless,
            "lost_share": self.lost_words / self.words,
        }


def measure(documents: Iterable[Iterable[str]], tokenizer: Tokenizer) -> TextSize:
    """Each document comes in pieces, and a plain text is one document."""
    size = TextSize()
    pieces = (piece for text in documents for piece in tokenizer.recut(_counted(text, size)))
    for some in batched(pieces, PIECES_AT_ONCE):
        tokens, lengths = tokenizer.encode_each(some)
        for piece, own in zip(some, np.split(tokens, np.cumsum(lengths)[:-1]), strict=True):
            if (decoded := tokenizer.decode(own.tolist())) != piece:
                size.lossless = False
                size.lost_words += (Counter(piece.split()) - Counter(decoded.split())).total()
    return size


def _counted(pieces: Iterable[str], size: TextSize) -> Iterator[str]:
    """Passes one document's pieces on, and adds them to `size`."""
    size.words += 1
    last = ""
    for piece in filter(None, pieces):
        continues_a_gap = last.isspace() and piece[0].isspace()
        size.bytes += len(piece.encode())
        size.words += len(_WHITE_SPACE.findall(piece)) - continues_a_gap
        last = piece[-1]
        yield piece
