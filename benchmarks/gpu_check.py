"""Run the CUDA tests and the benchmarks on a GPU, and write all that they print to one file."""

import subprocess
import sys
import time
from pathlib import Path

import torch

REPORT = Path("benchmarks/results/gpu-check.md")
# With the seconds that each may take: under 8 minutes in all.
PARTS = [
    (["pytest", "-m", "cuda", "-q", "--tb=short"], 200),
    (["benchmarks.attention", "--device", "cuda"], 60),
    (["benchmarks.language_model", "--device", "cuda"], 200),
]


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
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU, so nothing was checked")
    passed = run_parts(PARTS, REPORT)
    print(f"{REPORT.read_text('utf-8')}Written to {REPORT}")
    sys.exit(0 if passed else 1)
