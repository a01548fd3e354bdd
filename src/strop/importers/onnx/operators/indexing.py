"""Reading and writing elements at indices."""

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.shapes import expand_to
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.types import I64, Shape, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, Equal, GreaterEqual, Less, LessEqual, Select, Sub
from strop.ops.base import normalized_axis
from strop.ops.gather import Gather, GatherNd
from strop.ops.movement import Concat
from strop.ops.recipes.parts import part_of
from strop.ops.sequence import Iota


def positions(b: NodeBuilder, shape: Shape, axis: int) -> Value:
    """Each element's index along `axis`, in a shape that broadcasts."""
    check_type(TensorType(I64, (shape[axis],)))
    return b.reshape(b.cast(b.add(Iota(shape[axis])), I64), (shape[axis], *(1,) * (len(shape) - axis - 1)))


def coordinates(b: NodeBuilder, indices: Value, axis: int) -> Value:
    """Whole coordinates, in a new last axis: `indices` along `axis`, and each element's own position along the rest."""
    shape = (*indices.shape, 1)
    along = b.reshape(b.cast(indices, I64), shape)
    parts = (along if i == axis else expand_to(b, positions(b, shape, i), shape) for i in range(indices.rank))
    return b.add(Concat(indices.rank), *parts)


@lowers("Gather", moves=True)
def gather(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalized_axis(axis, x.rank)
    if x.data is None and indices.data is not None and indices.type.size == 1:
        index, size = b.number(indices), x.shape[axis]
        require(-size <= index < size, f"the index {index} is out of range for axis {axis} of {x.type}")
        picked = part_of(b, x, axis, index + size * (index < 0), 1)
        return b.reshape(picked, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return b.add(Gather(axis), x, indices)


@lowers("GatherElements", moves=True)
def gather_elements(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    require(x.rank == indices.rank, f"{indices.type} and {x.type} differ in rank")
    return b.add(GatherNd(), x, coordinates(b, indices, normalized_axis(axis, x.rank)))


@lowers("GatherND", moves=True)
def gather_nd(b: NodeBuilder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    shape = (*indices.shape[:-1], 1)
    require(0 <= batch_dims < indices.rank, f"{indices.type} has no {batch_dims} batch axes")
    batch = [expand_to(b, positions(b, shape, axis), shape) for axis in range(batch_dims)]
    return b.add(GatherNd(), x, b.add(Concat(indices.rank - 1), *batch, b.cast(indices, I64)) if batch else indices)


@lowers("OneHot")
def one_hot(b: NodeBuilder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, count = normalized_axis(axis, indices.rank + 1), b.integers(depth)[0]
    hot = b.reshape(b.cast(indices, I64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    hot = b.add(Select(), b.add(Less(), hot, 0), b.add(Add(), hot, count), hot)
    found = b.add(Equal(), hot, positions(b, (count, *indices.shape[axis:]), 0))
    off, on = (b.reshape(b.slice(values, [slice(i, i + 1)]), ()) for i in range(2))
    return b.add(Select(), found, on, off)


@lowers("Trilu")
def triangle(b: NodeBuilder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = b.add(Sub(), positions(b, x.shape, x.rank - 1), positions(b, x.shape, x.rank - 2))
    kept = b.add(GreaterEqual() if upper else LessEqual(), diagonal, b.reshape(k, ()) if k else 0)
    return b.add(Select(), kept, x, 0)


@lowers("ReverseSequence", moves=True)
def reverse_sequence(b: NodeBuilder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "its batch and time axes must be 0 and 1")
    lengths = b.reshape(lengths, (-1, 1) if time_axis else (1, -1))
    time = positions(b, x.shape[:2], time_axis)
    source = b.add(Select(), b.add(Less(), time, lengths), b.add(Sub(), lengths, b.add(Add(), time, 1)), time)
    return b.add(GatherNd(), x, coordinates(b, source, time_axis))
