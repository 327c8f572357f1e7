"""A model's output projection and its cross-entropy in one, a block of tokens at a time.

With 33,278 words the logits of one batch outweigh the whole model, and moving them costs more than
computing them. Each block's gradients are taken while its logits are at hand.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from stpnt import twins
from stpnt.ops import examples
from stpnt.ops.context import Context
from stpnt.ops.linear import linear

# Logits held at once, in bf16: about a processor's last-level cache, and enough to occupy a GPU.
CPU_BLOCK, GPU_BLOCK = 2**24, 2**28
TILE_TOKENS, TILE_WORDS = 1024, 256  # 1 MiB of logits, which stay in a core's own cache
WORD_ALIGNMENT = 64
IMPOSSIBLE = -1e9  # as a logit. Minus infinity would turn a product with 0 into NaN
FLATTENING = 0.6  # a rare word's chance varies most from one context to another


def _tokens_per_block(weight: Tensor, copies: int = 1) -> int:
    logits = (CPU_BLOCK if weight.is_cpu else GPU_BLOCK) // copies
    return max(64, logits // len(weight) // 64 * 64)


def _aligned(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Words that never come fill the vocabulary up to a size that suits a GPU's tensor cores."""
    missing = -len(weight) % WORD_ALIGNMENT
    if weight.is_cpu or not missing:
        return weight, bias
    return F.pad(weight, (0, 0, 0, missing)), F.pad(bias, (0, missing), value=IMPOSSIBLE)


def _without_half_weights(hidden: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    """A model in bf16 would round each loss, and their sum, to three digits."""
    if weight.itemsize >= 4:
        return hidden, weight, bias
    return hidden.float(), weight.float(), bias.float()


def of_logits(logits: Tensor, targets: Tensor) -> Tensor:
    """Each token's loss [N], from logits [N,V]."""
    return F.cross_entropy(logits, targets, reduction="none")


def token_losses(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Each token's loss [N], from hidden [N,D], weight [V,D], bias [V], targets [N].

    `_tiled_losses` and `_loss_and_gradients` restate it, and are used only while they agree.
    """
    hidden, weight, bias = inputs = _without_half_weights(hidden, weight, bias)
    if (
        not torch.is_grad_enabled()
        and hidden.is_cpu
        and len(hidden) > _tokens_per_block(weight, copies=4)
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        and twins.is_usable(_tiled_losses, _plain_losses, examples.head, (), inputs)
    ):
        losses = _tiled_losses(hidden, weight, bias, targets)
        if losses.isfinite().all():
            return losses
    return _plain_losses(hidden, weight, bias, targets)


def _plain_losses(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    words, (weight, bias) = len(weight), _aligned(weight, bias)
    size = _tokens_per_block(weight, copies=4)  # float32, and once more as log-probabilities
    return torch.cat(
        [
            of_logits(linear(block, weight, bias)[:, :words], wanted)
            for block, wanted in zip(hidden.split(size), targets.split(size), strict=True)
        ]
    )


def _tiled_losses(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """log Σ exp(logit - the target's logit), a tile at a time. It restates `token_losses`.

    The sum needs no pass to find the largest logit: it is at least 1, so it cannot underflow. In
    float32 it overflows at a loss of 88 nats, which gives infinity.
    """
    hidden, bias = hidden / math.log(2), bias / math.log(2)  # exp2 is twice as fast as exp
    tiles = list(zip(weight.split(TILE_WORDS), bias[:, None].split(TILE_WORDS), strict=True))
    losses = []
    for block, wanted in zip(hidden.split(TILE_TOKENS), targets.split(TILE_TOKENS), strict=True):
        right = (block * F.embedding(wanted, weight)).sum(-1) + bias[wanted]
        sums = [(b - right).addmm_(w, block.T).exp2_().sum(0) for w, b in tiles]
        losses.append(torch.stack(sums).sum(0).log().clamp(min=0))
    return torch.cat(losses)


def mean_loss(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """`token_losses(...).mean()`, for training: the backward pass keeps no logits."""
    hidden, weight, bias = inputs = _without_half_weights(hidden, weight, bias)
    is_large = len(hidden) > _tokens_per_block(weight)
    if is_large and twins.is_usable(_fused_mean, _plain_mean, examples.head, (), inputs):
        return _fused_mean(hidden, *_aligned(weight, bias), targets)
    return _plain_mean(hidden, weight, bias, targets)


def _plain_mean(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    return token_losses(hidden, weight, bias, targets).mean()


def _fused_mean(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    loss: Tensor = _loss_and_gradients(hidden.to(dtype), weight, bias, targets)[0]
    return loss / len(hidden)


def sample_words(
    weight: Tensor, bias: Tensor, targets: Tensor, samples: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The same three, cut down to every target and at least `samples` other words.

    Priority sampling (Duffield et al. 2007), with the bias as the guess of a word's frequency. A
    word drawn with the chance π counts 1/π times, so the softmax's denominator is unbiased.
    """
    if (size := len(targets) + samples) >= len(weight):
        return weight, bias, targets
    log_weights = (FLATTENING * bias.detach()).index_fill(0, targets, torch.inf)
    priorities, words = (log_weights - (1 - torch.rand_like(log_weights)).log()).topk(size + 1)
    log_chances = (log_weights[words[:-1]] - priorities[-1]).clamp(max=0)
    places = words.new_zeros(len(weight)).scatter(
        0, words, torch.arange(size + 1, device=bias.device)
    )
    return F.embedding(words[:-1], weight), bias[words[:-1]] - log_chances, places[targets]


@torch.library.custom_op("stpnt::head_loss", mutates_args=())
def _loss_and_gradients(
    hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The summed loss and its gradients. Products are in `hidden`'s dtype, sums in `weight`'s.

    It restates `token_losses`.
    """
    (N, D), size = hidden.shape, _tokens_per_block(weight)
    # The bias rides along as the weight of an input that is always 1, which saves two passes over
    # the logits. Seven more columns of zeros keep the rows aligned for tensor cores.
    inputs, table = F.pad(hidden, (0, 8)), hidden.new_zeros(len(weight), D + 8)
    inputs[:, D], table[:, :D], table[:, D] = 1, weight, bias

    loss, dhidden = weight.new_zeros(()), hidden.new_empty(N, D)
    dtable, room = torch.zeros_like(table, dtype=weight.dtype), hidden.new_empty(size, len(weight))
    blocks = zip(inputs.split(size), targets.split(size), dhidden.split(size), strict=True)
    for block, wanted, dblock in blocks:
        logits = torch.mm(block, table.T, out=room[: len(block)])
        chances = torch.softmax(logits, -1, out=logits)
        places = torch.arange(len(block), device=block.device), wanted
        right = chances[places]
        loss -= right.to(loss.dtype).clamp(min=torch.finfo(loss.dtype).tiny).log().sum()
        dlogits = chances.index_put_(places, right - 1)
        torch.mm(dlogits, table[:, :D], out=dblock)
        dtable += dlogits.T @ block
    return loss, dhidden, dtable


@_loss_and_gradients.register_fake
def _(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    dtable = weight.new_empty(len(weight), hidden.shape[1] + 8)
    return weight.new_empty(()), hidden.new_empty(hidden.shape), dtable


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Context, dloss: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    dhidden, dtable = ctx.saved_tensors
    D = dhidden.shape[1]
    return dloss * dhidden, dloss * dtable[:, :D], dloss * dtable[:, D], None


_loss_and_gradients.register_autograd(_backward, setup_context=_save)
