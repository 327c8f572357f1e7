"""Replaying a small step as one CUDA graph, since launching its kernels takes most of its time."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stpnt.state import map_state, tensors

WARM_UPS = 2  # the first may compile and tune kernels, which reads from the GPU


class Replay:
    """Calls `function`, which changes nothing and always gets tensors of the same shapes.

    A replay writes over the results of the one before. Off CUDA, or if the function reads from the
    GPU as it goes, it is simply called.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.has_tried = function, False
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.results: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if not self.has_tried:
            self.has_tried = True
            if (device := tensors(arguments)[0].device).type == "cuda":
                with torch.cuda.device(device):
                    self._record(map_state(Tensor.clone, arguments))
        if self.graph is None:
            return self.function(*arguments)
        for place, given in zip(self.inputs, tensors(arguments), strict=True):
            place.copy_(given)
        self.graph.replay()
        return self.results

    def _record(self, arguments: tuple[Any, ...]) -> None:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(WARM_UPS):
                self.function(*arguments)
            if self._waits(arguments):
                torch.cuda.synchronize()
                return
        try:
            with torch.cuda.graph(graph, stream=stream):
                self.results = self.function(*arguments)
        except RuntimeError as error:
            torch.cuda.set_stream(torch.cuda.default_stream())  # a failed capture leaves its own
            warnings.warn(f"going on without a CUDA graph: {error}", stacklevel=2)
            return
        self.graph, self.inputs = graph, tensors(arguments)

    def _waits(self, arguments: tuple[Any, ...]) -> bool:
        """Whether the function makes the host wait for the GPU, which no graph can record."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # it says that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            self.function(*arguments)
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode(before)
        return False
