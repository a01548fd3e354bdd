"""Sequences and optionals. They exist only while a model is lowered: a sequence is a tuple of tensors."""

from collections.abc import Sequence

from strop.errors import require
from strop.importers.onnx.body import Body, Item
from strop.importers.onnx.operators import shapes
from strop.importers.onnx.operators.control import inlined
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.site import Site, tensors_in
from strop.ir.graph import Value
from strop.ir.types import I64
from strop.ops.base import normalized_axis
from strop.ops.builder import constant

Tensors = tuple[Value, ...]


def _position(b: Site, sequence: Tensors, position: Value, beyond: int = 0) -> int:
    index: int = b.number(position)
    require(-len(sequence) <= index < len(sequence) + beyond, f"a sequence of {len(sequence)} has no position {index}")
    return index + len(sequence) if index < 0 else index


@lowers("SequenceConstruct", "SequenceEmpty", raw=True)
def construct(b: Site, *tensors: Value, dtype: int = 1) -> Tensors:
    return tensors


@lowers("SequenceLength", raw=True)
def length(b: Site, sequence: Tensors) -> Value:
    return constant(len(sequence), I64)


@lowers("SequenceAt", raw=True)
def element(b: Site, sequence: Tensors, position: Value) -> Value:
    return sequence[_position(b, sequence, position)]


@lowers("SequenceInsert", raw=True)
def insert(b: Site, sequence: Tensors, x: Value, position: Value | None = None) -> Tensors:
    index = _position(b, sequence, position, beyond=1) if position else len(sequence)
    return (*sequence[:index], x, *sequence[index:])


@lowers("SequenceErase", raw=True)
def erase(b: Site, sequence: Tensors, position: Value | None = None) -> Tensors:
    index = _position(b, sequence, position or constant(-1))
    return sequence[:index] + sequence[index + 1 :]


@lowers("SequenceMap", raw=True)
def map_over(b: Site, first: Tensors, *others: Tensors | Value, body: Body) -> list[Tensors]:
    columns = (other if isinstance(other, tuple) else (other,) * len(first) for other in others)
    rows = [inlined(b, body, arguments) for arguments in zip(first, *columns, strict=True)]
    return [tuple(tensors_in(row[i] for row in rows)) for i in range(len(body.outputs))]


@lowers("SplitToSequence", raw=True)
def split(b: Site, x: Value, given: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    axis = normalized_axis(axis, x.rank)
    size, each = x.shape[axis], b.number(given) if given and not given.rank else 1
    sizes: Sequence[int] = (
        b.integers(given) if given and given.rank else [min(each, size - s) for s in range(0, size, each)]
    )
    parts = shapes.split_by(b, x, axis, sizes)
    return tuple(part if given or keepdims else shapes.squeeze(b, part, axes=[axis]) for part in parts)


@lowers("ConcatFromSequence", raw=True)
def concat(b: Site, sequence: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    require(sequence, "the sequence is empty")
    return shapes.concat(b, *(shapes.unsqueeze(b, x, axes=[axis]) if new_axis else x for x in sequence), axis=axis)


@lowers("Optional", raw=True)
def optional(b: Site, item: Item = None, *, type: None = None) -> Item:
    return item


@lowers("OptionalHasElement", raw=True)
def has_element(b: Site, item: Item = None) -> Value:
    return constant(item is not None)


@lowers("OptionalGetElement", raw=True)
def get_element(b: Site, item: Item) -> Item:
    require(item is not None, "the optional is empty")
    return item
