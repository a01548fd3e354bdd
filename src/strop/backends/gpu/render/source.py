"""A kernel's source code, with the tensors and constants that it takes."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.artifact.gpu import Fault, GpuImage
from strop.ir.graph import Value
from strop.ir.types import I32, U32, Array, TensorType

FAULTS = Value(TensorType(U32, (len(Fault),)))
SIZES = Value(TensorType(I32, (1,)))
"""Stands for the buffer that holds a run's open sizes."""

_CACHE_LINE = 128


class Weights(Value):
    """A constant whose values a kernel's writer cannot see, so that one source serves all layers of the same shape."""

    def __init__(self, type_: TensorType, make: Callable[[], Array]) -> None:
        super().__init__(type_)
        self.make = make


def is_constant(tensor: Value) -> bool:
    return tensor.data is not None or isinstance(tensor, Weights)


@dataclass(frozen=True)
class KernelSource:
    """A kernel that is launched as `blocks` groups of `threads`. Equal text has an equal name.

    Each argument adds to the time of an OpenCL launch, so all `constants` travel as one, after `arguments`.
    Each of `images` gives its buffer by a position among those.
    """

    name: str
    text: str
    threads: int
    blocks: int
    local_bytes: int
    arguments: tuple[Value, ...]
    constants: tuple[Value, ...]
    images: tuple[GpuImage, ...] = ()

    def packed_constants(self) -> Array | None:
        """The bytes of the last argument, if the kernel has any constants."""
        if not self.constants:
            return None
        offsets = constant_offsets(self.constants)
        joined = aligned_empty(offsets[-1] + self.constants[-1].type.nbytes)
        joined.fill(0)
        for tensor, offset in zip(self.constants, offsets, strict=True):
            data = tensor.make() if isinstance(tensor, Weights) else np.asarray(tensor.data)
            joined[offset : offset + tensor.type.nbytes].view(tensor.dtype).reshape(data.shape)[...] = data
        return joined


def constant_offsets(constants: Sequence[Value]) -> list[int]:
    sizes = (tensor.type.nbytes + -tensor.type.nbytes % _CACHE_LINE for tensor in constants)
    return list(itertools.accumulate(sizes, initial=0))[:-1]


def cache_key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
