import os
import shutil
import subprocess
import sys
from pathlib import Path

KERNEL = """
from numba import prange
from lab.helper import factor

def make():
    def kernel(x):
        for n in prange(len(x)):
            x[n] *= factor()
    return kernel
"""
HELPER = "from stpnt.ops.jit import inlined\n\n@inlined\ndef factor():\n    return {}\n"
PROGRAM = """
import torch
from lab.kernels.scale import make
from stpnt.ops.jit import launch
launch(make, (), x := torch.ones(1))
print(int(x))
"""


def test_a_cached_kernel_follows_an_edit_to_what_it_calls(tmp_path):
    (tmp_path / "lab/kernels").mkdir(parents=True)
    (tmp_path / "lab/kernels/scale.py").write_text(KERNEL)
    for factor in (2, 30):
        (tmp_path / "lab/helper.py").write_text(HELPER.format(factor))
        assert int(subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path)) == factor


def test_a_cached_kernel_outlives_edits_outside_its_package(tmp_path):
    """What lies beside a package may be all of site-packages, which takes seconds to read."""
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/scale.py").write_text(KERNEL)
    (tmp_path / "lab/helper.py").write_text(HELPER.format(2))
    for version in (1, 2):
        (tmp_path / "other.py").write_text(f"version = {version}")
        program = PROGRAM.replace("lab.kernels", "lab")
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert len(list(tmp_path.rglob("*.nbi"))) == 1


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """A file stands where each folder would be made, which stops root too."""
    (tmp_path / "lab/kernels").mkdir(parents=True)
    (tmp_path / "lab/kernels/scale.py").write_text(KERNEL)
    (tmp_path / "lab/helper.py").write_text(HELPER.format(7))
    (blocked := tmp_path / "lab/kernels/__pycache__").touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    command = [sys.executable, "-c", PROGRAM]
    assert int(subprocess.check_output(command, cwd=tmp_path, env=os.environ | places)) == 7


def test_every_module_imports_in_a_read_only_install(tmp_path):
    root, packages = Path(__file__).parents[2], ("ponder", "stpnt", "tasks", "trading")
    for package in packages:
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(root / package, tmp_path / package, ignore=skipped)
    sources = list(tmp_path.rglob("*.py"))
    for source in sources:
        (blocked := source.parent / "__pycache__").touch()
    kernels = [x.relative_to(tmp_path) for x in sources if "njit" in x.read_text("utf-8")]
    program = "import " + ", ".join(".".join(x.with_suffix("").parts) for x in kernels)
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    command = [sys.executable, "-c", f"{program}; print(stpnt.__file__)"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | places, text=True)
    assert printed.startswith(str(tmp_path))


SPREAD = """
import sys, threading, numba, numpy as np, torch
from stpnt.ops.jit import spread

def make():
    def kernel(start, stop, arguments):
        x, extra = arguments
        for n in range(start, stop):
            x[n] += np.ones(1 + n * extra)[0]
    return kernel

def count(x):
    for _ in range(300):
        spread(make, len(x), x, 0)

torch.set_num_threads(2)
"""


def on_two_threads(program, tmp_path):
    (tmp_path / "lab/kernels").mkdir(parents=True)
    (script := tmp_path / "lab/kernels/program.py").write_text(SPREAD + program)
    environment = os.environ | {"NUMBA_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    return subprocess.check_output([sys.executable, script], env=environment, text=True).split()


def test_on_macos_kernels_avoid_openmp_and_threads_take_turns(tmp_path):
    program = """
platform, sys.platform = sys.platform, "darwin"
from stpnt.ops.jit import _start_threads
_start_threads()
sys.platform = platform
counts = torch.zeros(3, 5)
threads = [threading.Thread(target=count, args=(x,)) for x in counts]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(numba.threading_layer(), *counts.unique().tolist())
"""
    assert on_two_threads(program, tmp_path) == ["workqueue", "300.0"]


def test_a_failure_on_another_thread_is_not_lost(tmp_path):
    program = """
try:
    spread(make, 2, torch.zeros(2), 2**58)
except RuntimeError as error:
    print(error)
"""
    assert on_two_threads(program, tmp_path)[:2] == ["make", "failed"]
