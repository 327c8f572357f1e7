"""Recurrences and their kernels."""

from stpnt.ops.attention import delta_attention, plastic_attention

__all__ = ["delta_attention", "plastic_attention"]
