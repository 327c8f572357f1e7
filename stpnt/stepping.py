"""Reading one token at a time, quickly: for sampling, and for an agent that acts.

The fused step restates `Stack.forward` and all that it calls, and is used only while it agrees with
them: see `stpnt.twins`.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stpnt import boundaries, layers, twins
from stpnt import state as states
from stpnt.dropout import Dropout
from stpnt.layers.conv import ShortConv
from stpnt.layers.gates import LearnedDecay
from stpnt.layers.plastic import EPSILON
from stpnt.layers.recurrent import LSTMCore
from stpnt.layers.rotary import rotate
from stpnt.ops import attention, reference
from stpnt.ops.linear import Linear
from stpnt.protocols import State, Trace
from stpnt.stack import MLP, NORM_EPSILON, Block, Stack

GATES = (
    layers.NoGate, layers.ConstantGate, layers.ContextGate, layers.LSTMGate, layers.RetentionGate,
    layers.GLAGate,
)  # fmt: skip
PARTS = (
    *GATES, Stack, nn.ModuleList, Block, layers.PlasticAttention, LearnedDecay, LSTMCore, ShortConv,
    MLP, Dropout, Linear, nn.Linear, nn.RMSNorm,
)  # fmt: skip
# In the kernel's order, each with its number of dimensions.
WEIGHTS = {
    "norm.weight": 1, "layer.gate.lstm.weight_ih": 2, "layer.gate.lstm.weight_hh": 2,
    "layer.gate.lstm.bias": 1, "layer.gate.projection": 2, "layer.gate.log_decay.bias": 2,
    "layer.gate.gain_bias": 1, "layer.gate.down.weight": 2, "layer.gate.up.weight": 2,
    "layer.gate.up.bias": 1, "layer.conv.taps": 2, "layer.qkv.weight": 2,
    "layer.output_gate.weight": 2, "layer.out.weight": 2, "mlp.norm.weight": 1,
    "mlp.up.weight": 2, "mlp.down.weight": 2,
}  # fmt: skip
MOST_WORK = 2**20  # rows times width²: beyond it, torch's matrix products and threads win
READABLE = "Stack.forward and the blocks, layers, gates and MLPs that it calls"
TRIAL_ROWS = 3
LARGEST_LAYER_SCALE = 5  # beyond it, elu(x) + 1 rounds to nothing in a small head

type Step = Callable[[NDArray[np.float32]], None]


def stepping[Model: nn.Module](model: Model) -> Model:
    """A view of `model`, with the same weights, whose single steps run fused where they can.

    Such a step gives no trace, and overwrites the state that the step before returned. Where
    gradients or dropout are on, or the stack's code was edited, the model takes its ordinary path.
    """
    stack = getattr(model, "stack", None)
    if not _has_kernel(stack):
        return model
    view = copy.copy(model)
    vars(view)["stack"] = _Stepper(stack)  # assigning it would change `model` too
    return view


def _has_kernel(stack: object) -> TypeGuard[Stack]:
    if type(stack) is not Stack or next(stack.buffers(), None) is not None:
        return False
    return all(map(_is_plain, stack.modules())) and all(map(_is_usual, stack.blocks))


def _is_plain(part: nn.Module) -> bool:
    """The kernel would pass over a part that was replaced, pruned or hooked."""
    if part._forward_hooks or part._forward_pre_hooks:  # torch has no public way to ask
        return False
    return type(part) in PARTS and getattr(part, "eps", NORM_EPSILON) == NORM_EPSILON


def _is_usual(block: nn.Module) -> bool:
    if type(block) is not Block or type(layer := block.layer) is not layers.PlasticAttention:
        return False
    weights = dict(block.named_parameters())
    return (
        all(
            name in WEIGHTS and x.is_cpu and x.dtype == torch.float32 for name, x in weights.items()
        )
        and type(layer.gate) in GATES
        and layer.features in ("identity", "elu", "unit")
        and layer.backend in ("auto", "cpu")
    )


class _Stepper:
    """Stands in for a stack."""

    def __init__(self, stack: Stack) -> None:
        self.stack, self.width = stack, stack.norm.weight.numel()  # type: ignore[operator]
        self.dropouts = [x for x in stack.modules() if isinstance(x, Dropout) and x.p]
        self.state: State = None
        self.steps: list[Step] = []
        self.is_usable = True
        self.watch: twins.Watch | None = None

    def __getattr__(self, name: str) -> object:
        """An edited model may reach into its stack."""
        return getattr(object.__getattribute__(self, "stack"), name)

    def __call__(
        self, x: Tensor, state: State = None,
        mask: Tensor | None = None, starts: Tensor | None = None,
    ) -> tuple[Tensor, State, Trace]:  # fmt: skip
        B, T, width = x.shape
        trains = torch.is_grad_enabled() or any(dropout.training for dropout in self.dropouts)
        suits = T == 1 and B * width**2 <= MOST_WORK and x.dtype == torch.float32
        goes_on = state is not None and mask is None and starts is None
        if not goes_on or trains or not suits or not self._agrees():
            return boundaries.call(self.stack, x, state, mask, starts)
        if state is not self.state:
            self.state = states.detach(state)
            self.steps = _bind_stack(self.stack, self.state)
        if (B, width) != (len(self.state[0]["memory"]), self.width):
            raise ValueError(f"an input of shape {list(x.shape)} does not fit this stack and state")
        return _take(self.steps, x), self.state, {}

    forward = __call__  # or `__getattr__` would find the stack's

    def _agrees(self) -> bool:
        if self.is_usable and (self.watch is None or self.watch.has_changed()):
            trial = partial(_trial, self.stack, self.width)
            self.is_usable = _has_kernel(self.stack) and twins.passes(trial, READABLE)
            parts = list(self.stack.modules())
            operators = attention.plastic_attention, reference.reference, rotate
            self.watch = twins.Watch(*parts, *set(map(type, parts)), *operators)
            self.state = None  # so that the steps are bound anew
        return self.is_usable


@torch.no_grad()
def _trial(real: Stack, width: int) -> Iterator[tuple[object, object]]:
    """The whole stack once, then each block alone: depth would magnify the rounding of extremes."""
    draw = twins.Draw()
    stack = _with_random_weights(real, width, draw)
    blocks: Any = stack.blocks
    attributes = twins.Watch(*stack.modules())
    x = draw.normal(TRIAL_ROWS, 1, width)
    first_states = stack(x)[1]
    state = [_random_state(like, 1, draw) for like in first_states]
    wanted = states.detach(stack(x, state)[:2])
    yield (_take(_bind_stack(stack, state), x), state), wanted

    for block, like in zip(blocks, first_states, strict=True):
        for scale in twins.SCALES:
            # A norm undoes the scale of the input, so its weight is scaled too.
            block.norm.weight.copy_(min(scale, LARGEST_LAYER_SCALE) * (2 * draw.uniform(width) - 1))
            if block.mlp is not None:
                block.mlp.norm.weight.copy_(scale * draw.normal(width))
            x, state = scale * draw.normal(TRIAL_ROWS, 1, width), _random_state(like, scale, draw)
            wanted = states.detach(block(x, state)[:2])
            yield (_take([_bind(block, state)], x), state), wanted
    if attributes.has_changed():
        raise ValueError("a part stores something on itself, which the fused step would not")


def _with_random_weights(stack: Stack, width: int, draw: twins.Draw) -> Stack:
    """A copy. The real weights could hide an edit, as a projection that starts at zero does."""
    old = dict(stack.named_parameters())
    # The matrices are overlapping views, so that a large model is checked in little time and room.
    pool = draw.normal(max(x.numel() for x in old.values()) + len(old)) * width**-0.5
    new = {}
    for start, (name, x) in enumerate(old.items()):
        is_matrix = x.ndim == 2 and not name.endswith(("taps", "bias"))
        values = pool[start : start + x.numel()] if is_matrix else 0.5 * draw.normal(x.numel())
        new[id(x)] = nn.Parameter(values.view(x.shape), requires_grad=False)
    return copy.deepcopy(stack, memo=new)


def _random_state(like: State, scale: float, draw: twins.Draw) -> State:
    state = states.map_state(lambda x: min(scale, 1) * draw.normal(*x.shape), like)
    memory = state["memory"].mul_(max(scale, 1))
    if memory.shape[-1] > memory.shape[-2]:
        memory[..., -1].abs_()  # the normaliser is positive
    return state


def _take(steps: list[Step], x: Tensor) -> Tensor:
    rows = x.numpy()[:, 0].copy()
    for step in steps:
        step(rows)
    return torch.from_numpy(rows[:, None])


def _turn_of(size: int) -> Tensor:
    """Each pair of channels (1, 0), one position back: the cosines, and then the sines."""
    return rotate((torch.arange(size) < size // 2).float()[None], -1)[0]


def _bind_stack(stack: Any, state: State) -> list[Step]:
    from stpnt.ops.step import norm_step

    last_norm = partial(norm_step, stack.norm.weight.detach().numpy(), NORM_EPSILON)
    return [*map(_bind, stack.blocks, state), last_norm]


def _bind(block: Any, state: State) -> Step:
    import numba

    from stpnt.ops.step import FEATURES, Weights, block_step, require_fit

    def array(x: Tensor | None, *empty: int) -> NDArray[np.float32]:
        return np.zeros(empty, np.float32) if x is None else x.detach().numpy()

    own: dict[str, Tensor] = dict(block.named_parameters())
    layer, rows = block.layer, len(state["memory"])
    is_bounded = getattr(getattr(layer.gate, "log_decay", None), "bounded", False)
    if type(layer.gate) is layers.RetentionGate:  # to the kernel, a constant and free log λ
        own["layer.gate.log_decay.bias"] = layer.gate(torch.zeros(1, 1, 1), None)[0].view(-1, 1)
    arrays = [array(own.get(name), *[0] * rank) for name, rank in WEIGHTS.items()]
    turn = array(_turn_of(layer.head_size) if layer.rotate else None, 0)
    options = FEATURES.index(layer.features), is_bounded, layer.rule == "delta"
    weights = Weights._make([*arrays, turn, *options, EPSILON, NORM_EPSILON])
    h, c = (array(x, rows, 0) for x in state.get("gate", (None, None)))
    bound = weights, h, c, array(state.get("conv"), rows, 0, 0), array(state["memory"])
    require_fit(*bound)
    # Called without Numba's look at the types, which for a tuple would outlast the step.
    return partial(block_step.compile((*map(numba.typeof, bound), numba.float32[:, ::1])), *bound)
