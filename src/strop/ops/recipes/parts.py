"""Parts of a tensor."""

from strop.ir.graph import Value
from strop.ops.builder import Builder, constant


def slice_along(b: Builder, x: Value, axis: int, part: slice) -> Value:
    return b.slice(x, [slice(None)] * axis + [part])


def without_repeats(value: Value) -> Value:
    """A constant with size 1 on each axis along which it does not change; any other value as it is."""
    if (data := value.data) is None:
        return value
    for axis in range(data.ndim):
        first = data[(slice(None),) * axis + (slice(1),)]
        data = first if (data == first).all() else data
    return constant(data.copy())
