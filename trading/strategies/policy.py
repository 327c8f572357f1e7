"""An agent as a strategy."""

from torch import nn

from trading.agents.protocols import Actor, Array, Spaces
from trading.market.envs import digits


class Policy:
    """Greedy, with the encoder's state carried from the first bar on."""

    def __init__(self, model: nn.Module, spaces: Spaces, tickers: int) -> None:
        self.actor, self.spaces, self.tickers = Actor(model), spaces, tickers

    def act(self, bar: int, observations: Array, first: Array) -> Array:
        best = self.spaces.best(self.actor.values(observations, first))
        return (best if self.spaces.actions == 3 else digits(best, self.tickers)).reshape(
            -1, self.tickers
        )
