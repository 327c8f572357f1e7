"""Recurrences and their kernels."""

from stpnt.ops.attention import plastic_attention

__all__ = ["plastic_attention"]
