"""An agent as a strategy."""

import numpy as np
from torch import nn

from trading.agents.protocols import Actor, Array, Spaces
from trading.market.accounting import split_digits


class Policy:
    """Greedy, with the encoder's state carried from the first bar on."""

    def __init__(self, model: nn.Module, spaces: Spaces, tickers: int) -> None:
        self.actor, self.spaces, self.tickers = Actor(model), spaces, tickers

    def act(self, bar: int, observations: Array, first: Array) -> Array:
        best = self.spaces.best(self.actor.values(observations, first))
        if self.spaces.actions == 3:
            return best.reshape(-1, self.tickers)
        split_digits(best, actions := np.empty((len(best), self.tickers), np.int64))
        return actions
