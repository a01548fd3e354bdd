"""Encodes Arm NN layers as FlatBuffers: the inverse of `importers.armnn.reader`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import flatbuffers
import numpy as np

from strop.importers.armnn import schema
from strop.importers.armnn.document import ArmLayer, Constant, Info
from strop.ir.types import F32, I8, I32, U32, Array

DATA_TYPES = {"float16": 0, "float32": 1, "int32": 3, "bool": 4, "uint8": 6, "int16": 7, "int8": 8}
_SYMMETRIC_INT8 = 9
_DATA_TAGS = {1: 1, 2: 2, 4: 3}
"""By element size: which member of the union holds a constant's data."""
_KIND_NUMBERS = {kind: number for number, kind in schema.KINDS.items()}
_PREPEND = {"?": "Bool", "B": "Uint8", "I": "Uint32", "i": "Int32", "f": "Float32", "Q": "Uint64"}


class _Scalar(NamedTuple):
    """A number, with its type as a `struct` code."""

    code: str
    value: Any


class _Tables(NamedTuple):
    """A vector of tables."""

    items: Sequence["_Table"]


_Table: TypeAlias = list["_Scalar | _Tables | _Table | Array | str | None"]
"""A table's fields, in slot order."""


def encoded(layers: Sequence[ArmLayer]) -> bytes:
    """Each layer's guid must be its position."""
    ids = [np.array([x.binding for x in layers if x.kind == kind], I32) for kind in ("Input", "Output")]
    versions: _Table = [_Scalar("I", 1)]  # inputs and outputs go by their binding ids, not their positions
    builder = flatbuffers.Builder()
    builder.Finish(_written(builder, [_Tables(list(map(_layer, layers))), *ids, versions]), b"ARMN")
    return bytes(builder.Output())


def _layer(layer: ArmLayer) -> _Table:
    inputs: list[_Table] = [[_Scalar("I", i), _Scalar("Q", c.slot << 32 | c.guid)] for i, c in enumerate(layer.inputs)]
    outputs: list[_Table] = [[_Scalar("I", i), _info(info)] for i, info in enumerate(layer.outputs)]
    type_ = _Scalar("I", schema.LAYER_TYPES.index(layer.kind))
    header: _Table = [_Scalar("I", layer.guid), layer.name, type_, _Tables(inputs), _Tables(outputs)]
    table: _Table = [[header, _Scalar("i", layer.binding)] if layer.kind in ("Input", "Output") else header]
    if fields := schema.descriptor_fields(layer.kind):
        table.append([_setting(field, layer.settings.get(field.name)) for field in fields])
    if names := schema.PARAMETER_TABLES.get(layer.kind):
        table.append([_constant(layer.constants.get(name), symmetric=True) for name in names])
    else:
        table += [_constant(layer.constants.get(name)) for name in schema.CONSTANTS.get(layer.kind, ())]
    return [_Scalar("B", _KIND_NUMBERS[layer.kind]), table]


def _info(info: Info, symmetric: bool = False) -> _Table:
    q = info.quantization
    type_ = _SYMMETRIC_INT8 if symmetric else DATA_TYPES[info.dtype.name]
    scale, zero_point = (q.scales[0], q.zero_points[0]) if q else (1.0, 0)
    table: _Table = [np.array(info.shape, U32), _Scalar("B", type_), _Scalar("f", scale), _Scalar("i", zero_point)]
    return [*table, np.array(q.scales, F32), _Scalar("I", q.axis)] if q and len(q.scales) > 1 else table


def _constant(constant: Constant | None, symmetric: bool = False) -> _Table | None:
    """Arm NN wants its symmetric int8 type for LSTMs and for a scale on each channel, and the other one elsewhere."""
    if constant is None:
        return None
    data, q = constant
    symmetric = data.dtype == I8 and q is not None and (symmetric or len(q.scales) > 1)
    elements = np.ascontiguousarray(data).ravel().view(f"i{data.itemsize}")
    return [_info(Info(data.shape, data.dtype, q), symmetric), _Scalar("B", _DATA_TAGS[data.itemsize]), [elements]]


def _setting(field: schema.Field, value: Any) -> "_Scalar | _Tables | _Table | Array | None":
    if value is None:
        return None
    if members := schema.ENUMS.get(field.kind):
        return _Scalar("B", members.index(value))
    if field.kind in ("rows", "origins"):
        rows = _Tables([[np.array(row, U32)] for row in value])
        return rows if field.kind == "rows" else [None, _Scalar("I", len(value)), _Scalar("I", len(value[0])), rows]
    if field.kind in ("[I]", "[i]", "pairs"):
        return np.array(value, I32 if field.kind == "[i]" else U32).ravel()
    return _Scalar(field.kind, value)


def _written(builder: flatbuffers.Builder, item: "_Tables | _Table | Array | str") -> int:
    """Writes an item after all that it refers to, and returns its offset."""
    if isinstance(item, str):
        return int(builder.CreateString(item))
    if isinstance(item, np.ndarray):
        return int(builder.CreateNumpyVector(item))
    if isinstance(item, _Tables):
        offsets = [_written(builder, table) for table in item.items]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())
    children = {i: _written(builder, x) for i, x in enumerate(item) if x is not None and not isinstance(x, _Scalar)}
    builder.StartObject(len(item))
    for slot, field in enumerate(item):
        if isinstance(field, _Scalar):
            getattr(builder, f"Prepend{_PREPEND[field.code]}Slot")(slot, field.value, None)
        elif slot in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
    return int(builder.EndObject())
