"""Muon (Jordan et al. 2024), with the same update as `torch.optim.Muon`, but batched.

Torch's version takes one matrix at a time, and always in bf16. For a small model that is a quarter
of a step, and on a processor without bf16 it is several times the rest of the step.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
ITERATIONS = 5
QUINTIC = (3.4445, -4.775, 2.0315)
ADAMW_RMS = 0.2  # updates are scaled to AdamW's size (Liu et al. 2025), so one rate serves both


def orthogonalise(x: Tensor) -> Tensor:
    """Newton-Schulz: bring the singular values of each matrix in x [N,rows,columns] near 1."""
    a, b, c = QUINTIC
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - MOMENTUM)
                ahead = matrix.grad.lerp(momentum, MOMENTUM).to(self.dtype)  # Nesterov
                if len(matrix) > matrix.shape[1]:  # lying on its side, its Gram matrix is smaller
                    matrix, ahead = matrix.T, ahead.T
                by_shape[matrix.shape].append((matrix, ahead))

            for (_, columns), pairs in by_shape.items():
                matrices, directions = zip(*pairs, strict=True)
                updates = orthogonalise(torch.stack(directions))
                for matrix, update in zip(matrices, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.sub_(update, alpha=group["lr"] * ADAMW_RMS * columns**0.5)
