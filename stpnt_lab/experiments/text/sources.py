"""Finding a corpus: on disk where it is, and otherwise downloaded once or streamed."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from filelock import FileLock

from stpnt_lab.experiments.text.checksums import is_intact, is_sealed, seal, stamp_of
from stpnt_lab.experiments.text.documents import Documents
from stpnt_lab.experiments.text.formats import format_of
from stpnt_lab.experiments.text.hub_datasets import NETWORK_PATIENCE, dataset_parts
from stpnt_lab.experiments.text.plain_text import PlainText
from stpnt_lab.experiments.text.rows import Part, file_part
from stpnt_lab.experiments.text.settings import TextSettings
from stpnt_lab.experiments.text.text_folders import Files, select_files, visible_files
from stpnt_lab.experiments.text.token_files import SPLITS
from stpnt_lab.files import atomic, cache_folder, short_hash, write
from stpnt_lab.messages import UserError, note

type Source = PlainText | Documents
type FindParts = Callable[[], Mapping[str, Sequence[Part]]]

WAR_AND_PEACE_URL = "https://cs.stanford.edu/people/karpathy/char-rnn/warpeace_input.txt"
WAR_AND_PEACE_SHA256 = "51da54e418dc36bbdba2ffcd1c63d6cf82057817ea4ec47525afd39ce3068a04"
DATASET_FILES = ("train.txt", "valid.txt", "test.txt")
# Their rows are the lines of one text, and published scores read them in order.
DATASETS_OF_LINES = ("Salesforce/wikitext", "wikitext")
WIKITEXT_FILES = {
    "wikitext-2": "{}.txt",
    "wikitext-2-raw": "wiki.{}.raw",
    "wikitext-103": "wiki.{}.tokens",
    "wikitext-103-raw": "wiki.{}.raw",
}
WIKITEXT_LINES = {"valid": 3_760, "test": 4_358}  # in every edition
WIKITEXT_2_RAW_SHA256 = {
    "train": "6707892fa3788b5ab9ed78ab5ff37d9fe825f6011a2ad4fcd6a6d467f0e7da57",
    "valid": "4cd0f6876d07a413aa911261ff6d363c72d757d47f0fdd6015702014c89cb9c7",
    "test": "173c87a53759e0201f33e0ccf978e510c2042d7f2cb78229d9a50d79b9e7dd08",
}


def find_source(task: TextSettings) -> Source:
    if task.path is not None:
        return _from_path(Path(task.path), task)
    if task.dataset is not None:
        return _from_dataset(task.dataset, task)
    if task.corpus in WIKITEXT_FILES:
        files = _wikitext(task.corpus)
        _note_unusual_wikitext(task.corpus, files)
    else:
        files = _war_and_peace() if task.corpus == "war-and-peace" else _python_docs()
    return PlainText(files, task, task.encoding)


def _from_path(path: Path, task: TextSettings) -> Source:
    files, is_prose = select_files(path, task)
    kind = task.format or format_of(files["train"][0])
    is_plain = kind == "text" and is_prose if task.documents is None else not task.documents
    if is_plain and kind == "text":
        return PlainText(files, task, task.encoding)

    def parts() -> dict[str, list[Part]]:
        return {split: [file_part(x, kind, task) for x in paths] for split, paths in files.items()}

    stamp = [kind, stamp_of(files)]
    if is_plain:
        identity = json.dumps([stamp, task.column, task.encoding])
        return PlainText(_rows_as_lines(identity, parts), task, "utf_8")
    return Documents(task, stamp, parts)


def _from_dataset(name: str, task: TextSettings) -> Source:
    advice = "Check task.dataset and task.dataset_config, or give files in task.path"
    parts = partial(dataset_parts, name, task.dataset_config, task.column, advice)
    identity = _dataset_identity(name, task.dataset_config, task.column)
    is_plain = name in DATASETS_OF_LINES if task.documents is None else not task.documents
    if is_plain:
        return PlainText(_rows_as_lines(identity, parts), task, "utf_8")
    return Documents(task, identity, parts)


def _dataset_identity(name: str, config: str | None, column: str) -> str:
    if not Path(name).exists():
        return repr((name, config, column))
    folder = Path(name).resolve()
    files = visible_files(folder)
    return repr((list(map(str, files)), stamp_of({"all": files}), config, column))


def _in_data_folder(*names: str) -> list[Path]:
    folder = os.environ.get("STPNT_DATA")
    paths = [Path(folder).expanduser() / name for name in names] if folder else []
    return paths if all(path.is_file() for path in paths) else []


def _where_to_put(*names: str) -> str:
    if folder := os.environ.get("STPNT_DATA"):
        return f"Put {', '.join(names)} in {folder} (STPNT_DATA)"
    return f"Put {', '.join(names)} in a folder, and set STPNT_DATA to it"


def _wikitext(corpus: str) -> Files:
    names = {split: f"{corpus}/{WIKITEXT_FILES[corpus].format(split)}" for split in SPLITS}
    if paths := _in_data_folder(*names.values()):
        return {split: [path] for split, path in zip(names, paths, strict=True)}
    # The hub has an empty row where the published files have a line of one space.
    place, blank = f"the authors' archive, {corpus}-v1.zip", " "
    if corpus == "wikitext-2":  # stored runs have the hub's rows as they are in their fingerprints
        place, blank = "github.com/pytorch/examples, under word_language_model/data", ""
    advice = f"{_where_to_put(*names.values())}. They are in {place}"
    dataset = "Salesforce/wikitext", f"{corpus}-v1", "text"
    parts = partial(dataset_parts, *dataset, advice)
    return _rows_as_lines(_dataset_identity(*dataset) + blank, parts, blank)


def _note_unusual_wikitext(corpus: str, files: Files) -> None:
    for split, [path] in files.items():
        if corpus == "wikitext-2-raw":
            text = path.read_text("utf-8-sig", errors="replace")
            is_usual = hashlib.sha256(text.encode()).hexdigest() == WIKITEXT_2_RAW_SHA256[split]
        else:
            lines = WIKITEXT_LINES.get(split)
            is_usual = lines is None or len(path.read_bytes().splitlines()) == lines
        if not is_usual:
            note(f"{path} is not the usual {split} text of {corpus}, so its scores will differ.")


def _war_and_peace() -> Files:
    name = "warpeace_input.txt"
    if paths := _in_data_folder(name):
        if not _is_war_and_peace(paths[0]):
            note(f"{paths[0]} is not the usual text of war-and-peace, so its scores will differ.")
        return {"train": paths}
    path = cache_folder() / "corpora" / name
    if not (path.is_file() and _is_war_and_peace(path)):
        import pooch

        path.unlink(missing_ok=True)
        try:
            download = pooch.HTTPDownloader(timeout=NETWORK_PATIENCE)
            pooch.retrieve(WAR_AND_PEACE_URL, None, name, path.parent, downloader=download)
        except OSError as error:
            raise UserError(
                f"could not download {WAR_AND_PEACE_URL} ({type(error).__name__}). "
                f"{_where_to_put(name)}"
            ) from error
        if not _is_war_and_peace(path):
            raise UserError(
                f"{WAR_AND_PEACE_URL} did not give the usual text of War and Peace: "
                f"see {path}. {_where_to_put(name)}"
            )
    return {"train": [path]}


def _is_war_and_peace(path: Path) -> bool:
    """By its text, since copies differ in their BOM, their line ends and their last blank lines."""
    text = path.read_text("utf-8-sig", errors="replace").strip()
    return hashlib.sha256(text.encode()).hexdigest() == WAR_AND_PEACE_SHA256


def _python_docs() -> Files:
    """Python's help topics. They quote one another at length, and a repeat would leak into test."""
    from pydoc_data.topics import topics

    paragraphs = (part for name in sorted(topics) for part in re.split(r"\n\s*\n", topics[name]))
    text = "".join(f"{part}\n" for part in dict.fromkeys(" ".join(p.split()) for p in paragraphs))
    path = cache_folder() / "corpora" / f"python-docs-{short_hash(text, 16)}.txt"
    if not path.is_file() or path.read_bytes() != text.encode():
        write(path, text)
    return {"train": [path]}


