"""What a layer, a gate and a task promise to the rest of the project."""

from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from torch import Tensor, nn

State: TypeAlias = Any
"""A pytree of batch-first tensors of fixed shape. All zeros means the same as None."""

Trace: TypeAlias = dict[str, Tensor]
"""Per-token tensors [batch, time, ...] by name. Training adds `penalty` to the loss."""

Scores: TypeAlias = dict[str, Any]
"""A task's figures. `loss`, in nats, is always there and picks the best checkpoint."""

Split: TypeAlias = Literal["valid", "test"]


class Layer(Protocol):
    def __call__(self, x: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        """x, y: [batch, time, width]. `stpnt.check_layer` lists and checks the rules."""


class Gate(Protocol):
    def __call__(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        """x [B,T,width] → log λ [B,T,H] or [B,T,H,K], γ > 0 [B,T,H], and a state or None."""


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    continues: bool
    """Whether each row goes on from the same row of the batch before, and so keeps its state."""


class Task(Protocol):
    @property
    def steps_per_epoch(self) -> int: ...

    def batch(self, step: int) -> Batch:
        """A function of the seed and `step` alone, so the step is the whole data position."""

    def loss(
        self, model: nn.Module, inputs: Tensor, targets: Tensor, state: State
    ) -> tuple[Tensor, State, Trace]:
        """The mean training loss over some rows of a batch."""

    def evaluate(self, model: nn.Module, split: Split) -> Scores: ...
