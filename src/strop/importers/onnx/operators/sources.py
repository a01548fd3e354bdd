"""Operators that make a tensor from attributes, shapes and single numbers."""

import math
from typing import Any

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.tensors import element_type
from strop.ir.graph import Value
from strop.ir.size import ceil_div, is_open, larger
from strop.ir.types import F32, I64, Array, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, Equal, Mul, Sub
from strop.ops.builder import constant
from strop.ops.movement import Broadcast
from strop.ops.sequence import Iota


@lowers("Constant", raw=True)
def constant_value(
    b: NodeBuilder,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    require(len(b.operation.attributes) == 1, "it must have just one value")
    ((name, data),) = b.operation.attributes.items()
    return constant(data, F32 if "float" in name else I64 if "int" in name else None)


@lowers("ConstantOfShape")
def constant_of_shape(b: NodeBuilder, shape: Value, *, value: Array | None = None) -> Value:
    fill = constant(np.float32(0) if value is None else value.reshape(()))
    return b.add(Broadcast(tuple(b.integers(shape))), fill)


@lowers("Shape", raw=True)
def shape_of(b: NodeBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.sizes(x.shape[start:end], I64)


@lowers("Size", raw=True)
def size_of(b: NodeBuilder, x: Value) -> Value:
    return b.sizes(x.type.size, I64)


@lowers("Range")
def arithmetic_range(b: NodeBuilder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, end, step = map(b.number, (start, limit, delta))
    require(step, "its step is zero")
    if is_open(first, end) and all(is_open(number) or number == int(number) for number in (first, end, step)):
        first, end, step = (number if is_open(number) else int(number) for number in (first, end, step))
        count = larger(ceil_div(end - first, step) if step > 0 else ceil_div(first - end, -step), 0)
        return b.add(Add(), b.add(Mul(), b.cast(b.add(Iota(count)), start.dtype), step), first)
    count = max(math.ceil((end - first) / step) if start.dtype.kind == "f" else -((first - end) // step), 0)
    check_type(TensorType(start.dtype, (count,)))
    return constant((np.arange(count) * step + first).astype(start.dtype))


@lowers("EyeLike", raw=True)
def eye_like(b: NodeBuilder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, f"it takes a matrix, not {x.type}")
    rows, columns = (b.cast(b.add(Iota(size)), I64) for size in x.shape)
    on_diagonal = b.add(Equal(), b.add(Sub(), columns, b.reshape(rows, (x.shape[0], 1))), k)
    return b.cast(on_diagonal, element_type(dtype) if dtype else b.plain(x).dtype)
