"""Our Triton kernels against `nn.LSTM` and plain loops: on a GPU, and under the interpreter."""

import copy
import os
import subprocess
import sys
from itertools import product

import pytest
import torch

from stpnt import layers
from stpnt.ops.reference import reference
from stpnt.ops.stpn import stpn_reference

triton = pytest.importorskip("triton")

from stpnt.ops import fla, lstm_triton, plastic_triton, stpn_triton  # noqa: E402

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
compiler = pytest.mark.skipif(INTERPRETED, reason="needs Triton's compiler")


@compiler
def test_under_the_interpreter():
    """Triton chooses between interpreting and compiling when it is imported."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not cuda", __file__]
    settings = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=settings, capture_output=True, text=True)
    assert done.returncode == 0 and "passed" in done.stdout, done.stdout + done.stderr


@pytest.fixture
def device(device, monkeypatch):
    if device == "cpu":
        if not INTERPRETED:
            pytest.skip("runs in test_under_the_interpreter")
        monkeypatch.setattr(fla, "_require_cuda", lambda x: None)
        for module in (lstm_triton, stpn_triton):  # in place of Numba's kernels
            monkeypatch.setattr("stpnt.ops.jit.is_plain", lambda *_: False)
            monkeypatch.setitem(module.operator._backend_fns, "cpu", module.forward)
            monkeypatch.setitem(module.scan_backward._backend_fns, "cpu", module.backward)
    return device


def assert_same(got, inputs, wanted, exact, tolerance):
    upstream = [torch.randn_like(x) for x in wanted]
    got = *got, *torch.autograd.grad(got, inputs, [x.to(got[0]) for x in upstream])
    wanted = *wanted, *torch.autograd.grad(wanted, exact, upstream)
    for a, b in zip(got, wanted, strict=True):
        assert a.shape == b.shape and (a.cpu() - b).norm() <= tolerance * b.norm()


def both(shapes, device, dtype):
    exact = [(0.5 * torch.randn(shape)).double().requires_grad_() for shape in shapes]
    return [x.detach().to(device, dtype).requires_grad_() for x in exact], exact


precisions = pytest.mark.parametrize(
    "dtype, tolerance", [(torch.float32, 1e-4), (torch.float64, 1e-10)]
)


@precisions
@pytest.mark.parametrize("B, T, C", [(3, 5, 5), (1, 1, 1), (2, 2, 16), (1, 3, 50)])
def test_lstm(B, T, C, dtype, tolerance, device):
    T *= 1 if INTERPRETED or T == 1 else 7
    check_lstm(*both([(B, T, 4 * C), (4 * C, C), (B, C), (B, C)], device, dtype), tolerance)


@precisions
@pytest.mark.parametrize("forget_bias", [-20, 0, 6])
def test_lstm_in_segments(forget_bias, dtype, tolerance, device, monkeypatch):
    """From a cell that forgets at once to one that needs every sweep. A last segment is short."""
    B, T, C = (1, 9, 3) if INTERPRETED else (3, 2100, 16)
    if INTERPRETED:
        monkeypatch.setattr(lstm_triton, "SEGMENT_LENGTH", 2)
    inputs, exact = both([(B, T, 4 * C), (4 * C, C), (B, C), (B, C)], device, dtype)
    for drive, weight, *_ in (inputs, exact):
        drive.data[..., C : 2 * C] += forget_bias
        weight.data *= 0 if forget_bias < 0 else 0.1  # larger ones make a long sequence chaotic
    check_lstm(inputs, exact, tolerance)


@pytest.mark.parametrize("in_segments", [False, True])
def test_lstm_with_padding_and_starts(in_segments, device, monkeypatch):
    B, T, C = (2, 9, 3) if INTERPRETED else (3, 2100 if in_segments else 100, 16)
    if INTERPRETED and in_segments:
        monkeypatch.setattr(lstm_triton, "SEGMENT_LENGTH", 2)
    inputs, exact = both([(B, T, 4 * C), (4 * C, C), (B, C), (B, C)], device, torch.float32)
    for _, weight, *_ in (inputs, exact):
        weight.data *= 1 if INTERPRETED else 0.1
    mask, starts = torch.rand(B, T) < 0.8, torch.rand(B, T) < 0.1
    mask[0, T // 3 : -1], mask[1, :3], starts[1, 0], starts[1, 2] = False, True, True, True
    y, state = lstm_triton.lstm_scan(*inputs, mask.to(device), starts.to(device))

    drive, weight, *first = exact
    outputs, last = [], []
    for row in range(B):
        h, c = (x[None, row] for x in first)
        for t in mask[row].nonzero()[:, 0]:
            h, c = (0 * h, 0 * c) if starts[row, t] else (h, c)
            h, c = torch.lstm_cell(drive[None, row, t], (h, c), torch.eye(4 * C).double(), weight)
            outputs.append(h)
        last.append((h, c))
    wanted = torch.cat(outputs), *map(torch.cat, zip(*last, strict=True))
    assert_same((y[mask], *state), inputs, wanted, exact, 1e-4)


def check_lstm(inputs, exact, tolerance):
    C = inputs[1].shape[1]
    y, state = lstm_triton.lstm_scan(*inputs)
    drive, weight, h, c = exact
    weights = {"weight_ih_l0": torch.eye(4 * C).double(), "weight_hh_l0": weight}
    cell = torch.nn.LSTM(4 * C, C, bias=False, batch_first=True)
    truth, (h, c) = torch.func.functional_call(cell, weights, (drive, (h[None], c[None])))
    assert_same((y, *state), inputs, (truth, h[0], c[0]), exact, tolerance)


@precisions
@pytest.mark.parametrize("B, T, width, N", [(3, 5, 37, 11), (1, 1, 2, 1), (2, 3, 90, 37)])
def test_stpn(B, T, width, N, dtype, tolerance, device):
    D = width + N
    shapes = (B, T, width), (N, D), (N,), (N, D), (N, D), (B, N), (B, N, D)
    inputs, exact = both(shapes, device, dtype)
    got, wanted = stpn_triton.stpn_fused(*inputs), stpn_reference(*exact)
    assert (got[1].cpu() - wanted[1]).norm() < tolerance * wanted[1].norm()
    assert_same(got[::2], inputs, wanted[::2], exact, tolerance)


@pytest.mark.parametrize("low_precision, tolerance", [(False, 1e-4), (True, 0.02)])
@pytest.mark.parametrize(
    "T, K, V, rate", [(1, 1, 1, 1), (130, 20, 33, 0.1), (70, 32, 32, 4), (128, 64, 64, 0)]
)
def test_plastic_attention(T, K, V, rate, low_precision, tolerance, device):
    if low_precision and device == "cpu":
        pytest.skip("the interpreter has no bf16 arithmetic")
    B, T, H = (2, T, 2) if INTERPRETED else (3, T * T // 10 + 1, 5)
    shapes = (B, T, H, K), (B, T, H, K), (B, T, H, V), (B, T, H, 1), (B, H, K, V)
    inputs, exact = both(shapes, device, torch.float32)
    for log_decay in (inputs[3], exact[3]):
        log_decay.data.abs_().mul_(-rate)
        log_decay.data[0, T // 2, 0] = -torch.inf
    got = fla.plastic(*inputs, low_precision=low_precision)
    assert_same(got, inputs, reference(*exact), exact, tolerance)


@pytest.mark.parametrize(
    "kind, width", [(layers.LSTM, 16), (layers.STPNRNN, 16), (layers.STPNRNN, 128)]
)
def test_a_layer_is_one_graph_and_carries_its_state(kind, width, device):
    """A GPU's last calls replay a CUDA graph. A width of 128 takes several blocks."""
    on_gpu = device == "cuda"
    if width > 16 and not on_gpu:
        pytest.skip("only a GPU's registers make this differ")
    layer = kind(width, backend="fla")
    truth, layer = copy.deepcopy(layer).double(), layer.to(device)
    if kind is layers.STPNRNN:
        truth.fused = False

    def in_two_parts(x):
        first, state, _ = layer(x[:, :2])
        return torch.cat([first, layer(x[:, 2:], state)[0]], 1)

    options = {"mode": "reduce-overhead"} if on_gpu else {"backend": "aot_eager"}
    compiled = torch.compile(in_two_parts, fullgraph=True, dynamic=False, **options)
    for _ in range(4 if on_gpu else 1):
        torch.compiler.cudagraph_mark_step_begin()
        inputs, exact = both([(2, 40 if on_gpu else 3, width)], device, torch.float32)
        got, wanted = compiled(*inputs), truth(*exact)[0]
        inputs, exact = [*inputs, *layer.parameters()], [*exact, *truth.parameters()]
        assert_same([got], inputs, [wanted], exact, 1e-4)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def compile_for_an_h100(kernel, sizes, pointer="*fp32"):
    from triton.backends.compiler import GPUTarget

    sizes = dict(sizes)
    options = {"num_warps": sizes.pop("num_warps")}
    kinds = dict.fromkeys(sizes, "constexpr") | {"T": "i32"}
    kinds |= dict.fromkeys(["first", "last", "log_decay", "dlog_decay"], "*fp32")
    signature = {name: kinds.get(name, pointer) for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, sizes)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


