"""A corpus that is one running text, cut into splits in order."""

import codecs
from collections.abc import Iterator
from functools import cached_property
from itertools import batched
from pathlib import Path

from stpnt_lab.experiments.text.checksums import stamp_of
from stpnt_lab.experiments.text.original_text import text_file, write_text
from stpnt_lab.experiments.text.overlap import shares_in_training
from stpnt_lab.experiments.text.settings import TextSettings
from stpnt_lab.experiments.text.text_folders import Files
from stpnt_lab.experiments.text.token_files import HELD_OUT, SPLITS, token_dtype, token_file
from stpnt_lab.experiments.text.token_progress import token_progress
from stpnt_lab.files import atomic
from stpnt_lab.messages import UserError
from stpnt_lab.text_files import between, encoding_of, read_pieces, whole_words
from tasks.tokenizer import Tokenizer

PIECES_AT_ONCE = 32


class PlainText:
    """A split without files of its own is cut from the end of `train`."""

    def __init__(self, files: Files, task: TextSettings, encoding: str | None) -> None:
        self.files, self.task = files, task
        self.stamp = stamp_of(files)
        self._encodings = {
            path: encoding or encoding_of(path) for paths in files.values() for path in paths
        }
        self.encodings = sorted({codecs.lookup(name).name for name in self._encodings.values()})

    def training_text(self) -> Iterator[str]:
        return self._pieces("train")

    def write_tokens(self, tokenizer: Tokenizer, folder: Path) -> dict[str, float]:
        for split in SPLITS:
            pieces, most, size = self._pieces(split), self.task.most_tokens(split), 0
            if not self.task.fits_tokenizer:  # its tokens may run across a line end
                pieces = tokenizer.recut(pieces)
            with atomic(token_file(folder, split)) as file, token_progress(split, most) as progress:
                for some in batched(pieces, PIECES_AT_ONCE):
                    tokens = tokenizer.encode_pieces(some)[: most - size if most else None]
                    file.write(tokens.astype(token_dtype(tokenizer)).data)
                    progress.update(len(tokens))
                    if (size := size + len(tokens)) == most:
                        break
            if size == 0:
                raise UserError(f"the corpus is too short: its {split} split has no tokens")
            if split in HELD_OUT:
                whole = self._pieces(split)
                scored = tokenizer.beginning(whole, size) if size == most else whole
                write_text(text_file(folder, split), [scored])
        held_out = {split: self._pieces(split) for split in HELD_OUT}
        return shares_in_training(self._pieces("train"), held_out)

    @cached_property
    def _spans(self) -> dict[str, list[int]]:
        size = sum(map(len, self._whole("train")))
        if size == 0:
            raise UserError(f"the corpus is empty: {self.files['train'][0]}")
        valid = 0 if "valid" in self.files else self.task.valid_share
        test = 0 if "test" in self.files else self.task.test_share
        cuts = [0, size - round(size * (valid + test)), size - round(size * test), size]
        return {split: cuts[n : n + 2] for n, split in enumerate(SPLITS)}

    def _whole(self, split: str) -> Iterator[str]:
        last = "\n"
        for path in self.files[split]:
            if last != "\n":  # or one file's last word would run into the next one's first
                yield (last := "\n")
            for piece in read_pieces(path, self._encodings[path]):
                last = piece[-1:] or last
                yield piece

    def _pieces(self, split: str) -> Iterator[str]:
        if split != "train" and split in self.files:
            return whole_words(self._whole(split))
        return whole_words(between(self._whole("train"), *self._spans[split]))
