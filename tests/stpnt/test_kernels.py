"""Each Numba kernel at sizes that leave a part of a tile. `make test-widths` varies the tiles."""

import re

import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from llvmlite import binding

from stpnt.ops import cpu, delta_cpu, examples, lstm, sweep, target
from stpnt.ops.reference import lstm_reference, reference
from stpnt.ops.stpn import stpn_reference
from stpnt.ops.stpn_cpu import stpn_fused
from stpnt.state import tensors
from stpnt.twins import Draw, gradients_of


def assert_agree(fast, readable, inputs):
    """In values and gradients, with the readable code in float64."""

    def results(function, dtype):
        given = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        outputs = tensors(function(*given))
        return outputs + gradients_of(outputs, given, Draw())

    pairs = zip(results(fast, torch.float32), results(readable, torch.float64), strict=True)
    for n, (got, wanted) in enumerate(pairs):
        assert (got - wanted).norm() <= 1e-4 * wanted.norm(), n


def attention_inputs(T, K, V, per_channel):
    """Mild decays, among which fall some that are tiny, zero or above one."""
    q, k, v = (torch.randn(1, T, 2, size) for size in (K, K, V))
    log_decay = -0.2 * torch.rand(1, T, 2, K if per_channel else 1)
    for rare in (-12, -30, -torch.inf, 1):
        log_decay[torch.rand_like(log_decay) < 0.03] = rare
    return [q, F.normalize(k, dim=-1), v, log_decay, torch.randn(1, 2, K, V)]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("T", "K", "V"), [(1, 1, 1), (48, 16, 17), (101, 33, 7), (50, 24, 90), (53, 131, 150)]
)
def test_attention(T, K, V, per_channel):
    assert_agree(cpu.fused, reference, attention_inputs(T, K, V, per_channel))


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_scaling_by_the_decay_leaves_room_for_very_small_and_large_keys(size):
    q, k, v, log_decay, state = attention_inputs(60, 8, 8, False)
    assert_agree(cpu.fused, reference, [q / size, k * size, v, log_decay - 1, state * size])


def test_a_later_token_changes_no_earlier_output():
    inputs = attention_inputs(60, 8, 8, False)
    before = cpu.fused(*inputs)[0]
    for x in inputs[:4]:
        x[:, 31:] = torch.nan
    assert torch.equal(cpu.fused(*inputs)[0][:, :31], before[:, :31])


def test_attention_runs_under_vmap_and_refuses_a_second_derivative():
    q, *rest = attention_inputs(5, 4, 4, False)
    mapped = torch.vmap(lambda q: cpu.fused(q, *rest)[0])(torch.stack([q, 2 * q]))
    torch.testing.assert_close(mapped[1], reference(2 * q, *rest)[0])
    loss = cpu.fused(q.requires_grad_(), *rest)[0].square().sum()
    (gradient,) = torch.autograd.grad(loss, q, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()


def test_the_delta_rule():
    inputs = [*attention_inputs(20, 5, 171, True), torch.rand(1, 20, 2)]
    assert_agree(delta_cpu.fused_delta, reference, inputs)


def test_the_lstm():
    *inputs, mask, starts = examples.lstm_with_boundaries(Draw(), 1, 37)

    def fused(x, weight_ih, weight_hh, bias, h, c):
        return lstm.lstm_scan(F.linear(x, weight_ih, bias), weight_hh, h, c, mask, starts)

    assert_agree(fused, lambda *inputs: lstm_reference(*inputs, mask, starts), inputs)


def test_the_stpn():
    assert_agree(stpn_fused, stpn_reference, examples.stpn(Draw(), 1, 12, 7))


@pytest.mark.parametrize(
    ("triple", "features", "name"),
    [
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,+avx512f", "avx512"),
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,-avx512f", "avx2"),
        ("x86_64-pc-windows-msvc", "+sse2,-avx,-avx2", "sse"),
        ("arm64-apple-darwin24.0.0", "", "neon"),
        ("aarch64-unknown-linux-gnu", "+neon,+sve", "neon"),
    ],
)
def test_the_vectors_follow_the_processor(triple, features, name):
    assert target.vectors_of(triple, features).name == name


# A processor that has these vectors, and its multiply-add on a whole one.
PROCESSORS = {
    "avx512": ("x86_64-unknown-linux-gnu", "skylake-avx512", r"vfmadd\w+ps.*%zmm"),
    "avx2": ("x86_64-unknown-linux-gnu", "haswell", r"vfmadd\w+ps.*%ymm"),
    "neon": ("aarch64-unknown-linux-gnu", "neoverse-n1", r"fmla\s+v\d+\.4s"),
    "sse": ("x86_64-unknown-linux-gnu", "nehalem", r"mulps"),
}


def test_the_widest_tile_stays_in_the_registers_of_its_processor():
    """It compiles for that processor, whichever this one is, and reads the assembly."""
    triple, processor, multiply_add = PROCESSORS[target.VECTORS.name]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, opt=3)

    x = np.zeros((1, 1), np.float32)
    scales = sweep.Scales(x, x, x, x, np.zeros(1, bool))
    before_rows = map(numba.typeof, (x, False, (0, 0), x, x, x, x, scales))
    signature = *before_rows, numba.types.range_state64_type, numba.typeof((x,) * 5)
    sweep.sweep.compile(signature)
    module = binding.parse_assembly(sweep.sweep.inspect_llvm(signature))
    module.triple, module.data_layout = triple, str(machine.target_data)
    blocks = re.split(r"\n\.LBB\w+:", machine.emit_assembly(module))
    loops = [re.split(r"\n\t(?:j\w+|b\.\w+|cbn?z)\t", block)[0] for block in blocks]
    widest = max(loops, key=lambda loop: len(re.findall(multiply_add, loop)))
    assert len(re.findall(multiply_add, widest)) >= 6 * sweep.WIDE // target.LANES
    assert not re.search(r"%rsp|\[sp\b", widest), widest
