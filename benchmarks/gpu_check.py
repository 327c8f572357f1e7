"""Run the CUDA tests and the benchmarks on a GPU, and write all that they print to one file."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.gpu_models import CONTESTS, SECONDS_A_CONTEST

RESULTS = Path("benchmarks/results")
PYTEST = ["pytest", "-m", "cuda", "-q", "--tb=short", "--show-capture=no"]
# Without its library each of these collects nothing, which pytest counts as a failure.
FLA, SCANS = "tests/stpnt/test_fla.py", "tests/stpnt/test_triton_scans.py"
# With the seconds that each may take: under 10 minutes each.
PARTS = {
    "tests": ([*PYTEST, f"--ignore={FLA}", f"--ignore={SCANS}"], 260),
    "scans": ([*PYTEST, SCANS], 400),
    "fla-plastic": ([*PYTEST, FLA, "-k", "not delta"], 570),
    "fla-delta": ([*PYTEST, FLA, "-k", "delta"], 570),
    "attention": (["benchmarks.attention", "--device", "cuda"], 60),
    "language-model": (["benchmarks.language_model", "--device", "cuda"], 150),
    **{name: (["benchmarks.gpu_models", name], SECONDS_A_CONTEST + 30) for name in CONTESTS},
}
USUAL = ["tests", "attention", "language-model"]  # the default back ends, within 8 minutes


def run_parts(parts: list[tuple[list[str], int]], report: Path) -> bool:
    report.parent.mkdir(parents=True, exist_ok=True)
    passed = True
    with report.open("wb", buffering=0) as file:
        for arguments, limit in parts:
            file.write(f"## python -m {' '.join(arguments)}\n\n".encode())
            command, began = [sys.executable, "-u", "-m", *arguments], time.monotonic()
            try:
                failed = subprocess.run(command, stdout=file, stderr=file, timeout=limit).returncode
                outcome = "FAILED" if failed else "passed"
            except subprocess.TimeoutExpired:
                outcome = "OUT OF TIME"
            file.write(f"\n{outcome} after {time.monotonic() - began:.0f} s\n\n".encode())
            passed &= outcome == "passed"
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"all, or any of {', '.join(PARTS)}")
    names = parser.parse_args().parts
    if unknown := [name for name in names if name not in [*PARTS, "all"]]:
        parser.error(f"there is no part {unknown[0]!r}: choose from {', '.join(PARTS)}")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU, so nothing was checked")
    report = RESULTS / f"{'-'.join(['gpu-check', *names])}.md"
    print(f"Writing to {report}", flush=True)
    passed = run_parts(
        [PARTS[name] for name in (PARTS if "all" in names else names or USUAL)], report
    )
    print(f"{report.read_text('utf-8')}Written to {report}")
    sys.exit(0 if passed else 1)
