"""Dropout for sequences."""

from torch import Tensor, nn


class Dropout(nn.Dropout):
    """If `locked`, a row of x [B,T,width] loses the same units at every step.

    That is Gal and Ghahramani's (2016), and on a CPU it also spares most of the random numbers.
    """

    def __init__(self, p: float, locked: bool = False) -> None:
        super().__init__(p)
        self.locked = locked

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        if self.locked:
            return input * super().forward(input.new_ones(len(input), 1, input.shape[-1]))
        return super().forward(input)
