import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stpnt.ops import plastic_attention

NAMES = ("q", "k", "v", "log_decay", "state")
FAST = [("chunked", "cpu"), ("cpu", "cpu"), pytest.param("auto", "cuda", marks=pytest.mark.cuda)]
fast_back_ends = pytest.mark.parametrize(("backend", "where"), FAST)
all_back_ends = pytest.mark.parametrize(("backend", "where"), [("reference", "cpu"), *FAST])
both_decays = pytest.mark.parametrize("per_channel", [False, True])


def random_case(B, T, H, K=8, V=6, per_channel=False, dtype=torch.float32):
    """The five inputs, then gradients for the two outputs."""
    q, k, v, dout = (torch.randn(B, T, H, n, dtype=dtype) for n in (K, K, V, V))
    log_decay = -0.3 * torch.rand(B, T, H, K if per_channel else 1, dtype=dtype)
    state, dfinal = torch.randn(2, B, H, K, V, dtype=dtype)
    return [q, k, v, log_decay, state, dout, dfinal]


def run(case, backend, where="cpu", dtype=None):
    """The two outputs, then the five gradients."""
    *inputs, dout, dfinal = (x.detach().to(where, dtype) for x in case)
    outputs = plastic_attention(*(x.requires_grad_() for x in inputs), backend=backend)
    return [x.cpu() for x in (*outputs, *torch.autograd.grad(outputs, inputs, (dout, dfinal)))]


def assert_agree(got, wanted, tolerance=1e-4):
    for name, a, b in zip(("out", "final_state", *NAMES), got, wanted, strict=True):
        assert a.shape == b.shape, name
        assert (a - b).norm() <= tolerance * b.norm(), name


def assert_matches_oracle(case, backend, where):
    assert_agree(run(case, backend, where), run(case, "reference", dtype=torch.float64))


@all_back_ends
def test_a_case_worked_by_hand(backend, where):
    # S = 4, then ½·4 + 1·3 = 5, then ¼·5 + 2·5 = 11.25.
    q, k, v, decay = (
        torch.tensor([[1, 2], [1, 2], [3, 5], [0.5, 0.25]]).view(4, 1, 2, 1, 1).to(where)
    )
    state = torch.full((1, 1, 1, 1), 4.0, device=where)
    out, state = plastic_attention(q, k, v, decay.log(), state, backend)
    assert out.flatten().tolist() == pytest.approx([5, 22.5])
    assert state.item() == pytest.approx(11.25)


@all_back_ends
@pytest.mark.parametrize("name", ["per-head", "per-channel", "resets"])
def test_matches_flash_linear_attention(name, backend, where):
    stored = np.load(Path(__file__).parent / "reference" / f"recurrence-{name}.npz")
    case = [torch.tensor(stored[key]) for key in (*NAMES, "grad_out", "grad_final_state")]
    wanted = [stored[key] for key in ("out", "final_state", *(f"grad_{n}" for n in NAMES))]
    assert_agree(run(case, backend, where), map(torch.tensor, wanted))


@all_back_ends
@both_decays
@pytest.mark.parametrize("length", [5, 70])
def test_gradcheck(length, per_channel, backend, where):
    case = random_case(1, length, 2, 3, 2, per_channel, torch.float64)[:5]
    inputs = [x.to(where).requires_grad_() for x in case]
    assert torch.autograd.gradcheck(
        lambda *x: plastic_attention(*x, backend=backend), inputs, fast_mode=length > 5
    )


@fast_back_ends
@both_decays
@pytest.mark.parametrize("length", [1, 2, 15, 17, 63, 64, 65, 129, 1000])
@pytest.mark.parametrize("log_decay", [0.0, -math.inf, -20.0, 0.01])
def test_extreme_decays_at_odd_lengths(log_decay, length, per_channel, backend, where):
    case = random_case(2, length, 2, per_channel=per_channel)
    case[3].fill_(log_decay)
    got, wanted = run(case, backend, where), run(case, "reference", dtype=torch.float64)
    assert_agree(got, wanted)


