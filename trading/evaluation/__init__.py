"""Backtests, their figures, and whether a difference is more than luck."""
