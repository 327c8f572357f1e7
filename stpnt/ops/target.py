"""The vector registers of the processor that Numba compiles for. They size the kernels' tiles."""

import os
from typing import NamedTuple

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features


class Vectors(NamedTuple):
    name: str
    lanes: int  # of float32; float64 is for checks, and takes two registers for each vector
    registers: int
    spare: int  # the registers that a loop needs besides its tiles, for their scalar factors
    has_masks: bool  # whether part of a vector is loaded and stored as fast as a whole one


AVX512 = Vectors("avx512", lanes=16, registers=32, spare=2, has_masks=True)
AVX2 = Vectors("avx2", lanes=8, registers=16, spare=2, has_masks=False)
NEON = Vectors("neon", lanes=4, registers=32, spare=6, has_masks=False)
SSE = Vectors("sse", lanes=4, registers=16, spare=2, has_masks=False)
KNOWN = {vectors.name: vectors for vectors in (AVX512, AVX2, NEON, SSE)}


def vectors_of(triple: str, features: str) -> Vectors:
    """From LLVM's names. An unknown processor gets the smallest tiles, which are right anywhere."""
    if triple.startswith(("aarch64", "arm64")):
        return NEON
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return AVX512
    return AVX2 if "+avx" in enabled or "+avx2" in enabled else SSE


def _chosen(triple: str, features: str) -> Vectors:
    """`STPNT_VECTORS` tests another processor's tiles. The instructions remain this one's."""
    name = os.environ.get("STPNT_VECTORS")
    if not name:
        return vectors_of(triple, features)
    if name not in KNOWN:
        raise ValueError(f"STPNT_VECTORS is {name!r}, but must be one of {', '.join(KNOWN)}")
    return KNOWN[name]


TRIPLE = binding.get_process_triple()
PROCESSOR = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTORS = _chosen(TRIPLE, FEATURES)
LANES = VECTORS.lanes


def widest_tile(rows: int) -> int:
    """The most columns of which a loop can keep `rows` rows in registers."""
    return LANES * max(1, (VECTORS.registers - VECTORS.spare) // rows)


def even_tile(columns: int, rows: int) -> int:
    """The width of the fewest equal tiles that cover `columns`, if the last may overlap."""
    count = -(-columns // widest_tile(rows))
    return min(columns, LANES * -(-columns // (count * LANES)))
