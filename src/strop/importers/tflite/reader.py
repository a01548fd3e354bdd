"""Reads a TFLite file into a Document. Weights stay where they are in the file."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from strop.errors import InvalidModel, require
from strop.importers.tflite import schema, weights
from strop.importers.tflite.document import Document, Operator, Signature, Subgraph, Tensor
from strop.importers.tflite.flatbuffer import Table
from strop.ir.types import Quantization, Shape
from strop.ir.verify import MAX_LAYERS, MAX_TENSORS, check_calls, check_count, check_rank

T = TypeVar("T")
_SCALARS = {"byte": "b", "int": "i", "long": "q", "float": "f", "bool": "?"}


def read_document(data: memoryview) -> Document:
    root = Table(data, 0)
    require(root.scalar(0, "I") == 3, "its schema version is not 3")
    _check_counts(root)
    kinds = [(_kind(code), code.scalar(2, "i", 1)) for code in root.tables(1)]
    buffers = [inline_or_appended(data, buffer, 0, 1) for buffer in root.tables(4)]
    subgraphs = [_subgraph(data, table, kinds, buffers) for table in root.tables(2)]
    require(subgraphs, "it holds no graph")
    _link(subgraphs)
    signatures = {table.text(2): _signature(table, subgraphs) for table in root.tables(7)}
    return Document(subgraphs, signatures, np.frombuffer(data, np.uint8))


def _check_counts(root: Table) -> None:
    """Entries may share one table, so a small file can list any number of them."""
    check_count(max(root.count(slot) for slot in (1, 2, 7)), MAX_LAYERS, "operator codes, subgraphs or signatures")
    subgraphs = root.tables(2)
    check_count(sum(subgraph.count(3) for subgraph in subgraphs), MAX_LAYERS, "operators")
    check_count(max(root.count(4), sum(subgraph.count(0) for subgraph in subgraphs)), MAX_TENSORS, "tensors")


def _link(subgraphs: list[Subgraph]) -> None:
    """Give each operator the subgraphs that it runs, in the order of its options."""
    for operator in (operator for subgraph in subgraphs for operator in subgraph.operators):
        indices = [index for name, index in operator.options.items() if name.endswith("subgraph_index")]
        indices += operator.options.get("branch_subgraph_indices") or ()
        operator.subgraphs = tuple(_pick(subgraphs, index, "subgraph") for index in indices)
    check_calls(subgraphs, lambda s: (len(s.operators), (inner for o in s.operators for inner in o.subgraphs)))


def _pick(items: Sequence[T], index: int, noun: str) -> T:
    if not 0 <= index < len(items):
        raise InvalidModel(f"it refers to {noun} {index}, but has only {len(items)}")
    return items[index]


def _kind(code: Table) -> str:
    number = max(code.scalar(0, "b"), code.scalar(3, "i"))  # old files fill only the first field
    name = schema.OPERATORS[number] if 0 <= number < len(schema.OPERATORS) else f"builtin operator {number}"
    if name != "CUSTOM":
        return name
    custom = code.text(1)
    return f"custom {custom}" if custom in schema.OPERATORS or not custom else custom


def inline_or_appended(data: memoryview, table: Table, inline_slot: int, offset_slot: int) -> memoryview:
    """Bytes that are either in a vector or after the flatbuffer, at an offset from the start of the file."""
    offset = table.scalar(offset_slot, "Q")
    if offset <= 1:
        return table.memory(inline_slot)
    end = offset + table.scalar(offset_slot + 1, "Q")
    require(end <= len(data), f"it has {len(data)} bytes, but its weights reach to byte {end}")
    return data[offset:end]


def _subgraph(data: memoryview, table: Table, kinds: list[tuple[str, int]], buffers: list[memoryview]) -> Subgraph:
    tables = table.tables(0)
    tensors = [_tensor(tensor) for tensor in tables]

    def listed(owner: Table, slot: int) -> list[Tensor]:
        return [_pick(tensors, index, "tensor") for index in owner.numbers(slot, "i")]

    operators = []
    for position, operator in enumerate(table.tables(3)):
        kind, version = _pick(kinds, operator.scalar(0, "I"), "operator code")
        inputs = tuple(None if i == -1 else _pick(tensors, i, "tensor") for i in operator.numbers(1, "i"))
        outputs, intermediates = tuple(listed(operator, 2)), tuple(listed(operator, 8))
        custom = bytes(inline_or_appended(data, operator, 5, 9))
        name = (outputs and outputs[0].name) or f"{kind}:{position}"
        operators.append(
            Operator(kind, inputs, outputs, _options(kind, operator), custom, intermediates, name, version)
        )
    subgraph = Subgraph(tensors, listed(table, 1), listed(table, 2), operators)
    weights.attach(subgraph, tables, lambda index: _pick(buffers, index, "buffer"))
    return subgraph


def _tensor(table: Table) -> Tensor:
    """Its declaration. `weights.attach` adds a constant's contents."""
    name, shape, number = table.text(3), table.numbers(0, "i"), table.scalar(1, "B")
    check_rank(len(shape))
    stored = schema.TYPES[number] if number < len(schema.TYPES) else f"type {number}"
    dtype = weights.dtype_of(stored)
    quantization = table.table(4)
    tensor = Tensor(name, dtype, shape, signature=table.numbers(7, "i"), is_variable=table.scalar(5, "?", False))
    tensor.stored_as = "" if dtype.char != "O" and stored not in weights.WIDENED else stored
    if shape and min(shape) < 0:  # some converters write the signature in the shape's place
        require(min(shape) == -1, f"the tensor {name!r} has a negative size")
        tensor.signature, tensor.shape = shape, tuple(map(abs, shape))
    if quantization and dtype.kind in "iu":
        tensor.quantization = _quantization(quantization, tensor.shape, name)
    return tensor


