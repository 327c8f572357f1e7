"""The scan of an RNN with fast weights (Ba et al. 2016), as it is written on paper.

`fast_weights_cpu` restates it, and is used only while it is unchanged: see `stpnt.twins`.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def fast_weights_reference(
    drive: Tensor, weight: Tensor, h: Tensor, fast: Tensor, norm: Callable[[Tensor], Tensor],
    retention: float, write_rate: float, inner_steps: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """drive [B,T,N]; weight [N,N]; h [B,N]; fast [B,N,N].

    Returns every h_t [B,T,N] and the last fast weights.
    """
    outputs = []
    for drive_t in drive.unbind(1):
        boundary = drive_t + F.linear(h, weight)
        h = boundary.relu()
        for _ in range(inner_steps):
            h = norm(boundary + (fast * h[:, None]).sum(2)).relu()
        fast = torch.addcmul(retention * fast, h[..., None], h[:, None], value=write_rate)
        outputs.append(h)
    return torch.stack(outputs, 1), fast
