"""Parts of a tensor."""

from strop.ir.graph import Value
from strop.ops.builder import Builder, constant
from strop.ops.movement import Slice, range_of


def slice_along(b: Builder, x: Value, axis: int, part: slice) -> Value:
    return b.slice(x, [slice(None)] * axis + [part])


def part_of(b: Builder, x: Value, axis: int, start: int, length: int) -> Value:
    """Elements along `axis` that are known to lie within it."""
    ranges = tuple(range_of(start, length) if i == axis else range_of(0, size) for i, size in enumerate(x.shape))
    return x if length == x.shape[axis] else b.add(Slice(ranges), x)


def row_of(b: Builder, x: Value, row: int) -> Value:
    return b.reshape(part_of(b, x, 0, row, 1), x.shape[1:])


def without_repeats(value: Value) -> Value:
    """A constant with size 1 on each axis along which it does not change; any other value as it is."""
    if (data := value.data) is None:
        return value
    for axis in range(data.ndim):
        first = data[(slice(None),) * axis + (slice(1),)]
        data = first if (data == first).all() else data
    return constant(data.copy())
