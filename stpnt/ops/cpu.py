"""The kernels of `cpu_kernels`, as an operator for autograd and `torch.compile`."""

import torch
from torch import Tensor

from stpnt.ops.context import Context
from stpnt.ops.cpu_kernels import attention_backward_kernel, attention_kernel
from stpnt.ops.jit import blank, cpu_operator, is_plain, spread, undispatched

STRIP = 64  # columns; a narrower job would spend too much of its time on reading its inputs
LEAST_FOR_THREADS = 2**19  # numbers of the state, summed over the tokens


def _division(state: Tensor) -> tuple[int, int]:
    """Strips to a head, and jobs in all. Only the shape sets them, so threads change no result."""
    B, H, K, V = state.shape
    strips = max(1, min(K, V) // STRIP)
    return strips, B * H * strips


def _is_small(q: Tensor, state: Tensor) -> bool:
    return q.shape[1] * state.numel() < LEAST_FOR_THREADS


def _forward(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    out, final = blank(v, state)
    strips, jobs = _division(state)
    inputs = q, k, v, log_decay.exp(), state
    spread(attention_kernel, jobs, *inputs, out, final, strips, is_small=_is_small(q, state))
    return out, final


def _backward(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor, dout: Tensor, dfinal: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    dq, dk, dv, dlog_decay, dstate = blank(q, k, v, log_decay, state)
    strips, jobs = _division(state)
    is_shared = strips > 1 and log_decay.shape[-1] == 1  # each strip then has a part of dlog λ
    parts = q.new_empty(*q.shape[:3], strips) if is_shared else dlog_decay
    inputs = q, k, v, log_decay.exp(), state, dout, dfinal
    outputs = dq, dk, dv, parts, dstate
    spread(attention_backward_kernel, jobs, *inputs, *outputs, strips, is_small=_is_small(q, state))
    return dq, dk, dv, parts.sum(-1, keepdim=True) if is_shared else dlog_decay, dstate


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: object) -> None:
    ctx.save_for_backward(*inputs)


operator = cpu_operator("stpnt::plastic_attention", _forward)
_backward_operator = cpu_operator("stpnt::plastic_attention_backward", _backward)
fused_backward = undispatched(_backward_operator, _backward)
operator.register_fake(lambda q, k, v, log_decay, state: blank(v, state))
_backward_operator.register_fake(lambda *tensors: blank(*tensors[:5]))
operator.register_autograd(
    lambda ctx, *gradients: fused_backward(*ctx.saved_tensors, *gradients), setup_context=_save
)


class FusedAttention(torch.autograd.Function):
    """`operator` without the dispatcher, which takes longer than a small input does."""

    @staticmethod
    def forward(ctx: Context, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(*inputs)
        return _forward(*inputs)

    @staticmethod
    def backward(ctx: Context, dout: Tensor, dfinal: Tensor) -> tuple[Tensor, ...]:
        return fused_backward(*ctx.saved_tensors, dout, dfinal)


def fused(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    run = FusedAttention.apply if is_plain(q) else operator
    result: tuple[Tensor, Tensor] = run(q, k, v, log_decay, state)
    return result
