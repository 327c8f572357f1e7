"""The scan of an RNN with fast weights (Ba et al. 2016), as it is written on paper.

`fast_weights_cpu` restates it, and is used only while it is unchanged: see `stpnt.twins`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def fast_weights_reference(
    drive: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, h: Tensor, fast: Tensor,
    retention: float, write_rate: float, epsilon: float, inner_steps: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """drive [B,T,N]; weight [N,N]; the layer norm's scale and shift [N]; h [B,N]; fast [B,N,N].

    Returns every h_t [B,T,N] and the last fast weights.
    """
    outputs = []
    for drive_t in drive.unbind(1):
        boundary = drive_t + F.linear(h, weight)
        h = boundary.relu()
        for _ in range(inner_steps):
            recalled = (fast * h[:, None]).sum(2)
            h = F.layer_norm(boundary + recalled, scale.shape, scale, shift, epsilon).relu()
        fast = torch.addcmul(retention * fast, h[..., None], h[:, None], value=write_rate)
        outputs.append(h)
    return torch.stack(outputs, 1), fast
