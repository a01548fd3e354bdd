"""Operators that create tensors: SHAPE, FILL, RANGE, ONE_HOT and the like."""

import math
from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.indexing import positions
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.size import ceil_div, is_open, larger, smaller
from strop.ir.types import I32, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, Equal, Less, Mul, Not, Select
from strop.ops.base import broadcast, normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.movement import Broadcast, Pad
from strop.ops.recipes.parts import slice_along
from strop.ops.recipes.statistics import reduce


@lowers("SHAPE")
def shape(call: Call) -> Value:
    require(call.output.dtype.kind == "i" and call.output.dtype.itemsize >= 4, "a shape is int32 or int64")
    return call.b.sizes(call.input().shape, call.output.dtype)


@lowers("RANK")
def rank(call: Call) -> Value:
    return constant(call.input().rank, I32)


@lowers("BROADCAST_ARGS")
def broadcast_shape(call: Call) -> Value:
    call.await_all(0, 1)
    return call.b.sizes(broadcast(tuple(call.integers(0)), tuple(call.integers(1))), call.input().dtype)


@lowers("FILL")
def fill(call: Call) -> Value:
    return call.b.add(Broadcast(tuple(call.integers(0))), call.b.reshape(call.input(1), ()))


@lowers("ZEROS_LIKE")
def zeros_like(call: Call) -> Value:
    return call.b.add(Broadcast(call.input().shape), constant(0, call.input().dtype))


@lowers("RANGE")
def arithmetic_range(call: Call) -> Value:
    b, dtype = call.b, call.input().dtype
    call.await_all(0, 1, 2)
    if dtype.kind == "i" and all(x.dtype == dtype for x in call.inputs) and is_open(*map(call.integer, (0, 1))):
        first, end, stride = call.integer(0), call.integer(1), int(call.integer(2))
        require(stride and (end - first) * stride >= 0, f"there is no way from {first} to {end} in steps of {stride}")
        count = ceil_div(end - first, stride) if stride > 0 else ceil_div(first - end, -stride)
        return b.add(Add(), b.add(Mul(), b.cast(positions(b, count), dtype), stride), first)
    ends = call.known(0, 1, 2)
    require(dtype.kind in "if" and all(end.size == 1 and end.dtype == dtype for end in ends), "it takes three numbers")
    start, limit, step = (end.reshape(()) for end in ends)
    with np.errstate(all="ignore"):
        steps = (limit - start) / step
    require(0 <= steps < math.inf, f"there is no way from {start} to {limit} in steps of {step}")
    check_type(TensorType(dtype, (math.ceil(steps),)))
    terms = np.full(math.ceil(steps), step)
    terms[:1] = start
    return constant(np.cumsum(terms, dtype=dtype))  # float steps gather their rounding errors, as in LiteRT


@lowers("ONE_HOT")
def one_hot(call: Call) -> Value:
    b, depth, indices = call.b, call.integer(1), call.input()
    require(depth >= 0 and indices.dtype.kind == "i", "it takes integers and a depth of at least 0")
    check_type(TensorType(I32, (indices.type.size, depth)))
    axis = normalized_axis(call.options["axis"], indices.rank + 1)
    spread = b.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    hot = b.add(Equal(), spread, b.cast(positions(b, depth, indices.rank - axis), indices.dtype))
    return b.add(Select(), hot, b.reshape(call.input(2), ()), b.reshape(call.input(3), ()))


@lowers("MATRIX_DIAG", "MATRIX_SET_DIAG")
def diagonal(call: Call) -> Value:
    b, values = call.b, call.input(int(call.kind == "MATRIX_SET_DIAG"))
    require(values.rank > 0, "a diagonal needs an axis")
    length = values.shape[-1]
    around = constant(0, values.dtype) if call.kind == "MATRIX_DIAG" else call.input()
    rows, columns = around.shape[-2:] if around.rank > 1 else (length, length)
    require(assume_equal(length, smaller(rows, columns)), f"{values.type} is not the diagonal of {around.type}")
    column = b.add(Pad((*((0, 0),) * (values.rank - 1), (0, rows - length))), values, 0)
    on_diagonal = b.add(Equal(), positions(b, rows, 1), positions(b, columns))
    return b.add(Select(), on_diagonal, b.reshape(column, (*column.shape, 1)), around)


@lowers("BUCKETIZE")
def bucketize(call: Call) -> Value:
    b, x, boundaries = call.b, call.input(), constant(call.options["boundaries"] or (), np.dtype(np.float32))
    dtype = x.dtype if x.dtype.kind == "f" else boundaries.dtype
    below = b.add(Less(), b.reshape(b.cast(x, dtype), (*x.shape, 1)), b.cast(boundaries, dtype))
    return b.reshape(reduce(b, "add", b.cast(b.add(Not(), below), I32), [-1]), x.shape)


@lowers("DILATE")
def dilate(call: Call) -> Value:
    return dilated(call.b, call.input(), call.integers(1, call.input().rank), call.b.reshape(call.input(2), ()))


def dilated(b: Builder, x: Value, factors: Sequence[int], fill: Value) -> Value:
    """`x` with `factor - 1` copies of `fill` between neighbours along each axis."""
    for axis, factor in enumerate(factors):
        if factor != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            rows = b.reshape(x, (math.prod(before) * size, 1, math.prod(after)))
            spread = b.reshape(
                b.add(Pad(((0, 0), (0, factor - 1), (0, 0))), rows, fill), (*before, size * factor, *after)
            )
            x = slice_along(b, spread, axis, slice(larger((size - 1) * factor + 1, 0)))
    return x
