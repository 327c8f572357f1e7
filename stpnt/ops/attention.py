"""The one operator under the Linear Transformer and every STPNt."""

from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor

from stpnt.ops.chunked import chunked
from stpnt.ops.reference import reference

Backend = Literal["auto", "reference", "chunked", "cpu"]

MAX_FUSED_HEAD = 512  # a wider head no longer fits in cache, and takes long to compile


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def plastic_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    state: Tensor | None = None,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """S_t = exp(log_decay_t) S_{t-1} + k_t v_tᵀ and out_t = q_tᵀ S_t, with no normaliser or scale.

    q, k: [B,T,H,K]. v: [B,T,H,V]. log_decay: [B,T,H,1] or [B,T,H,K]. state: [B,H,K,V], or None for
    zeros. Returns `out` [B,T,H,V] in the dtype of `v`, and the final state. The arithmetic and the
    state are float32, under autocast too, or float64 if `q` is.
    """
    _check_shapes(q, k, v, log_decay, state)
    (B, T, H, K), V = q.shape, v.shape[-1]
    dtype = torch.promote_types(q.dtype, torch.float32)
    if state is None:
        state = q.new_zeros(B, H, K, V, dtype=dtype)

    if backend == "auto":
        backend = "cpu" if q.is_cpu and max(K, V) <= MAX_FUSED_HEAD else "chunked"
    if backend == "cpu":
        if not q.is_cpu:
            raise ValueError(f"the cpu back end cannot run on {q.device}; use 'chunked'")
        from stpnt.ops.cpu import fused  # Numba loads only when it is used

        run = fused
    elif backend in ("reference", "chunked"):
        run = reference if backend == "reference" else chunked  # type: ignore[assignment]
    else:
        raise ValueError(f"unknown back end {backend!r}: use auto, reference, chunked or cpu")

    if T == 0:
        return v.clone(), state.to(dtype)
    with nullcontext() if q.is_meta else torch.autocast(q.device.type, enabled=False):
        out, state = run(*(x.to(dtype) for x in (q, k, v, log_decay, state)))
    return out.to(v.dtype), state


def _check_shapes(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor | None) -> None:
    """The fused kernel does not check bounds, and broadcasting would hide a slip in the others."""
    if q.ndim != 4 or v.ndim != 4:
        raise ValueError(f"q and v must be [B,T,H,*], not {list(q.shape)} and {list(v.shape)}")
    (B, T, H, K), V = q.shape, v.shape[-1]
    for name, x, shapes in (
        ("k", k, [(B, T, H, K)]),
        ("v", v, [(B, T, H, V)]),
        ("log_decay", log_decay, [(B, T, H, 1), (B, T, H, K)]),
        ("state", state, [(B, H, K, V)]),
    ):
        if x is not None and not any(x.shape == shape for shape in shapes):
            wanted = " or ".join(str(list(shape)) for shape in shapes)
            raise ValueError(f"{name} has shape {list(x.shape)}, but q calls for {wanted}")
