"""Slices and gathers."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.conversion import by_channel
from strop.importers.tflite.operators.movement import unstacked
from strop.importers.tflite.packed import unpacked_rows
from strop.ir.graph import Value
from strop.ir.types import F32, I32, I64
from strop.ops import arithmetic as ops
from strop.ops.base import normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.gather import Gather, GatherNd
from strop.ops.movement import Broadcast, Concat


def positions(size: int, trailing_axes: int = 0) -> Value:
    """0, 1, 2... along one axis, which `trailing_axes` of size 1 follow."""
    return constant(np.arange(size, dtype=I32).reshape(size, *(1,) * trailing_axes))


def indices_of(call: Call, position: int) -> Value:
    indices = call.input(position)
    require(indices.dtype.kind == "i", f"indices cannot be {indices.dtype}")
    return indices if indices.dtype == I64 else call.b.cast(indices, I32)


def _starts(call: Call, position: int) -> list[Value]:
    """One run-time scalar for each axis of the first input."""
    starts = call.b.cast(indices_of(call, position), I32)
    return unstacked(call.b, call.b.reshape(starts, (call.input().rank,)), 0)


@lowers("SLICE")
def slice_(call: Call) -> Value:
    b, x = call.b, call.input()
    sizes = call.integers(2, x.rank)
    if call.input(1).data is None and all(0 <= size <= whole for size, whole in zip(sizes, x.shape, strict=True)):
        for axis, (start, size) in enumerate(zip(_starts(call, 1), sizes, strict=True)):
            if size < x.shape[axis]:
                x = b.add(Gather(axis), x, b.add(ops.Add(), positions(size), start))
        return x
    starts = call.integers(1, x.rank)
    ends = [whole if size == -1 else start + size for start, size, whole in zip(starts, sizes, x.shape, strict=True)]
    inside = all(0 <= start <= end <= whole for start, end, whole in zip(starts, ends, x.shape, strict=True))
    require(inside, f"a slice of {sizes} from {starts} does not lie within {x.type}")
    return b.slice(x, list(map(slice, starts, ends)))


@lowers("STRIDED_SLICE")
def strided_slice(call: Call) -> Value:
    call.known(1, 2, 3)
    x, options, begins = call.input(), call.options, call.integers(1)
    ends, strides = call.integers(2, len(begins)), call.integers(3, len(begins))

    def flagged(mask: str, entry: int) -> bool:
        return bool(options[f"{mask}_mask"] >> entry & 1)

    slices: list[slice] = []
    shape: list[int] = []
    for entry, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if flagged("ellipsis", entry):
            later = sum(not flagged("new_axis", other) for other in range(entry + 1, len(begins)))
            skipped = x.shape[len(slices) : max(x.rank - later, 0)]
            slices, shape = slices + [slice(None)] * len(skipped), shape + list(skipped)
        elif flagged("new_axis", entry):
            shape.append(1)
        else:
            require(len(slices) < x.rank and stride, f"its ranges do not fit {x.type}")
            size, start = x.shape[len(slices)], None if flagged("begin", entry) else begin
            if flagged("shrink_axis", entry):
                require(-size <= (start or 0) < size, f"the index {start} is out of range for {x.type}")
                slices.append(slice((start or 0) % size, (start or 0) % size + 1))
            else:
                if options["offset"]:
                    end += slice(start, None, stride).indices(size)[0]
                slices.append(slice(start, None if flagged("end", entry) else end, stride))
                shape.append(len(range(size)[slices[-1]]))
    return call.b.reshape(call.b.slice(x, slices), (*shape, *x.shape[len(slices) :]))


@lowers("GATHER")
def gather(call: Call) -> Value:
    b, x, indices = call.b, call.input(), indices_of(call, 1)
    axis, batch_axes = normalized_axis(call.options["axis"], x.rank), call.options["batch_dims"]
    batch_axes += indices.rank if batch_axes < 0 else 0
    if not batch_axes:
        return b.add(Gather(axis), x, indices)
    leading = x.shape[:batch_axes]
    require(0 < batch_axes <= axis and indices.shape[:batch_axes] == leading, f"{indices.type} does not fit {x.type}")
    batch, between = math.prod(leading), math.prod(x.shape[batch_axes:axis])
    rows = b.reshape(x, (batch, between, *x.shape[axis:]))
    found = gathered_at(b, rows, [positions(batch, 2), positions(between, 1), b.reshape(indices, (batch, 1, -1))])
    return b.reshape(found, (*x.shape[:axis], *indices.shape[batch_axes:], *x.shape[axis + 1 :]))


def gathered_at(b: Builder, x: Value, coordinates: Sequence[Value]) -> Value:
    """NumPy's indexing by one array for each leading axis."""
    shape = np.broadcast_shapes(*(value.shape for value in coordinates))
    dtype = I64 if any(value.dtype == I64 for value in coordinates) else I32
    columns = (b.add(Broadcast((*shape, 1)), b.reshape(b.cast(c, dtype), (*c.shape, 1))) for c in coordinates)
    return b.add(GatherNd(), x, b.add(Concat(len(shape)), *columns))


