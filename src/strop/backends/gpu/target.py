"""All that generated code and default schedules know about a device."""

from dataclasses import dataclass
from typing import Literal

from strop.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType

WARP = 32
DP4A_CAPABILITY = 61
"""The first of NVIDIA's compute capabilities that has an 8-bit dot product."""


@dataclass(frozen=True)
class Target:
    """`capability` is NVIDIA's, such as 90, and 0 on other devices. `local_bytes` and `max_threads` are per block."""

    language: Literal["opencl", "cuda"]
    compute_units: int
    max_threads: int
    local_bytes: int
    capability: int = 0
    is_gpu: bool = True
    fast_local: bool = True
    """Whether local memory is on the chip. On Mali it is ordinary memory, and staging through it only adds copies."""
    dot: Literal["ptx", "khronos", "arm", "plain"] = "plain"
    fused_multiply_add: bool = True
    exact_division: bool = True
    """Whether the device rounds float32 quotients and square roots correctly. Mali and Adreno need not."""
    float64: bool = True
    int64: bool = True
    max_arguments: int = 120

    @property
    def dtypes(self) -> set[DType]:
        wide = [F64] * self.float64 + [I64, U64] * self.int64
        return {BOOL, I8, U8, I16, U16, I32, U32, F16, F32, *wide}

    @property
    def tensor_cores(self) -> bool:
        return self.language == "cuda" and self.capability >= 80

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel may start, and read its constants, while the one before it still runs."""
        return self.language == "cuda" and self.capability >= 90

    def block_sizes(self, *sizes: int) -> tuple[int, ...]:
        """`sizes`, each cut down to the greatest power of two that the device allows, without repeats."""
        most = 1 << self.max_threads.bit_length() - 1
        return tuple(dict.fromkeys(min(size, most) for size in sizes))
