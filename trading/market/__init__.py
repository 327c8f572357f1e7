"""Prices, indicators, accounts and the Gymnasium environments over them."""
