"""Compiling Numba kernels for one shape, and running them on torch's tensors and threads."""

import functools
import hashlib
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from stpnt.ops import target

type Array = np.ndarray[Any, Any]
type Index = tuple[int, ...]
type Kernel = Callable[..., None]

# Parts of a kernel. Python never calls them, and its wrappers would take long to compile.
_part = functools.partial(
    numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
inlined = _part(forceinline=True)
allocating = _part()
subroutine = _part(_nrt=False)  # cannot allocate, and so its views need no reference counts


def cached_njit(**options: object) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(cache=True)`, which compiles in each process where no cache can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba names its cache files after the function, and numbers the variants without a lock.
        # With a name for each, machines that share a folder cannot overwrite one another's code.
        function.__qualname__ += f"_{_edition(_package_folder(function))}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # neither the package's folder nor the user's cache is writable
            return numba.njit(**options)(function)

    return decorate


def workers(jobs: int) -> int:
    """How many threads share `jobs` independent pieces of work."""
    return max(1, min(jobs, torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))


@inlined
def share(worker: int, n_workers: int, jobs: int) -> range:
    """The jobs of one worker. They are neighbours, so that threads seldom write the same line."""
    first = np.intp(worker)  # prange counts unsigned, which would turn the product into a float
    return range(first * jobs // n_workers, (first + 1) * jobs // n_workers)


def blank(*tensors: Tensor) -> tuple[Tensor, ...]:
    """A tuple of contiguous tensors of the same shapes, for a kernel to fill."""
    return tuple([torch.empty_like(x, memory_format=torch.contiguous_format) for x in tensors])


def cpu_operator(name: str, body: Callable[..., object]) -> torch.library.CustomOpDef:
    return torch.library.custom_op(name, mutates_args=(), device_types="cpu")(body)


def is_plain(*tensors: Tensor) -> bool:
    """Whether they have numbers to hand to a kernel, and nothing traces or transforms the call."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    is_watched = torch._C._len_torch_dispatch_stack() > 0 or type(tensors[0]) is not Tensor
    return not is_watched and all(map(torch._C._has_storage, tensors))


def undispatched[T](operator: Callable[..., T], body: Callable[..., T]) -> Callable[..., T]:
    """`operator`, or where nothing records the call its `body`, which starts much sooner.

    The first call of any operator also imports the compiler, which takes about a second.
    """

    def call(*tensors: Tensor | None) -> T:
        given = [x for x in tensors if x is not None]
        is_recorded = torch.is_grad_enabled() or not is_plain(*given)
        return (operator if is_recorded or not given[0].is_cpu else body)(*tensors)

    return call


def _package_folder(function: Callable[..., Any]) -> Path | None:
    """The top package that holds `function`, unless it is in this folder or in no package."""
    file, depth = Path(function.__code__.co_filename), function.__module__.count(".")
    return file.parents[depth - 1] if depth and file.parent != Path(__file__).parent else None


@functools.cache
def _edition(package: Path | None) -> str:
    """A hash of the processor, and of the source that a kernel may call.

    That is this folder and the kernel's own package. Numba itself notices edits to the kernel's
    own file only, and would go on running the old code of what it calls.
    """
    folders = filter(None, [Path(__file__).parent, package])
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    processor = repr((target.TRIPLE, target.PROCESSOR, target.FEATURES, target.VECTORS))
    return hashlib.sha256(b"".join([processor.encode(), *sources])).hexdigest()[:12]


@functools.cache
def _compile(
    make: Callable[..., Any], sizes: tuple[object, ...], dtype: torch.dtype, is_parallel: bool
) -> Any:
    kernel = make(*sizes)
    kernel.__qualname__ = "_".join(map(str, [make.__name__, *sizes, dtype.itemsize]))
    return cached_njit(parallel=is_parallel, nogil=not is_parallel, error_model="numpy")(kernel)


@functools.cache
def _start_threads() -> AbstractContextManager[object]:
    """Start Numba's threads, and give what a launch must hold."""
    # On macOS, torch and scikit-learn each bring an OpenMP runtime. Numba would take whichever
    # it finds, and crash where both are loaded: https://github.com/numba/numba/issues/10492
    if sys.platform == "darwin" and numba.config.THREADING_LAYER == "default":
        numba.config.THREADING_LAYER = "workqueue"
    threads = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != threads:  # starting Numba resets the OpenMP pool that both use
        torch.set_num_threads(threads)
    # Numba's own pool aborts the process if two threads launch at once.
    return threading.Lock() if numba.threading_layer() == "workqueue" else nullcontext()


def _arrays(arguments: tuple[Tensor | int, ...]) -> tuple[Array | int, ...]:
    return tuple([x if isinstance(x, int) else x.contiguous().numpy(force=True) for x in arguments])


def launch(make: Callable[..., Kernel], sizes: tuple[int, ...], *tensors: Tensor) -> None:
    """Run the kernel `make(*sizes)` on CPU tensors. Those that it writes must be contiguous."""
    with _start_threads():
        numba.set_num_threads(workers(torch.get_num_threads()))
        _compile(make, sizes, tensors[0].dtype, True)(*_arrays(tensors))


def _on_threads(name: str) -> Callable[..., int]:
    """`name` only tells the cached variants apart."""

    def kernel(work: Kernel, jobs: int, threads: int, arguments: tuple[Array | int, ...]) -> int:
        finished = 0
        for worker in numba.prange(threads):
            mine = share(worker, threads, jobs)
            work(mine.start, mine.stop, arguments)
            finished += 1
        return finished

    return kernel


_spreaders: dict[Kernel, Callable[..., int]] = {}


def spread(
    make: Callable[[], Kernel], jobs: int, first: Tensor, *rest: Tensor | int,
    is_small: bool = False,
) -> None:  # fmt: skip
    """Run the serial kernel `make()` as `kernel(start, stop, arguments)` on each thread's jobs.

    It is `launch` for a large kernel, which Numba would optimise three more times inside a
    `prange`. Here the threads call it by its address. Its arguments' types must not vary.
    Work that `is_small` stays on this thread, since it would end before the others had started.
    """
    work, arguments = _compile(make, (), first.dtype, False), _arrays((first, *rest))
    if is_small or (threads := workers(jobs)) == 1:
        work(0, jobs, arguments)
        return
    with _start_threads():
        if work not in _spreaders:
            size, given = numba.intp, numba.typeof(arguments)
            work.compile((size, size, given))
            by_address = numba.types.FunctionType(numba.void(size, size, given))
            spreader = _compile(_on_threads, (make.__name__,), first.dtype, True)
            _spreaders[work] = spreader.compile((by_address, size, size, given))
        numba.set_num_threads(threads)
        if _spreaders[work](work, jobs, threads, arguments) != threads:  # Numba loses the error
            raise RuntimeError(
                f"{make.__name__} failed on a thread, most likely for lack of memory"
            )
