"""A fast path restates readable code, its twin, and is used only while the two agree.

Before its first use both run on random inputs of three sizes, and again whenever the readable code
is patched. If they differ, the readable code runs in its place, and a warning says so once.
"""

import functools
import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from stpnt.state import tensors

SCALES = 1.0, 1e-3, 30.0  # small inputs show an edited epsilon, and large ones a new limit
TOLERANCE = 1e-4  # of the largest value in a tensor
UPSTREAM_SCALE = 100  # large, to show a limit on gradients

type Function = Callable[..., Any]
type Sizes = tuple[Hashable | type, ...]  # mypy does not see that every class is hashable
type Trial = Callable[[], Iterable[tuple[object, object]]]
"""Gives pairs of results, each a pytree of tensors: the fast path's and the readable code's."""


class FastPathWarning(UserWarning):
    """A fast path no longer agrees with its twin, so the slower twin runs."""


class Draw:
    """Random numbers that are the same in every process, and take none of the caller's."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype, self.generator = dtype, torch.Generator().manual_seed(0)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=self.dtype)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=self.dtype)


class Watch:
    """Notices a patch to some functions, classes or objects, or to the names that they use."""

    def __init__(self, *owners: object) -> None:
        found = {id(owner): space for x in owners for owner, space in _namespaces(x)}
        self.namespaces = list(found.values())
        self.copies = [dict(namespace) for namespace in self.namespaces]

    def has_changed(self) -> bool:
        try:
            return self.namespaces != self.copies  # quick, since identical values are not compared
        except (RuntimeError, ValueError):  # a tensor or an array was replaced
            return True


def _namespaces(owner: object) -> Iterator[tuple[object, Mapping[str, object]]]:
    """Each with what holds it, since `vars` of a class is a new object every time."""
    if inspect.isfunction(owner):
        package = owner.__globals__.get("__package__")
        yield owner.__globals__, owner.__globals__
        for helper in list(owner.__globals__.values()):
            if inspect.isfunction(helper) and helper.__globals__.get("__package__") == package:
                yield helper.__globals__, helper.__globals__
    elif inspect.isclass(owner):
        for base in owner.__mro__:
            if base not in (nn.Module, object):
                yield base, vars(base)
                if module := sys.modules.get(base.__module__):
                    yield vars(module), vars(module)
    else:
        yield owner, getattr(owner, "__dict__", {})


def passes(trial: Trial, readable: str) -> bool:
    """Whether every pair of results agrees. If not, it warns, and `readable` names the twin."""
    # A new thread has none of the caller's modes: inference, autocast, checkpointing or tracing.
    with torch.random.fork_rng(devices=[]), ThreadPoolExecutor(1) as thread:
        problem = thread.submit(_first_problem, trial).result()
    if problem:
        _warn_once(
            f"A fast path no longer agrees with {readable}: {problem}. If you edited that code, "
            "your version is the one that runs, but more slowly."
        )
    return not problem


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, FastPathWarning, stacklevel=1)


def _first_problem(trial: Trial) -> str | None:
    try:
        for fast, readable in trial():
            got, wanted = tensors(fast), tensors(readable)
            if [x.shape for x in got] != [x.shape for x in wanted]:
                return "their results have different shapes"
            if not all(map(_is_close, got, wanted)):
                return "their results differ"
    except Exception as error:  # an edit can break either side in any way
        return f"comparing them raised {type(error).__name__}: {error}"
    return None


def _is_close(got: Tensor, wanted: Tensor) -> bool:
    return not got.numel() or bool((got - wanted).abs().max() <= TOLERANCE * wanted.abs().max())


def gradients_of(outputs: list[Tensor], inputs: list[Tensor], draw: Draw) -> list[Tensor]:
    """Of a random sum of the outputs."""
    sums = [(y * UPSTREAM_SCALE * draw.normal(*y.shape).to(y)).sum() for y in outputs]
    return list(torch.autograd.grad(torch.stack(sums).sum(), inputs, materialize_grads=True))


def _as_they_are(results: object, *arguments: object) -> object:
    return results


def is_usable(
    fast: Function, readable: Function, example: Function, sizes: Sizes,
    inputs: Sequence[Tensor], comparable: Function = _as_they_are,
) -> bool:  # fmt: skip
    """Whether `fast` may run in place of `readable`, in a call on `inputs`.

    `example(draw, scale, *sizes)` makes up the arguments that they are compared on, on the CPU. So
    that the check compiles no kernel that the call would not, `sizes` are the call's, and gradients
    are compared only if it wants them. Where one result can be written in several ways,
    `comparable(results, *arguments)` brings it to one.
    """
    dtype = torch.promote_types(inputs[0].dtype, torch.float32)
    gradients = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    if not torch.compiler.is_compiling():
        return agrees(fast, readable, example, comparable, sizes, dtype, gradients)
    from stpnt.twins_compiled import as_constant  # slow, since it loads the compiler

    # `index` turns a symbolic size into a number.
    sizes = tuple(operator.index(x) if isinstance(x, int) else x for x in sizes)
    return as_constant(agrees, fast, readable, example, comparable, sizes, dtype, gradients)


_verdicts: dict[tuple[Hashable, ...], tuple[bool, Watch]] = {}


def agrees(
    fast: Function, readable: Function, example: Function, comparable: Function,
    sizes: Sizes, dtype: torch.dtype, gradients: bool,
) -> bool:  # fmt: skip
    key = fast, readable, example, sizes, dtype, gradients
    if (known := _verdicts.get(key)) and not known[1].has_changed():
        return known[0]

    def results(function: Function, scale: float) -> list[Tensor]:
        draw = Draw(dtype)  # anew for each side, in case one writes to its arguments
        arguments = example(draw, scale, *sizes)
        inputs = [x for x in tensors(arguments) if x.is_floating_point()]
        differentiates = gradients and scale == 1  # at the others, rounding can swamp a gradient
        for x in inputs:
            x.requires_grad_(differentiates)
        with torch.set_grad_enabled(gradients):
            outputs = tensors(comparable(function(*arguments), *arguments))
        return outputs + gradients_of(outputs, inputs, draw) if differentiates else outputs

    def trial() -> Iterator[tuple[object, object]]:
        return ((results(fast, scale), results(readable, scale)) for scale in SCALES)

    verdict = passes(trial, f"{readable.__module__}.{getattr(readable, '__qualname__', '')}")
    _verdicts[key] = verdict, Watch(readable, *filter(inspect.isclass, sizes))
    return verdict
