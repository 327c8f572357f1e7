"""Muon (Jordan et al. 2024), with the same update as `torch.optim.Muon`, but batched.

Torch's version takes one matrix at a time, and always in bf16. For a small model that is a quarter
of a step, and on a processor without bf16 it is several times the rest of the step.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

ITERATIONS = 5
QUINTIC = (3.4445, -4.775, 2.0315)
LEAST_GRAM_ROWS = 96  # a smaller matrix gains nothing: the calls cost more than the arithmetic
ADAMW_RMS = 0.2  # updates are scaled to AdamW's size (Liu et al. 2025), so one rate serves both


def orthogonalise(x: Tensor) -> Tensor:
    """Newton-Schulz: bring the singular values of each matrix in x [N,rows,columns] near 1."""
    a, b, c = QUINTIC
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    _, rows, columns = x.shape
    if x.is_cpu and x.dtype == torch.float32 and columns >= 2 * rows >= 2 * LEAST_GRAM_ROWS:
        return _orthogonalise_by_gram(x)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x


def _orthogonalise_by_gram(x: Tensor) -> Tensor:
    """The same iterations on the small square x xᵀ, so that only two products have x's size.

    In bf16, or in a GPU's TF32, rounding would give x xᵀ negative eigenvalues that grow.
    """
    a, b, c = QUINTIC
    gram, product = x @ x.mT, None
    for done in range(1, ITERATIONS + 1):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if done < ITERATIONS:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ x


class Muon(torch.optim.Optimizer):
    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        dtype: torch.dtype,
        momentum: float = 0.95,
        lr_factor: float = 1.0,
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.dtype, self.momentum, self.lr_factor = dtype, momentum, lr_factor

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    by_shape[matrix.shape].append(matrix)
            for matrices in by_shape.values():
                self._update(matrices, self.lr_factor * group["lr"], group["weight_decay"])

    def _update(self, matrices: list[Any], lr: float, weight_decay: float) -> None:
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, self.momentum))  # Nesterov
        _, rows, columns = ahead.shape
        ahead = ahead.to(self.dtype)
        # Lying on its side, a tall matrix has the smaller Gram matrix.
        updates = orthogonalise(ahead.mT).mT if rows > columns else orthogonalise(ahead)
        updates = updates.to(matrices[0].dtype, memory_format=torch.contiguous_format)
        torch._foreach_mul_(matrices, 1 - lr * weight_decay)
        rate = lr * ADAMW_RMS * max(rows, columns) ** 0.5
        torch._foreach_add_(matrices, updates.unbind(), alpha=-rate)
