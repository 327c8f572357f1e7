"""The delta rule on a CPU: one loop finds what each token writes, and `cpu.fused` does the rest.

    e_t = v_t - S'_tᵀ k_t        u_t = β_t e_t        S_t = S'_t + k_t u_tᵀ

The whole gradient of u, through the later errors too, solves the same recurrence from the end.
It restates `reference`, and is used only while it agrees with it.
"""

import torch
from numba import prange
from torch import Tensor

from stpnt.ops.context import Context
from stpnt.ops.cpu import fused, fused_backward
from stpnt.ops.jit import Array, Kernel, blank, cpu_operator, launch, share, undispatched, workers
from stpnt.ops.simd import LINE, full_like, load, prefetch, store
from stpnt.ops.target import even_tile

AHEAD = 4  # tokens; one head's rows lie too far apart for the processor to foresee


def _errors_kernel(K: int, width: int, per_channel: int) -> Kernel:
    """A job is `width` columns of one head. The last may overlap, and writes the same numbers."""

    def kernel(
        k: Array, v: Array, decay: Array, beta: Array, state: Array, errors: Array, scratch: Array
    ) -> None:
        B, T, H, V = v.shape
        tiles = -(-V // width)
        for worker in prange(len(scratch)):
            S = scratch[worker]
            for job in share(worker, len(scratch), B * H * tiles):
                head, tile = divmod(job, tiles)
                (b, h), column = divmod(head, H), min(tile * width, V - width)
                for i in range(K):
                    store(S, (i,), load(state, (b, h, i, column), width))
                u = full_like(load(S, (0,), width), 0)
                for t in range(T):
                    prefetch(k, (b, t + AHEAD, h), K)
                    prefetch(v, (b, t + AHEAD, h, column), width)
                    prefetch(errors, (b, t + AHEAD, h, column), width)
                    # The last token's write waits until now, so that S is passed over only once.
                    known, fade = full_like(u, 0), decay[b, t, h, 0]
                    for i in range(K):
                        written = load(S, (i,), width) + k[b, max(t - 1, 0), h, i] * u
                        faded = written * (decay[b, t, h, i] if per_channel else fade)
                        known += k[b, t, h, i] * faded
                        store(S, (i,), faded)
                    error = load(v, (b, t, h, column), width) - known
                    store(errors, (b, t, h, column), error)
                    u = beta[b, t, h] * error

    return kernel


def _solve(
    k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """u and e."""
    (errors,) = blank(v)
    (B, H, K, V), inputs = state.shape, (k, v, log_decay.exp(), beta, state)
    width = even_tile(V, rows=3)  # u, what is known, and a row of S
    scratch = state.new_empty(workers(B * H * -(-V // width)), K, -(-width // LINE) * LINE)
    launch(_errors_kernel, (K, width, int(log_decay.shape[-1] > 1)), *inputs, errors, scratch)
    return (errors * beta[..., None]).contiguous(), errors


_operator = cpu_operator("stpnt::delta_writes", _solve)
_writes = undispatched(_operator, _solve)


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Context, du: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    k, _, log_decay, beta, state, u, errors = ctx.saved_tensors
    nothing, backwards = torch.zeros_like(state), (k, du, log_decay.roll(-1, 1), beta)
    dv, du = (x.flip(1) for x in _writes(*(x.flip(1) for x in backwards), nothing))
    # S'ᵀk is what the plain operator reads with q = k, less the token's own write.
    dq, dk, _, dlog_decay, dstate = fused_backward(k, k, u, log_decay, state, -dv, nothing)
    dk = dq + dk + 2 * k * (u * dv).sum(-1, keepdim=True)
    return dk, dv, dlog_decay, (du * errors).sum(-1), dstate


_operator.register_fake(lambda k, v, *rest: blank(v, v))
_operator.register_autograd(_backward, setup_context=_save)


def fused_delta(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    result: tuple[Tensor, Tensor] = fused(
        q, k, _writes(k, v, log_decay, beta, state)[0], log_decay, state
    )
    return result
