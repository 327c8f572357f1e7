"""The operator under the Linear Transformer and every STPNt, and the delta rule beside it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor

from stpnt import twins
from stpnt.ops import examples, reference
from stpnt.ops.chunked import CHUNK, chunked

Backend = Literal["auto", "reference", "chunked", "cpu", "fla"]


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def plastic_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    state: Tensor | None = None,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """Run linear attention with a decaying state, and with no normaliser or scale:

        S_t = exp(log_decay_t) S_{t-1} + k_t v_tᵀ        out_t = q_tᵀ S_t

    q and k are [B,T,H,K], v is [B,T,H,V], and log_decay is [B,T,H,1] or [B,T,H,K]. The state is
    [B,H,K,V], or None for zeros. It returns `out` [B,T,H,V] in the dtype of `v`, and the final
    state. The arithmetic and the state are float32, under autocast too, or float64 if `q` is.
    """
    return _attend(q, k, v, log_decay, None, state, backend)


def delta_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """Run the gated delta rule (Yang et al. 2025), which writes only what the state gets wrong:

        S'_t = exp(log_decay_t) S_{t-1}        S_t = S'_t + β_t k_t (v_t - S'_tᵀ k_t)ᵀ

    beta is [B,T,H], and all else is as in `plastic_attention`. It is stable while β |k|² ≤ 2.
    """
    return _attend(q, k, v, log_decay, beta, state, backend)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor | None, state: Tensor | None,
    backend: Backend,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    _check_shapes(q, k, v, log_decay, beta, state)
    (B, T, H, K), V = q.shape, v.shape[-1]
    dtype = torch.promote_types(q.dtype, torch.float32)
    if state is None:
        state = q.new_zeros(B, H, K, V, dtype=dtype)
    is_delta = beta is not None
    name = _fastest(q, V, is_delta, log_decay.shape[-1] > 1) if backend == "auto" else backend
    run = _back_end(name, q, is_delta)
    if T == 0:
        return v.clone(), state.to(dtype)
    inputs = [_as(dtype, x) for x in (q, k, v, log_decay, state, beta) if x is not None]
    if run is not reference.reference:
        twin = _on_cpu if run is _on_cpu else chunked  # which stands in for a GPU's kernels
        sizes = K, V, log_decay.shape[-1], is_delta
        if not twins.is_usable(twin, reference.reference, examples.attention, sizes, inputs):
            run = reference.reference
    is_exact = run is _on_cpu or q.is_meta  # autocast would find nothing to lower
    with nullcontext() if is_exact else torch.autocast(q.device.type, enabled=False):
        out, state = run(*inputs)
    return _as(v.dtype, out), state


def _as(dtype: torch.dtype, x: Tensor) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)  # `to` is slow even when it has nothing to do


def _fastest(q: Tensor, V: int, is_delta: bool, per_channel: bool) -> str:
    """From the shapes alone. Timing the back ends would give a resumed run other numbers."""
    length, K = q.shape[1], q.shape[3]
    if length <= (1 if q.is_cpu else 2):
        return "reference"
    # For each number of the state, the fused loop takes 8 multiply-adds and `chunked` 6, but for
    # the delta rule 20 and 9. That gap outweighs the work inside a chunk once a head is much wider.
    is_wide_delta = is_delta and not per_channel and min(K, V) > 4 * CHUNK
    return "cpu" if q.is_cpu and not is_wide_delta else "chunked"


def _back_end(name: str, q: Tensor, is_delta: bool) -> Callable[..., tuple[Tensor, Tensor]]:
    """Numba and fla load only when they are used."""
    if name == "cpu":
        if not q.is_cpu:
            raise ValueError(f"the cpu back end cannot run on {q.device}; use 'chunked'")
        return _on_cpu
    if name == "fla":
        from stpnt.ops import fla

        low = torch.is_autocast_enabled("cuda")
        if is_delta:
            return lambda q, k, v, log_decay, state, beta: fla.delta(
                q, k, v, log_decay, beta, state, low_precision=low
            )
        return lambda *inputs: fla.plastic(*inputs, low_precision=low)
    if name not in ("reference", "chunked"):
        raise ValueError(f"unknown back end {name!r}: use auto, reference, chunked, cpu or fla")
    return reference.reference if name == "reference" else chunked


def _on_cpu(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, state: Tensor, beta: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    from stpnt.ops import cpu, delta_cpu

    if beta is not None:
        return delta_cpu.fused_delta(q, k, v, log_decay, state, beta)
    result: tuple[Tensor, Tensor] = cpu.fused(q, k, v, log_decay, state)
    return result


def _check_shapes(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor | None, state: Tensor | None
) -> None:
    """The fused kernel does not check bounds, and broadcasting would hide a slip in the others."""
    if q.ndim != 4 or v.ndim != 4:
        raise ValueError(f"q and v must be [B,T,H,*], not {list(q.shape)} and {list(v.shape)}")
    (B, T, H, K), V = q.shape, v.shape[-1]
    for name, x, shapes in (
        ("k", k, [(B, T, H, K)]),
        ("v", v, [(B, T, H, V)]),
        ("log_decay", log_decay, [(B, T, H, 1), (B, T, H, K)]),
        ("beta", beta, [(B, T, H)]),
        ("state", state, [(B, H, K, V)]),
    ):
        if x is not None and x.shape != shapes[0] and x.shape != shapes[-1]:
            wanted = " or ".join(str(list(shape)) for shape in shapes)
            raise ValueError(f"{name} has shape {list(x.shape)}, but q calls for {wanted}")
