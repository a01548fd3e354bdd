"""Sequences and optionals. They exist only while a model is lowered: a sequence is a tuple of tensors, or `Stacked`."""

from strop.errors import require
from strop.importers.onnx.body import Body
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import shapes
from strop.importers.onnx.operators.control import inlined
from strop.importers.onnx.operators.indexing import gather
from strop.importers.onnx.registry import lowers
from strop.importers.regions import Item, Stacked, tensors_in
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.types import I64
from strop.ops.base import normalized_axis
from strop.ops.builder import constant
from strop.ops.movement import Concat
from strop.ops.recipes.parts import part_of, row_of
from strop.ops.recipes.recurrence import stacked

Tensors = tuple[Value, ...]
AnySequence = Tensors | Stacked


def _listed(b: NodeBuilder, sequence: AnySequence) -> Tensors:
    """Its tensors one by one, which takes the value of its length."""
    if not isinstance(sequence, Stacked):
        return sequence
    return tuple(row_of(b, sequence.rows, i) for i in range(sequence.rows.shape[0]))


def _position(b: NodeBuilder, sequence: Tensors, position: Value, beyond: int = 0) -> int:
    index: int = b.number(position)
    require(-len(sequence) <= index < len(sequence) + beyond, f"a sequence of {len(sequence)} has no position {index}")
    return index + len(sequence) if index < 0 else index


def extended(b: NodeBuilder, sequence: AnySequence, rows: Value) -> AnySequence:
    """The sequence with each of `rows` at its end."""
    parts = [sequence.rows] if isinstance(sequence, Stacked) else [b.reshape(x, (1, *x.shape)) for x in sequence]
    parts = [part for part in parts if part.shape[0] != 0]
    if all(part.dtype == rows.dtype and assume_shapes_equal(part.shape[1:], rows.shape[1:]) for part in parts):
        return Stacked(b.add(Concat(0), *parts, rows) if parts else rows)
    return _listed(b, sequence) + _listed(b, Stacked(rows))


def concat_rows(b: NodeBuilder, rows: Value, axis: int, new_axis: int = 0) -> Value:
    """The rows of a tensor, joined along one of their own axes or a new one."""
    axis = normalized_axis(axis, rows.rank - 1 + new_axis)
    x = b.transpose(rows, (*range(1, axis + 1), 0, *range(axis + 1, rows.rank)))
    return x if new_axis else b.reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


@lowers("SequenceConstruct", "SequenceEmpty", raw=True)
def construct(b: NodeBuilder, *tensors: Value, dtype: int = 1) -> Tensors:
    return tensors


@lowers("SequenceLength", raw=True)
def length(b: NodeBuilder, sequence: AnySequence) -> Value:
    return b.sizes(sequence.rows.shape[0] if isinstance(sequence, Stacked) else len(sequence), I64)


@lowers("SequenceAt", raw=True)
def element(b: NodeBuilder, sequence: AnySequence, position: Value) -> Value:
    if isinstance(sequence, Stacked):
        return gather(b, sequence.rows, b.reshape(position, ()))
    if position.data is None and len({x.type for x in sequence}) == 1:
        return gather(b, stacked(b, sequence), b.reshape(position, ()))
    return sequence[_position(b, sequence, position)]


@lowers("SequenceInsert", raw=True)
def insert(b: NodeBuilder, sequence: AnySequence, x: Value, position: Value | None = None) -> AnySequence:
    if isinstance(sequence, Stacked) and not position:
        return extended(b, sequence, b.reshape(x, (1, *x.shape)))
    tensors = _listed(b, sequence)
    index = _position(b, tensors, position, beyond=1) if position else len(tensors)
    return (*tensors[:index], x, *tensors[index:])


@lowers("SequenceErase", raw=True)
def erase(b: NodeBuilder, sequence: AnySequence, position: Value | None = None) -> AnySequence:
    if isinstance(sequence, Stacked) and (index := b.number(position) if position else -1) in (0, -1):
        require(sequence.rows.shape[0] >= 1, "the sequence is empty")
        return Stacked(part_of(b, sequence.rows, 0, index + 1, sequence.rows.shape[0] - 1))
    tensors = _listed(b, sequence)
    index = _position(b, tensors, position or constant(-1))
    return tensors[:index] + tensors[index + 1 :]


@lowers("SequenceMap", raw=True)
def map_over(b: NodeBuilder, first: AnySequence, *others: AnySequence | Value, body: Body) -> list[Tensors]:
    tensors = _listed(b, first)
    columns = ((other,) * len(tensors) if isinstance(other, Value) else _listed(b, other) for other in others)
    rows = [inlined(b, body, arguments) for arguments in zip(tensors, *columns, strict=True)]
    return [tuple(tensors_in(row[i] for row in rows)) for i in range(len(body.outputs))]


@lowers("SplitToSequence", raw=True)
def split(b: NodeBuilder, x: Value, given: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> AnySequence:
    axis = normalized_axis(axis, x.rank)
    if given and given.rank:
        return tuple(shapes.split_by(b, x, axis, b.integers(given)))
    size, each = x.shape[axis], b.number(given) if given else 1
    if each != 1:
        return tuple(shapes.split_by(b, x, axis, [min(each, size - start) for start in range(0, size, each)]))
    rows = b.transpose(x, (axis, *range(axis), *range(axis + 1, x.rank)))
    return Stacked(b.reshape(rows, (size, *x.shape[:axis], 1, *x.shape[axis + 1 :])) if given or keepdims else rows)


@lowers("ConcatFromSequence", raw=True)
def concat(b: NodeBuilder, sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, Stacked):
        require(sequence.rows.shape[0] >= 1, "the sequence is empty")
        return concat_rows(b, sequence.rows, axis, new_axis)
    require(sequence, "the sequence is empty")
    return shapes.concat(b, *(shapes.unsqueeze(b, x, axes=[axis]) if new_axis else x for x in sequence), axis=axis)


@lowers("Optional", raw=True)
def optional(b: NodeBuilder, item: Item = None, *, type: None = None) -> Item:
    return item


@lowers("OptionalHasElement", raw=True)
def has_element(b: NodeBuilder, item: Item = None) -> Value:
    return constant(item is not None)


@lowers("OptionalGetElement", raw=True)
def get_element(b: NodeBuilder, item: Item) -> Item:
    require(item is not None, "the optional is empty")
    return item
