"""Price files, as their vendors and users save them, read into one table."""

from trading.market.prices.errors import PriceError
from trading.market.prices.loading import load_prices
from trading.market.prices.summary import summarise

__all__ = ["PriceError", "load_prices", "summarise"]
