"""A model's output projection and its cross-entropy in one, a block of tokens at a time.

With 33,278 words the logits of one batch outweigh the whole model, and moving them costs more than
computing them. Each block's gradients are taken while its logits are at hand.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Logits held at once: about a processor's last-level cache, and enough to keep a GPU busy.
CPU_BLOCK, GPU_BLOCK = 2**24, 2**28


def _tokens_per_block(weight: Tensor) -> int:
    return max(64, (CPU_BLOCK if weight.is_cpu else GPU_BLOCK) // len(weight) // 64 * 64)


def token_losses(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The loss of each token [N], in nats, from hidden [N,D], weight [V,D], bias [V], targets [N]."""
    size = _tokens_per_block(weight)
    return torch.cat(
        [
            F.cross_entropy(F.linear(block, weight, bias), wanted, reduction="none")
            for block, wanted in zip(hidden.split(size), targets.split(size), strict=True)
        ]
    )


def mean_loss(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """`token_losses(...).mean()`, for training: the backward pass keeps no logits."""
    if len(hidden) <= _tokens_per_block(weight):
        return token_losses(hidden, weight, bias, targets).mean()
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    loss: Tensor = _loss_and_gradients(hidden.to(dtype), weight, bias, targets)[0]
    return loss / len(hidden)


@torch.library.custom_op("stpnt::head_loss", mutates_args=())
def _loss_and_gradients(
    hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The summed loss and its gradients. Products run in the dtype of `hidden`, sums in `weight`'s."""
    loss, dhidden, dweight, dbias = _zeros(hidden, weight, bias, targets)
    weight, bias = weight.to(hidden.dtype), bias.to(hidden.dtype)
    size = _tokens_per_block(weight)
    blocks = zip(hidden.split(size), targets[:, None].split(size), dhidden.split(size), strict=True)
    for block, wanted, dblock in blocks:
        chances = F.linear(block, weight, bias).softmax(-1)
        right = chances.gather(1, wanted)
        loss -= right.to(loss.dtype).clamp(min=torch.finfo(loss.dtype).tiny).log().sum()
        dlogits = chances.scatter_(1, wanted, right - 1)
        torch.mm(dlogits, weight, out=dblock)
        dweight += dlogits.T @ block
        dbias += dlogits.sum(0)
    return loss, dhidden, dweight, dbias


@_loss_and_gradients.register_fake
def _zeros(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    return weight.new_zeros(()), *(x.new_zeros(x.shape) for x in (hidden, weight, bias))


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


_loss_and_gradients.register_autograd(
    lambda ctx, dloss, *_: (*(dloss * gradient for gradient in ctx.saved_tensors), None),
    setup_context=_save,
)
