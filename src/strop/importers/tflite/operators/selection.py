"""Top-k, unique, where, scatters and segment reductions."""

from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.indexing import indices_of, positions
from strop.importers.tflite.operators.movement import joined
from strop.ir.expr import identity
from strop.ir.graph import Value
from strop.ir.types import BOOL, F32, I64, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Less, Select
from strop.ops.builder import constant
from strop.ops.movement import Broadcast
from strop.ops.reduction import Combine
from strop.ops.scatter import ScatterNd
from strop.ops.selection import Compress, TopK, Unique

_SEGMENT_COMBINES: dict[str, Combine] = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


def _as_second_output(call: Call, indices: Value) -> Value:
    dtype = call.operator.outputs[-1].dtype if len(call.operator.outputs) == 2 else np.dtype(np.int32)
    return call.b.cast(indices, dtype)


@lowers("TOPK_V2")
def top_k(call: Call) -> Sequence[Value]:
    values, indices = call.b.add_many(TopK(call.integer(1), call.input().rank - 1), call.input())
    return values, _as_second_output(call, indices)


@lowers("UNIQUE")
def unique(call: Call) -> Sequence[Value]:
    distinct, _, which, _ = call.b.add_many(Unique(0, ascending=False), call.input())
    return distinct, _as_second_output(call, which)


@lowers("WHERE")
def where(call: Call) -> Value:
    b, x = call.b, call.input()
    check_type(TensorType(I64, (x.type.size, x.rank)))
    along = (b.cast(positions(b, size, x.rank - axis), I64) for axis, size in enumerate(x.shape))
    columns = [b.add(Broadcast((*x.shape, 1)), each) for each in along] or [constant(np.empty(0, I64))]
    coordinates = b.reshape(joined(b, columns, x.rank), (x.type.size, x.rank))
    return b.add(Compress(0), coordinates, b.reshape(b.cast(x, BOOL), (x.type.size,)))


@lowers("SCATTER_ND")
def scatter(call: Call) -> Value:
    b, updates = call.b, call.input(1)
    zeros = b.add(Broadcast(tuple(call.integers(2))), constant(0, updates.dtype))
    return b.add(ScatterNd("add"), zeros, indices_of(call, 0), updates)


@lowers("SPARSE_TO_DENSE")
def sparse_to_dense(call: Call) -> Value:
    b, shape, indices = call.b, tuple(call.integers(1)), indices_of(call, 0)
    rows = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    background = b.add(Broadcast(shape), b.reshape(call.input(3), ()))
    return b.add(ScatterNd(), background, rows, b.add(Broadcast(rows.shape[:1]), call.input(2)))


@lowers("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_COMBINES))
def combine_segments(call: Call) -> Value:
    """Rows with a negative segment are left out: they go to a spare one at the end."""
    count = max(call.integers(1), default=-1) + 1 if call.kind == "SEGMENT_SUM" else call.integer(2)
    b, x, segments = call.b, call.input(), indices_of(call, 1)
    require(count >= 0, "its number of segments is negative")
    combine = _SEGMENT_COMBINES[call.kind.rpartition("_")[2]]
    neutral = identity(combine, x.dtype).attribute
    start = constant(np.nan_to_num(neutral) if x.dtype == F32 else neutral, x.dtype)  # finite, as in LiteRT
    targets = b.reshape(b.add(Select(), b.add(Less(), segments, 0), count, segments), (*segments.shape, 1))
    combined = b.add(ScatterNd(combine), b.add(Broadcast((count + 1, *x.shape[segments.rank :])), start), targets, x)
    return b.slice(combined, [slice(count)])
