"""Turns a constant's bytes into an array: in place if they are plain, expanded if they are packed or sparse."""

import functools
import math

import numpy as np

from strop.errors import InvalidModel, require
from strop.importers.tflite.document import OPAQUE, Tensor
from strop.importers.tflite.flatbuffer import Table
from strop.ir.types import BOOL, F32, I8, I32, I64, U8, U16, U32, Array, DType, Shape, TensorType
from strop.ir.verify import check_type

WIDENED = {"int4": I8, "int2": I8, "uint4": U8, "bfloat16": F32}
"""Element types that only constants may have, and the types that hold their values."""

_PACKED_BITS = {"int4": 4, "int2": 2, "uint4": 4}
_INDEX_TYPES = {1: I32, 2: U16, 3: U8}


@functools.cache
def dtype_of(stored: str) -> DType:
    if stored in WIDENED:
        return WIDENED[stored]
    return np.dtype(stored) if stored.rstrip("0123456789") in ("float", "int", "uint", "bool", "complex") else OPAQUE


def decode(memory: memoryview, stored: str, tensor: Tensor, sparsity: Table | None) -> Array | None:
    if tensor.dtype == OPAQUE:
        return None
    values = _elements(memory, stored, tensor.dtype)
    if sparsity:
        check_type(TensorType(tensor.dtype, tensor.shape))
        return _densified(values, sparsity, tensor.shape)
    size = math.prod(tensor.shape)
    if values.size < size:
        raise InvalidModel(f"the constant {tensor.name!r} has {values.size} of its {size} elements")
    check_type(TensorType(tensor.dtype, tensor.shape))
    return values[:size].reshape(tensor.shape)


def _elements(memory: memoryview, stored: str, dtype: DType) -> Array:
    if bits := _PACKED_BITS.get(stored):  # the first element is in the lowest bits
        at_top = np.frombuffer(memory, U8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=U8)
        fields: Array = at_top.view(dtype) >> (8 - bits)
        return fields.ravel()
    if stored == "bfloat16":
        return np.asarray(np.frombuffer(memory, U16, len(memory) // 2).astype(U32) << 16).view(F32)
    if dtype == BOOL:
        return np.frombuffer(memory, U8).astype(BOOL)
    array = np.frombuffer(memory, dtype, len(memory) // dtype.itemsize)
    return array if array.flags.aligned else array.copy()


def _densified(values: Array, sparsity: Table, shape: Shape) -> Array:
    """Each level of the traversal is dense or compressed (CSR). Levels past the rank run inside blocks."""
    order, blocked, levels = sparsity.numbers(0, "i"), sparsity.numbers(1, "i"), sparsity.tables(2)
    rank, malformed = len(shape), "a sparse constant's indices are malformed"
    require(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order) <= 32, malformed)
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for position, axis in enumerate(blocked):
        block = levels[order.index(rank + position)].scalar(1, "i")
        require(0 <= axis < rank and block > 0 and sizes[axis] % block == 0, malformed)
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    positions: Array = np.zeros(1, I64)
    for axis, level in zip(order, levels, strict=True):
        if level.scalar(0, "b") == 0:
            positions = np.ravel(positions[:, None] + np.arange(sizes[axis]) * strides[axis])
            continue
        segments, indices = _indices(level, 2), _indices(level, 4)
        counts = np.diff(segments)
        require(counts.size == positions.size and counts.min(initial=0) >= 0, malformed)
        require(counts.sum() == indices.size and ((indices >= 0) & (indices < sizes[axis])).all(), malformed)
        positions = np.repeat(positions, counts) + indices * strides[axis]
    require(values.size >= positions.size, "a sparse constant has fewer values than indices")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[positions] = values[: positions.size]
    return dense.reshape(shape)


def _indices(level: Table, slot: int) -> Array:
    dtype, vector = _INDEX_TYPES.get(level.scalar(slot, "B")), level.table(slot + 1)
    if dtype is None or vector is None:
        raise InvalidModel("a sparse constant's indices are missing")
    return np.frombuffer(vector.memory(0, dtype.itemsize), dtype).astype(I64)
