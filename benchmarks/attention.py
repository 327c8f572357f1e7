"""`plastic_attention` beside its peers: float32, forward and backward, in milliseconds."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.timing import print_table, race, start
from stpnt import Stack, layers
from stpnt.ops import delta_attention, plastic_attention, target

SHAPES = [(32, 128, 4, 32), (16, 256, 4, 64), (4, 1024, 4, 64), (1, 8192, 4, 64)]
UNTUNED_SHAPES = [(7, 333, 3, 48), (8, 512, 2, 96), (3, 700, 6, 80)]
OTHER_SHAPES = [(1, 16, 2, 16), (64, 32, 2, 16), (8, 512, 2, 128)]
EDGE_SHAPES = [(1, 1, 4, 32), (64, 1, 4, 32), (8, 2, 4, 32), (1, 1024, 1, 128), (2, 256, 2, 256)]
EDGE_SHAPES += [(1, 512, 1, 512), (1, 1024, 1, 96), (4, 256, 2, 160), (6, 200, 2, 224)]
DEPTH = 2

type Operator = Callable[..., Tensor]


def peers(device: torch.device) -> dict[str, Operator]:
    """Each takes q, k and v as [B,H,T,K]. Neither has a decay to apply or differentiate."""
    found: dict[str, Operator] = {"sdpa": partial(F.scaled_dot_product_attention, is_causal=True)}
    if device.type == "cpu":
        from fast_transformers.causal_product import causal_dot_product

        found["causal_dot_product"] = causal_dot_product
    return found


def ours(*inputs: Tensor, **options: str) -> Tensor:
    return plastic_attention(*inputs, **options)[0]


def both_passes(operator: Operator, *inputs: Tensor) -> Callable[[], object]:
    """On its own copy of the inputs, so that no rival warms the cache for the next."""
    inputs = tuple(x.contiguous().clone().requires_grad_() for x in inputs)
    upstream = torch.randn_like(inputs[2])
    return lambda: torch.autograd.grad(operator(*inputs), inputs, upstream)


def alone(shape: tuple[int, ...], device: torch.device) -> dict[str, object]:
    q, k, v = torch.randn(3, *shape, device=device)
    by_channel = -0.1 * torch.rand(shape, device=device)
    log_decay = by_channel[..., :1]
    rivals = {
        "ours": both_passes(ours, q, k, v, log_decay),
        "ours, V=K+1": both_passes(ours, q, k, F.pad(v, (0, 1), value=1), log_decay),
        "ours, λ by channel": both_passes(ours, q, k, v, by_channel),
        "chunked": both_passes(partial(ours, backend="chunked"), q, k, v, log_decay),
    }
    for name, peer in peers(device).items():
        rivals[name] = both_passes(peer, *(x.transpose(1, 2) for x in (q, k, v)))
    times = race(rivals, rounds=15 if shape[1] < 4096 else 7)
    best_peer = min(times[name] for name in peers(device))
    gains = {"gain": best_peer / times["ours"], "gain, V=K+1": best_peer / times["ours, V=K+1"]}
    return {"B,T,H,K": shape} | {name: f"{x:.2f}" for name, x in (times | gains).items()}


def choices(shape: tuple[int, ...], device: torch.device) -> dict[str, object]:
    """Is the back end that `auto` picks the fastest, for both rules?"""
    q, k, v = torch.randn(3, *shape, device=device)
    inputs = q, F.normalize(k, dim=-1), v, -0.1 * torch.rand(*shape[:3], 1, device=device)
    rules = {
        "add": (plastic_attention, inputs),
        "delta": (delta_attention, (*inputs, v[..., 0].sigmoid())),
    }
    names = [
        "auto",
        "chunked",
        *["cpu"] * (device.type == "cpu"),
        *["reference"] * (shape[1] <= 16),
    ]
    row: dict[str, object] = {"B,T,H,K": shape}
    rounds = 7 if shape[1] > 32 else 101
    for rule, (operator, given) in rules.items():

        def call(*inputs: Tensor, operator: Callable = operator, **options: str) -> Tensor:
            return operator(*inputs, **options)[0]

        times = race({x: both_passes(partial(call, backend=x), *given) for x in names}, rounds)
        row[rule] = ", ".join(f"{name} {ms:.2f}" for name, ms in times.items())
        row[f"{rule}: auto over the best"] = f"{times.pop('auto') / min(times.values()):.2f}"
    return row


def inside_a_step(shape: tuple[int, ...], device: torch.device) -> dict[str, object]:
    """Each operator's time, forward and backward, between a model's own matrix products."""
    B, T, H, K = shape
    blocks = [layers.PlasticAttention(H * K, H, layers.ContextGate(H * K, H)) for _ in range(DEPTH)]
    stack, x = Stack(blocks, H * K).to(device), torch.randn(B, T, H * K, device=device)
    optimizer = torch.optim.AdamW(stack.parameters(), 1e-5, fused=True)

    def adapted(peer: Operator) -> Callable[..., tuple[Tensor, None]]:
        def call(*inputs: Tensor) -> tuple[Tensor, None]:
            return peer(*(x.transpose(1, 2).contiguous() for x in inputs[:3])).transpose(1, 2), None

        return call

    def step(operator: Callable[..., object]) -> None:
        with patch("stpnt.layers.plastic.plastic_attention", operator):
            stack(x)[0][..., 0].sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    operators = {"ours": plastic_attention} | {n: adapted(p) for n, p in peers(device).items()}
    steps = {name: partial(step, operator) for name, operator in operators.items()}
    row: dict[str, object] = {"B,T,H,K": shape}
    row |= {f"step, {name}": ms for name, ms in race(steps, rounds=3).items()}
    if device.type == "cpu":
        spent = {name: _operator_time(run) for name, run in steps.items()}
        row |= {f"operator, {name}": ms for name, ms in spent.items()}
        row["gain"] = min(spent[name] for name in peers(device)) / spent["ours"]
    return row


def _operator_time(step: Callable[[], None], repeats: int = 3) -> float:
    """The median call, forward plus backward, as torch's profiler sees it within whole steps."""
    with torch.profiler.profile() as profiler:
        for _ in range(repeats):
            step()
    names = (
        "FusedAttention", "FusedAttentionBackward",
        "CausalDotProduct", "CausalDotProductBackward",
        "aten::_scaled_dot_product_flash_attention_for_cpu",
        "aten::_scaled_dot_product_flash_attention_for_cpu_backward",
    )  # fmt: skip
    calls = [[e.cpu_time_total for e in profiler.events() if e.name == name] for name in names]
    forward, backward = (torch.tensor(times).median().item() for times in calls if times)
    return (forward + backward) / 1000


if __name__ == "__main__":
    device = start(__doc__)
    if device.type == "cpu":
        ours_uses = f"{target.VECTORS.name.upper()} on {target.PROCESSOR}"
        print(f"Instruction set: {ours_uses}; torch: {torch.backends.cpu.get_cpu_capability()}\n")
    shapes = SHAPES + UNTUNED_SHAPES + OTHER_SHAPES
    print_table([alone(shape, device) for shape in shapes])
    print_table([choices(shape, device) for shape in shapes + EDGE_SHAPES])
    print(f"Inside a float32 training step of {DEPTH} `stpnt-context` blocks:\n")
    print_table([inside_a_step(shape, device) for shape in SHAPES])
