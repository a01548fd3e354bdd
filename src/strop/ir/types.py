"""Tensor types and quantisation."""

import functools
import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
I16: DType = np.dtype(np.int16)
U16: DType = np.dtype(np.uint16)
I32: DType = np.dtype(np.int32)
U32: DType = np.dtype(np.uint32)
I64: DType = np.dtype(np.int64)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

DATA_DEPENDENT = -1
"""A dimension known only once its operator has run. Such a value ends its graph: no node may read it."""


@dataclass(frozen=True)
class TensorType:
    """The element type and the logical, row-major shape of a value."""

    dtype: DType
    shape: Shape

    @staticmethod
    def of(array: Array) -> "TensorType":
        return TensorType(array.dtype, array.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{_spelt(self.dtype)}[{','.join(map(str, self.shape))}]"


@functools.cache
def _spelt(dtype: DType) -> str:
    """NumPy is slow to name a type, and every check builds its message whether or not it fails."""
    return str(dtype)


@dataclass(frozen=True)
class Quantization:
    """What stored integers stand for.

    real = scale * (stored - zero_point), for the whole tensor or for each index along `axis`.

    It describes tensors to people and importers. Operators never read it: their integer arithmetic is explicit.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. A free dimension is a name; a shape of None has an unknown rank."""

    name: str
    shape: tuple[int | str, ...] | None
    dtype: DType
    quantization: Quantization | None = None

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and not any(isinstance(size, str) for size in self.shape)

    @property
    def free_dimensions(self) -> dict[int, str]:
        """The name of each free axis. One that the model leaves unnamed is called after the tensor, as "x[0]"."""
        sizes = enumerate(self.shape or ())
        return {i: f"{self.name}[{i}]" if size == "?" else size for i, size in sizes if isinstance(size, str)}
