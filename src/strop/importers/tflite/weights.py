"""Gives each constant its contents.

Plain data is read in place, and so are packed matrices that only dense layers and lookups read. Other packed data, and
sparse data, is expanded.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from strop.errors import InvalidModel, require
from strop.importers.tflite import schema
from strop.importers.tflite.document import OPAQUE, Operator, Packing, Subgraph, Tensor
from strop.importers.tflite.flatbuffer import Table
from strop.ir.size import ceil_div
from strop.ir.types import BOOL, F16, F32, I8, I32, I64, U8, U16, U32, Array, DType, Shape, TensorType
from strop.ir.verify import check_type

WIDENED = {"int4": I8, "int2": I8, "uint4": U8, "bfloat16": F32}
"""Element types that only constants may have, and the types that hold their values."""

_PACKED_BITS = {"int4": 4, "int2": 2, "uint4": 4}
_BLOCKWISE = 2
"""Its number among the kinds of quantisation details."""
_INDEX_TYPES = {1: I32, 2: U16, 3: U8}


@functools.cache
def dtype_of(stored: str) -> DType:
    if stored in WIDENED:
        return WIDENED[stored]
    return np.dtype(stored) if stored.rstrip("0123456789") in ("float", "int", "uint", "bool", "complex") else OPAQUE


def attach(subgraph: Subgraph, tables: Sequence[Table], buffer: Callable[[int], memoryview]) -> None:
    """`tables` declare the subgraph's tensors."""
    as_elements = {t for o in subgraph.operators for i, t in enumerate(o.inputs) if not _takes_packed(o, i)}
    as_elements.update(subgraph.inputs, subgraph.outputs)
    blocked = []
    for tensor, table in zip(subgraph.tensors, tables, strict=True):
        number, quantization = table.scalar(1, "B"), table.table(4)
        stored = schema.TYPES[number] if number < len(schema.TYPES) else ""
        memory = buffer(index) if (index := table.scalar(2, "I")) else memoryview(b"")
        bits = 8 if stored in ("int8", "uint8") else _PACKED_BITS.get(stored, 0)
        shape, q = tensor.shape, tensor.quantization
        packable = bits and len(memory) and len(shape) == 2 and not table.has(6) and tensor not in as_elements
        packable = packable and 0 not in shape and shape[1] * bits % 8 == 0
        if table.scalar(10, "I"):
            tensor.dtype, tensor.stored_as = OPAQUE, "weights in another file"
        elif quantization and (details := quantization.scalar(4, "B")):
            if packable and details == _BLOCKWISE and (blocks := quantization.table(5)):
                tensor.data = _rows(memory, tensor, bits)
                blocked.append((tensor, bits, blocks))
            else:
                tensor.dtype, tensor.stored_as = (
                    OPAQUE,
                    "custom quantisation, or blocks outside a float dense layer or lookup, in",
                )
        elif packable and bits < 8 and q and q.axis in (None, 0) and not any(q.zero_points):
            scales, zero = np.array(q.scales, F32).reshape(-1, 1), np.zeros((1, 1), tensor.dtype)
            tensor.data, tensor.packing = _rows(memory, tensor, bits), Packing(bits, shape[1], scales, zero)
        elif len(memory) or table.has(6):
            tensor.data = _decoded(memory, stored, tensor, table.table(6))
    for tensor, bits, blocks in blocked:  # their scales are other tensors, which have their contents by now
        tensor.packing = _in_blocks(tensor, bits, blocks, subgraph.tensors)
    for operator in subgraph.operators:
        source = operator.inputs[0] if operator.kind == "DEQUANTIZE" and operator.inputs and operator.outputs else None
        if source and source.dtype == F16:
            operator.outputs[0].halves = source.data


def _takes_packed(operator: Operator, position: int) -> bool:
    gives_floats = all(tensor.dtype == F32 for tensor in operator.outputs)
    return gives_floats and position == {"FULLY_CONNECTED": 1, "EMBEDDING_LOOKUP": 1, "DEQUANTIZE": 0}.get(
        operator.kind
    )


def _rows(memory: memoryview, tensor: Tensor, bits: int) -> Array:
    check_type(TensorType(tensor.dtype, tensor.shape))
    size = math.prod(tensor.shape) * bits // 8
    require(len(memory) >= size, f"the constant {tensor.name!r} has {len(memory)} of its {size} bytes")
    return np.frombuffer(memory, tensor.dtype, size).reshape(tensor.shape[0], -1)


def _in_blocks(tensor: Tensor, bits: int, details: Table, tensors: Sequence[Tensor]) -> Packing:
    (rows, columns), (height, block) = tensor.shape, (1, details.scalar(2, "i"))
    if sizes := details.numbers(3, "i"):
        require(len(sizes) == 2, f"the blocks of the matrix {tensor.name!r} have {len(sizes)} axes")
        height, block = sizes
    require(min(height, block) > 0 and columns % block == 0, f"{tensor.name!r} has no whole blocks of {block}")
    grid = (ceil_div(rows, height), columns // block)

    def for_each_block(slot: int, noun: str) -> Array:
        index = details.scalar(slot, "i")
        data = tensors[index].data if 0 <= index < len(tensors) else None
        if data is None or data.dtype.kind not in "fiu" or data.size != math.prod(grid):
            raise InvalidModel(f"{tensor.name!r} needs a constant with a {noun} for each block")
        return np.asarray(data.reshape(grid) if height == 1 else data.reshape(grid)[np.arange(rows) // height])

    has_offsets = details.scalar(1, "i") >= 0
    zero_points = for_each_block(1, "zero point").astype(F32) if has_offsets else np.zeros((1, 1), tensor.dtype)
    return Packing(bits, block, for_each_block(0, "scale").astype(F32), zero_points)


def _decoded(memory: memoryview, stored: str, tensor: Tensor, sparsity: Table | None) -> Array | None:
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