@lowers("GATHER_ND")
def gather_nd(call: Call) -> Value:
    return call.b.add(GatherNd(), call.input(), indices_of(call, 1))


@lowers("EMBEDDING_LOOKUP")
def embedding_lookup(call: Call) -> Value:
    b, indices, table, q = call.b, indices_of(call, 0), call.input(1), call.tensor(1).quantization
    if packing := call.tensor(1).packing:
        return unpacked_rows(b, table, packing, indices)
    rows = b.add(Gather(0), table, indices)
    if rows.dtype == call.output.dtype:
        return rows
    if q is None or q.axis is None:
        return b.add(ops.Mul(), b.cast(rows, F32), call.scaling(1).scale)
    require(q.axis == 0, "the table's scales must be one for each row")
    return b.add(ops.Mul(), b.cast(rows, F32), b.add(Gather(0), by_channel(q, table)[0], indices))


@lowers("REVERSE_SEQUENCE")
def reverse_sequence(call: Call) -> Value:
    b, x = call.b, call.input()
    batch, time = (normalized_axis(call.options[name], x.rank) for name in ("batch_dim", "seq_dim"))
    require(batch != time, "its batch axis is its sequence axis")
    order = [batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    lengths, steps = b.reshape(b.cast(indices_of(call, 1), I32), (x.shape[batch], 1)), positions(x.shape[time])
    mirrored = b.add(ops.Sub(), b.add(ops.Sub(), lengths, 1), steps)
    sources = b.add(ops.Select(), b.add(ops.Less(), steps, lengths), mirrored, steps)
    return b.transpose(
        gathered_at(b, b.transpose(x, order), [positions(x.shape[batch], 1), sources]), np.argsort(order)
    )


@lowers("DYNAMIC_UPDATE_SLICE")
def update_slice(call: Call) -> Value:
    b, x, update = call.b, call.input(0), call.input(1)
    fits = update.rank == x.rank and all(part <= whole for part, whole in zip(update.shape, x.shape, strict=True))
    require(fits, f"{update.type} does not fit inside {x.type}")
    if not update.type.size:
        return x
    inside = []
    for axis, (start, part, whole) in enumerate(zip(_starts(call, 2), update.shape, x.shape, strict=True)):
        if part < whole:
            offsets = b.add(ops.Sub(), positions(whole), b.add(ops.Clamp(0, whole - part), start))
            sources = b.add(ops.Clamp(0, part - 1), offsets)
            inside.append(b.reshape(b.add(ops.Equal(), offsets, sources), (whole, *(1,) * (x.rank - axis - 1))))
            update = update if part == 1 else b.add(Gather(axis), update, sources)
    return (
        b.add(ops.Select(), functools.reduce(functools.partial(b.add, ops.And()), inside), update, x)
        if inside
        else update
    )