@compiler
@pytest.mark.parametrize("pointer", ["*bf16", "*fp32"])
def test_attention_compiles_to_matrix_instructions(pointer):
    sizes = plastic_triton._sizes(*torch.empty(2, 1, 1, 6, 32))
    for kernel, own in (
        (plastic_triton._carry_kernel, {"BACKWARDS": True}),
        (plastic_triton._output_kernel, {}),
        (plastic_triton._gradient_kernel, {}),
    ):
        assert "mma" in compile_for_an_h100(kernel, sizes | own, pointer).asm["ptx"]


@compiler
@pytest.mark.parametrize(
    "module, shape",
    [
        (lstm_triton, (64, 16)),
        (lstm_triton, (256, 64)),
        (stpn_triton, (11, 48)),
        (stpn_triton, (128, 256)),
        (stpn_triton, (512, 1024)),
    ],
)
def test_every_kernel_compiles_and_fits_in_registers(module, shape, tmp_path):
    """The interpreter accepts code that the compiler refuses. What spills goes on the stack."""
    kernels = [value for name, value in vars(module).items() if name.endswith("_kernel")]
    assert len(kernels) >= 2
    sizes = module._sizes(torch.empty(shape))
    variants = [sizes, sizes | {"MARKED": True}] if module is lstm_triton else [sizes]
    for kernel, variant in product(kernels, variants):
        binary = tmp_path / "kernel.cubin"
        binary.write_bytes(compile_for_an_h100(kernel, variant).asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary]
        assert " STACK:0 " in subprocess.check_output(command, text=True)
