"""Slices and gathers."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.offsets import Offsets, element_of, part_at
from strop.importers.regions import Undecided
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.conversion import by_channel
from strop.importers.tflite.operators.movement import unstacked
from strop.importers.tflite.packed import unpacked_rows
from strop.importers.tflite.row_writes import written_at
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.size import is_open
from strop.ir.types import F32, I32, I64
from strop.ops import arithmetic as ops
from strop.ops.base import broadcast, normalized_axis
from strop.ops.builder import Builder
from strop.ops.gather import Gather, GatherNd
from strop.ops.movement import Broadcast, Concat, length_of, sliced_range
from strop.ops.recipes.parts import part_of
from strop.ops.sequence import Iota


def positions(b: Builder, size: int, trailing_axes: int = 0) -> Value:
    """0, 1, 2... along one axis, which `trailing_axes` of size 1 follow."""
    return b.reshape(b.add(Iota(size)), (size, *(1,) * trailing_axes))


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
    b, x, offsets = call.b, call.input(), Offsets(call.b)
    if b.numbers_in(call.input(2)) is None:
        call.await_all(1, 2)
    starts, sizes, shape = call.integers(1, x.rank, offsets), call.integers(2, x.rank), x.shape
    refusal = f"a slice of {sizes} from {starts} does not lie within {x.type}"
    for axis, (start, size, whole) in enumerate(zip(starts, sizes, shape, strict=True)):
        if not offsets.is_known(start) and size >= 0 and size <= whole:
            x = x if size == whole else part_at(b, x, axis, _starts(call, 1)[axis], size)
            continue
        if not offsets.is_known(start):
            raise Undecided([call.input(1)])
        length = size if size >= 0 or size < -1 else whole - start
        require(start >= 0 and length >= 0 and start + length <= whole, refusal)
        x = part_of(b, x, axis, start, length)
    return x


@lowers("STRIDED_SLICE")
def strided_slice(call: Call) -> Value:
    b, x, options, offsets = call.b, call.input(), call.options, Offsets(call.b)
    if not b.in_loop:
        call.await_all(1, 2, 3)
    begins = call.integers(1, None, offsets)
    ends, strides = call.integers(2, len(begins), offsets), call.integers(3, len(begins))

    def flagged(mask: str, entry: int) -> bool:
        return bool(options[f"{mask}_mask"] >> entry & 1)

    slices: list[slice] = []
    shape: list[int] = []
    for entry, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if flagged("ellipsis", entry):
            later = sum(not flagged("new_axis", other) for other in range(entry + 1, len(begins)))
            skipped = x.shape[len(slices) : max(x.rank - later, 0)]
            slices, shape = slices + [slice(None)] * len(skipped), shape + list(skipped)
            continue
        if flagged("new_axis", entry):
            shape.append(1)
            continue
        require(len(slices) < x.rank and stride, f"its ranges do not fit {x.type}")
        axis, shrinks = len(slices), flagged("shrink_axis", entry)
        size, start = x.shape[axis], None if flagged("begin", entry) else begin
        stop = None if flagged("end", entry) or shrinks else end
        if not offsets.is_known(*(each for each in (start, stop) if each is not None)):
            length = 1 if shrinks else None
            if start is not None and stop is not None and stride == 1:
                length = offsets.length_within(start, start + stop if options["offset"] else stop, size)
            if length is None:
                raise Undecided(value for value in call.inputs[1:] if b.numbers_in(value) is None)
            x, part = part_at(b, x, axis, element_of(b, call.input(1), entry), length), slice(None)
        elif shrinks:
            index = 0 if start is None else start
            require(-size <= index < size, f"the index {start} is out of range for {x.type}")
            x, part = part_of(b, x, axis, index if index >= 0 else index + size, 1), slice(None)
        else:
            if stop is not None and options["offset"]:
                stop += (
                    sliced_range(size, slice(start, None, stride)).start
                    if is_open(size, start)
                    else slice(start, None, stride).indices(size)[0]
                )
            part = slice(start, stop, stride)
        slices.append(part)
        shape += [] if shrinks else [length_of(sliced_range(x.shape[axis], part))]
    return b.reshape(b.slice(x, slices), (*shape, *x.shape[len(slices) :]))


@lowers("GATHER")
def gather(call: Call) -> Value:
    b, x, indices = call.b, call.input(), indices_of(call, 1)
    axis, batch_axes = normalized_axis(call.options["axis"], x.rank), call.options["batch_dims"]
    batch_axes += indices.rank if batch_axes < 0 else 0
    if not batch_axes:
        return b.add(Gather(axis), x, indices)
    leading = x.shape[:batch_axes]
    require(
        0 < batch_axes <= axis and assume_shapes_equal(indices.shape[:batch_axes], leading),
        f"{indices.type} does not fit {x.type}",
    )
    batch, between = math.prod(leading), math.prod(x.shape[batch_axes:axis])
    rows = b.reshape(x, (batch, between, *x.shape[axis:]))
    found = gathered_at(
        b,
        rows,
        [
            positions(b, batch, 2),
            positions(b, between, 1),
            b.reshape(indices, (batch, 1, math.prod(indices.shape[batch_axes:]))),
        ],
    )
    return b.reshape(found, (*x.shape[:axis], *indices.shape[batch_axes:], *x.shape[axis + 1 :]))


def gathered_at(b: Builder, x: Value, coordinates: Sequence[Value]) -> Value:
    """NumPy's indexing by one array for each leading axis."""
    shape = broadcast(*(value.shape for value in coordinates))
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
    lengths, steps = b.reshape(b.cast(indices_of(call, 1), I32), (x.shape[batch], 1)), positions(b, x.shape[time])
    mirrored = b.add(ops.Sub(), b.add(ops.Sub(), lengths, 1), steps)
    sources = b.add(ops.Select(), b.add(ops.Less(), steps, lengths), mirrored, steps)
    return b.transpose(
        gathered_at(b, b.transpose(x, order), [positions(b, x.shape[batch], 1), sources]), np.argsort(order)
    )


@lowers("DYNAMIC_UPDATE_SLICE")
def update_slice(call: Call) -> Value:
    b, x, update = call.b, call.input(0), call.input(1)
    fits = update.rank == x.rank and all(part <= whole for part, whole in zip(update.shape, x.shape, strict=True))
    require(fits, f"{update.type} does not fit inside {x.type}")
    if not update.type.size:
        return x
    given = _starts(call, 2)
    starts = {
        axis: b.add(ops.Minimum(), b.add(ops.Maximum(), given[axis], 0), whole - part)
        for axis, (part, whole) in enumerate(zip(update.shape, x.shape, strict=True))
        if part != whole
    }
    if b.in_loop and len(starts) == 1:  # so that a pass need not copy all of `x`
        return written_at(b, x, update, *starts.popitem())
    inside = []
    for axis, start in starts.items():
        part, whole = update.shape[axis], x.shape[axis]
        offsets = b.add(ops.Sub(), positions(b, whole), start)
        sources = b.add(ops.Minimum(), b.add(ops.Maximum(), offsets, 0), part - 1)
        inside.append(b.reshape(b.add(ops.Equal(), offsets, sources), (whole, *(1,) * (x.rank - axis - 1))))
        update = update if part == 1 else b.add(Gather(axis), update, sources)
    if not inside:
        return update
    return b.add(ops.Select(), functools.reduce(functools.partial(b.add, ops.And()), inside), update, x)