def _quantization(table: Table, shape: Shape, name: str) -> Quantization | None:
    scales, zero_points = table.numbers(2, "f"), table.numbers(3, "q")
    if not scales:
        return None
    require(min(scales) >= 0 and math.isfinite(sum(scales)), f"the tensor {name!r} has a negative or infinite scale")
    if len(scales) == 1:
        return Quantization(scales, zero_points[:1] or (0,))
    if len(zero_points) <= 1:
        zero_points = (zero_points or (0,)) * len(scales)
    # Some converters give a bias the axis of its filter. A vector has only one to choose from.
    axis = 0 if len(shape) == 1 else table.scalar(6, "i")
    fits = axis >= 0 and len(scales) == len(zero_points) and (not shape or shape[axis : axis + 1] == (len(scales),))
    require(fits, f"the {len(scales)} scales of the tensor {name!r} do not fit axis {axis} of {list(shape)}")
    return Quantization(scales, zero_points, axis)


def _options(kind: str, operator: Table) -> dict[str, Any]:
    number, fields = schema.options_of(kind)
    if not fields:
        return {}
    union = 11 if kind.startswith("STABLEHLO") or kind == "REDUCE_WINDOW" else 3
    table = operator.table(union + 1) if operator.scalar(union, "B") == number else None
    return {f.name: _option(table, f) if table and table.has(f.slot) else f.default for f in fields}


def _option(table: Table, field: schema.Field) -> Any:
    if field.kind in _SCALARS:
        return table.scalar(field.slot, _SCALARS[field.kind])
    if field.kind in schema.ENUMS:
        return _pick(schema.ENUMS[field.kind], table.scalar(field.slot, "b"), f"{field.name} option")
    if field.kind in ("ints", "floats", "longs"):
        return table.numbers(field.slot, _SCALARS[field.kind.removesuffix("s")])
    return table.text(field.slot) if field.kind == "text" else bytes(table.memory(field.slot))


def _signature(table: Table, subgraphs: list[Subgraph]) -> Signature:
    subgraph = _pick(subgraphs, table.scalar(4, "I"), "subgraph")
    inputs, outputs = (
        {entry.text(0): _pick(subgraph.tensors, entry.scalar(1, "I"), "tensor") for entry in table.tables(slot)}
        for slot in (0, 1)
    )
    return Signature(subgraph, inputs, outputs)