def _rows_as_lines(identity: str, find_parts: FindParts, blank: str = "") -> Files:
    """Saved as text. `train` is written last, and so marks a finished download.

    `blank` stands for an empty row.
    """
    folder = cache_folder() / "corpora" / f"dataset-{short_hash(identity, 16)}"
    if not is_intact(folder, DATASET_FILES):
        folder.mkdir(parents=True, exist_ok=True)
        # A second download would give a large file a new time, and so have it tokenized again.
        with FileLock(folder / "lock"):
            if (folder / "train.txt").is_file() and not is_sealed(folder):
                seal(folder, DATASET_FILES)  # the first release kept no checksums
            if not is_intact(folder, DATASET_FILES):
                _write_lines(find_parts(), folder, blank)
    paths = (folder / name for name in DATASET_FILES)
    return {path.stem: [path] for path in paths if path.is_file()}


def _write_lines(parts: Mapping[str, Sequence[Part]], folder: Path, blank: str) -> None:
    for gone in {"valid", "test"} - parts.keys():
        (folder / f"{gone}.txt").unlink(missing_ok=True)
    for split in sorted(parts, key=lambda split: split == "train"):
        with atomic(folder / f"{split}.txt") as file:
            for row in (row for part in parts[split] for row in part.rows()):
                file.write((row or blank).removesuffix("\n").encode() + b"\n")
    seal(folder, DATASET_FILES)
