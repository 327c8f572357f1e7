"""A linear map that evaluates without MKL, whose float32 is slow on an AMD processor."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAST_WORK = 2**22  # multiplications: below it, the set-up costs more than it saves


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and x.numel() * len(weight) >= LEAST_WORK
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.compiler.is_compiling()
    ):
        if x.shape == weight.shape[1:]:
            from stpnt.ops.step import times_vector

            return times_vector(weight, x) if bias is None else times_vector(weight, x) + bias
        if x.ndim > 1 and torch.backends.mkldnn.is_available():
            bias = None if bias is None else bias.contiguous()  # it would ignore the stride
            y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
            return y
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
