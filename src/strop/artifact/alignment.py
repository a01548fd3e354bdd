"""Memory that starts on a cache line."""

import numpy as np

from strop.ir.types import U8, Array

ALIGNMENT = 64


def aligned_empty(size: int) -> Array:
    """Uninitialised bytes."""
    memory = np.empty(size + ALIGNMENT, U8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]
