"""Finding the runs and sweeps in the served folder, and the pages that belong to each."""

from pathlib import Path, PurePosixPath

from stpnt_lab.serving import tree
from stpnt_lab.serving.run_entry import RunEntry, read_run
from stpnt_lab.serving.sweep_entry import SweepEntry, read_sweep


def read_index(root: Path) -> tuple[list[SweepEntry], list[RunEntry]]:
    """The sweeps, and the runs that belong to none."""
    paths = [path for path, entry in tree.files(root) if entry.is_file(follow_symlinks=False)]
    folders = {path.parent for path in paths if path.name == "run.json"}
    runs = {x: read_run(root, x) for x in sorted(folders) if not _is_inside(x, "folds", folders)}

    sweeps: dict[PurePosixPath, SweepEntry] = {}
    lone = dict(runs)
    for folder in sorted(path.parent for path in paths if path.name == "sweep.json"):
        own = {x: run for x, run in runs.items() if _is_inside(x, "runs", {folder})}
        sweeps[folder] = sweep = read_sweep(root, folder, own)
        if sweep.final:  # or it could not be read, and its runs stand alone
            lone = {x: run for x, run in lone.items() if x not in own}

    pages = {x: run.pages for x, run in runs.items()} | {x: s.pages for x, s in sweeps.items()}
    for page in (path for path in paths if path.suffix == ".html"):
        if owner := next((folder for folder in page.parents if folder in pages), None):
            inner = page.relative_to(owner)
            pages[owner][str(inner.parent if inner.parent.name else inner)] = str(page)
    return list(sweeps.values()), list(lone.values())


def _is_inside(folder: PurePosixPath, subfolder: str, owners: set[PurePosixPath]) -> bool:
    return folder.parent.name == subfolder and folder.parent.parent in owners