def by_hand(case):
    """What `run` gives for one head, without autograd, which takes minutes over a long loop."""
    q, k, v, log_decay, dout = (case[n][0, :, 0].double().numpy() for n in (0, 1, 2, 3, 5))
    decay = np.exp(log_decay[:, 0])
    state, dstate = (case[n][0, 0].double().numpy() for n in (4, 6))
    states, dstates = np.empty((len(q) + 1, *state.shape)), np.empty((len(q), *state.shape))
    states[0] = state
    for t in range(len(q)):
        states[t + 1] = decay[t] * states[t] + np.outer(k[t], v[t])
    for t in reversed(range(len(q))):
        dstates[t] = dstate + np.outer(q[t], dout[t])
        dstate = decay[t] * dstates[t]
    results = [
        np.einsum("tk,tkv->tv", q, states[1:]),
        states[-1],
        np.einsum("tv,tkv->tk", dout, states[1:]),
        np.einsum("tv,tkv->tk", v, dstates),
        np.einsum("tk,tkv->tv", k, dstates),
        decay * (dstates * states[:-1]).sum((1, 2)),
        dstate,
    ]
    shaped = zip(results, (*case[5:], *case[:5]), strict=True)
    return [torch.tensor(result).reshape(like.shape) for result, like in shaped]


def test_the_reference_has_the_gradients_derived_by_hand():
    case = random_case(1, 70, 1)
    assert_agree(run(case, "reference", dtype=torch.float64), by_hand(case), 1e-12)


@pytest.mark.parametrize("kind", ["one", "zero", "mixed"])
def test_fifty_thousand_steps(kind, device):
    case = random_case(1, 50_000, 1)
    if kind == "mixed":
        case[3] = torch.where(torch.rand_like(case[3]) < 0.001, -1e4, case[3] / 100)
    else:
        case[3].fill_(0 if kind == "one" else -math.inf)
    wanted = by_hand(case)
    for backend in ("chunked", "auto"):
        assert_agree(run(case, backend, device), wanted)


@fast_back_ends
@pytest.mark.parametrize(("K", "V", "per_channel"), [(32, 33, False), (31, 100, True)])
def test_odd_head_sizes(K, V, per_channel, backend, where):
    assert_matches_oracle(random_case(2, 70, 3, K, V, per_channel), backend, where)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_threads_do_not_change_the_fused_result(threads, monkeypatch):
    monkeypatch.setattr("stpnt.ops.cpu.LEAST_FOR_THREADS", 0)
    case = random_case(3, 70, 3)
    wanted = run(case, "cpu")
    torch.set_num_threads(threads)
    try:
        assert all(map(torch.equal, run(case, "cpu"), wanted))
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("backend", ["chunked", "cpu"])
@given(cuts=st.lists(st.integers(0, 150), max_size=4), per_channel=st.booleans())
def test_any_split_gives_the_whole(backend, cuts, per_channel):
    *inputs, state = random_case(2, 150, 2, per_channel=per_channel)[:5]
    whole, final = plastic_attention(*inputs, state, "reference")
    parts = []
    for piece in zip(*(x.tensor_split(sorted(cuts), 1) for x in inputs), strict=True):
        out, state = plastic_attention(*piece, state, backend)
        parts.append(out)
    torch.testing.assert_close((torch.cat(parts, 1), state), (whole, final), atol=1e-4, rtol=1e-4)


@fast_back_ends
def test_views_and_broadcast_inputs(backend, where):
    case = [x.transpose(0, 1).contiguous().transpose(0, 1) for x in random_case(2, 20, 3)]
    case[3] = case[3][:1, :1].expand(2, 20, 3, 1)
    assert_matches_oracle(case, backend, where)


@fast_back_ends
def test_autocast_leaves_the_state_in_float32(backend, where):
    q, k, v, log_decay = (x.to(where) for x in random_case(1, 200, 2)[:4])
    low = [x.bfloat16() for x in (q, k, v)]
    with torch.autocast(where, torch.bfloat16):
        out, state = plastic_attention(*low, log_decay, backend=backend)
    wanted = plastic_attention(*(x.float() for x in low), log_decay, backend="reference")[1]
    assert out.dtype == torch.bfloat16
    torch.testing.assert_close(state, wanted, atol=1e-4, rtol=1e-4)


def test_the_fused_operator_is_registered_properly():
    from stpnt.ops.cpu import operator

    inputs = [x.requires_grad_() for x in random_case(2, 9, 2)[:5]]
    assert set(torch.library.opcheck(operator, inputs).values()) == {"SUCCESS"}


@pytest.mark.parametrize("position", range(1, 5))
def test_a_wrong_shape_is_named(position):
    inputs = random_case(2, 9, 2)[:5]
    inputs[position] = inputs[position][:1]
    with pytest.raises(ValueError, match=f"^{NAMES[position]} has shape"):
        plastic_attention(*inputs)


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="unknown back end 'gpu'"):
        plastic_attention(*random_case(1, 2, 1)[:4], backend="gpu")
