"""What a GPU compile gives: kernels, the buffers that they use and the order of their launches, as plain data."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from strop.artifact.constants import Constant
from strop.ir.size import Dim
from strop.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType, TensorType

WARP = 32
MOST_ELEMENTS = 1 << 30
"""Of a tensor. Indices are 32-bit, and a launch that is rounded up to whole tiles goes past the end."""
DP4A_CAPABILITY = 61
"""The first of NVIDIA's compute capabilities that has an 8-bit dot product."""


@dataclass(frozen=True)
class GpuTarget:
    """All that generated code and default schedules know about a device.

    `capability` is NVIDIA's, such as 90, and 0 on other devices. `local_bytes` and `max_threads` are per block.
    """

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
    image_pixels: int = 0
    """The most pixels of an image that lies over a buffer, and 0 if the device has no such images."""

    @property
    def dtypes(self) -> set[DType]:
        wide = [F64] * self.float64 + [I64, U64] * self.int64
        return {BOOL, I8, U8, I16, U16, I32, U32, F16, F32, *wide}

    @property
    def tensor_cores(self) -> bool:
        return self.language == "cuda" and self.capability >= 80

    @property
    def warpgroups(self) -> bool:
        """Whether four warps can multiply tiles of local memory together, as only Hopper's can."""
        return self.language == "cuda" and self.capability == 90

    @property
    def shuffles(self) -> bool:
        """Whether the threads of a warp can exchange registers."""
        return self.language == "cuda"

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel may start, and read its constants, while the one before it still runs."""
        return self.language == "cuda" and self.capability >= 90

    @property
    def slow_launches(self) -> bool:
        """Whether the host takes microseconds over each launch. A CUDA graph is replayed without it."""
        return self.language == "opencl" and self.is_gpu

    def block_sizes(self, *sizes: int) -> tuple[int, ...]:
        """`sizes`, each cut down to the greatest power of two that the device allows, without repeats."""
        most = 1 << self.max_threads.bit_length() - 1
        return tuple(dict.fromkeys(min(size, most) for size in sizes))


class Fault(IntEnum):
    """The 32-bit flags in a partition's `faults` buffer. Kernels only ever set them."""

    INDEX = 0
    HALF_RANGE = 1


@dataclass(frozen=True)
class GpuFunction:
    """One kernel, run by blocks of `threads`. `image` is its machine code on CUDA, and is empty on OpenCL."""

    name: str
    threads: int
    local_bytes: int
    image: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class OpenClProgram:
    """The source of the kernels `names`, and the `binary` that the driver `built_by` made of it, if any."""

    names: tuple[str, ...]
    source: str = field(repr=False)
    binary: bytes = field(default=b"", repr=False)
    built_by: str = ""


@dataclass(frozen=True)
class GpuBuffer:
    """A piece of device memory. It holds either a constant, or tensors of each of `sizes` bytes in turn."""

    sizes: tuple[int, ...] = ()
    constant: Constant | None = field(default=None, repr=False)


@dataclass(frozen=True)
class GpuTensor:
    """An input or output of a partition, and the number of the buffer that holds it as `stored`.

    An output that has an input's buffer is that input, updated in place.
    """

    name: str
    type: TensorType
    stored: DType
    buffer: int


class GpuImage(NamedTuple):
    """A buffer, by number, read as a row of `pixels` that each have four unsigned channels and `pixel_bytes` in all."""

    buffer: int
    pixel_bytes: int
    pixels: int


@dataclass(frozen=True)
class GpuLaunch:
    """One call of a kernel. Its arguments are buffers, by number, and then its `images`."""

    function: GpuFunction
    blocks: int
    arguments: tuple[int, ...]
    images: tuple[GpuImage, ...] = ()


@dataclass(frozen=True)
class GpuPartition:
    """A partition that was compiled for the device at `address`. Its sizes and numbers of blocks may depend on `dims`.

    Kernels read the values of `dims`, as 32-bit integers, from the buffer `sizes`. They report to the buffer `faults`.
    `open_counts` are the numbers of elements that must not pass MOST_ELEMENTS in a run.
    `kept_in_float32` names the layers that `fp16` would have harmed.
    """

    address: str
    target: GpuTarget
    programs: tuple[OpenClProgram, ...]
    buffers: tuple[GpuBuffer, ...]
    launches: tuple[GpuLaunch, ...]
    inputs: tuple[GpuTensor, ...]
    outputs: tuple[GpuTensor, ...]
    dims: tuple[Dim, ...]
    open_counts: tuple[int, ...]
    sizes: int | None
    faults: int | None
    kept_in_float32: tuple[str, ...]
