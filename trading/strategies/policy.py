"""An agent as a strategy."""

import numpy as np
from torch import nn

from trading.agents.protocols import Actor, Array, Spaces
from trading.market.accounting import split_digits


class Policy:
    """Greedy, with the encoder's state carried from the first bar on.

    With nothing to choose by, as in a state that a table never visited, it is flat or holds.
    """

    def __init__(self, model: nn.Module, spaces: Spaces, tickers: int) -> None:
        self.actor, self.spaces, self.tickers = Actor(model), spaces, tickers

    def act(self, bar: int, observations: Array, first: Array) -> Array:
        values = self.actor.values(observations, first)
        best = self.spaces.best(values)
        best[values.min(1) == values.max(1)] = self.spaces.actions // 2
        if self.spaces.actions == 3:
            return best.reshape(-1, self.tickers)
        split_digits(best, actions := np.empty((len(best), self.tickers), np.int64))
        return actions
