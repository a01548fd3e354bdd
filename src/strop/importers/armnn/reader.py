"""Reads a `.armnn` file."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.armnn import schema
from strop.importers.armnn.document import ArmLayer, Connection, Constant, Info
from strop.importers.tflite.flatbuffer import Table
from strop.ir.types import Quantization
from strop.ir.verify import MAX_LAYERS, check_count, check_rank

_UNKNOWN_RANK, _SCALAR = 0, 2
_ITEM_SIZES = {0: 1, 1: 1, 2: 2, 3: 4, 4: 8}  # Arm NN 20.08 leaves the union's tag at 0 for QAsymmS8


def read_layers(data: memoryview) -> list[ArmLayer]:
    root = Table(data, 0)
    check_count(root.count(0), MAX_LAYERS, "operators")
    versions = root.table(3)
    depthwise_layout = "1HWO" if versions and versions.scalar(1, "I") else "MIHW"
    return [_layer(entry, depthwise_layout) for entry in root.tables(0)]


def _child(table: Table, slot: int, noun: str) -> Table:
    if (child := table.table(slot)) is None:
        raise InvalidModel(f"{noun} is missing")
    return child


def _layer(entry: Table, depthwise_layout: str) -> ArmLayer:
    number, table = entry.scalar(0, "B"), _child(entry, 1, "a layer")
    kind, base, binding = schema.KINDS.get(number, f"layer type {number}"), _child(table, 0, "a layer's header"), 0
    if kind in ("Input", "Output"):
        binding, base = base.scalar(1, "i"), _child(base, 0, "a layer's header")
    inputs = [_connection(slot) for slot in _by_index(base.tables(3))]
    outputs = [_info(_child(slot, 1, "an output's type")) for slot in _by_index(base.tables(4))]
    fields, descriptor = schema.descriptor_fields(kind), None
    if fields and (table.has(1) or kind != "Gather"):  # Gather had no descriptor at first
        descriptor = _child(table, 1, f"the descriptor of a {kind} layer")
    settings = {field.name: _setting(descriptor, slot, field) if descriptor else 0 for slot, field in enumerate(fields)}
    if kind == "DepthwiseConvolution2d":
        settings["WeightsLayout"] = depthwise_layout
    after_descriptor = 2 if fields else 1
    if names := schema.PARAMETER_TABLES.get(kind):
        constants = _constants(_child(table, after_descriptor, "an LSTM's weights"), names, 0)
    else:
        constants = _constants(table, schema.CONSTANTS.get(kind, ()), after_descriptor)
    return ArmLayer(base.scalar(0, "I"), kind, base.text(1), inputs, outputs, settings, constants, binding)


def _by_index(slots: list[Table]) -> list[Table]:
    slots = sorted(slots, key=lambda slot: slot.scalar(0, "I"))
    require([slot.scalar(0, "I") for slot in slots] == list(range(len(slots))), "a layer's slots are misnumbered")
    return slots


def _connection(slot: Table) -> Connection:
    require(slot.has(1), "an input is not connected")
    output, guid = divmod(slot.scalar(1, "Q"), 2**32)
    return Connection(guid, output, _info(_child(slot, 3, "an input's type")).shape if slot.scalar(2, "?") else None)


def _info(table: Table) -> Info:
    number, shape, dimensionality = table.scalar(1, "B"), table.numbers(0, "I"), table.scalar(6, "I", 1)
    check_rank(len(shape))
    if number >= len(schema.DATA_TYPES):
        raise Unsupported(f"the model has tensors of Arm NN's type {number}, which Strop does not know")
    dtype, quantization = np.dtype(schema.DATA_TYPES[number]), None
    scales = table.numbers(4, "f") or (table.scalar(2, "f", 1.0),)
    if dtype.kind in "iu" and any(scales):
        require(min(scales) >= 0 and math.isfinite(sum(scales)), "a tensor has a negative or infinite scale")
        axis = table.scalar(5, "I") if len(scales) > 1 else None
        quantization = Quantization(scales, (table.scalar(3, "i"),) * len(scales), axis)
    known = dimensionality != _UNKNOWN_RANK and all(table.numbers(7, "?"))
    return Info((shape or (1,) * (dimensionality == _SCALAR)) if known else None, dtype, quantization)


def _constants(table: Table, names: Iterable[str], first_slot: int) -> dict[str, Constant]:
    tables = {name: table.table(slot) for slot, name in enumerate(names, first_slot)}
    return {name: _constant(tensor) for name, tensor in tables.items() if tensor}


def _constant(table: Table) -> Constant:
    shape, dtype, quantization = _info(_child(table, 0, "a constant's type"))
    memory = _child(table, 2, "a constant's data").memory(0, _ITEM_SIZES.get(table.scalar(1, "B"), 0))
    if shape is None or len(shape) > 8 or not 0 < len(memory) == math.prod(shape) * dtype.itemsize:
        raise InvalidModel("a constant's data does not fit its shape")
    data = np.frombuffer(memory, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(memory, dtype)
    return Constant(np.require(data, requirements="A").reshape(shape), quantization)


def _setting(table: Table, slot: int, field: schema.Field) -> Any:
    if members := schema.ENUMS.get(field.kind):
        number = table.scalar(slot, "B", int(field.default))
        return members[number] if number < len(members) else f"number {number}"
    match field.kind:
        case "[I]" | "[i]":
            return table.numbers(slot, field.kind[1])
        case "pairs":
            numbers = table.numbers(slot, "I")
            return tuple(zip(numbers[::2], numbers[1::2], strict=False))
        case "rows":
            return tuple(row.numbers(0, "I") for row in table.tables(slot))
        case "origins":
            return tuple(row.numbers(0, "I") for row in _child(table, slot, "a splitter's views").tables(3))
    return table.scalar(slot, field.kind, float(field.default) if field.kind == "f" else int(field.default))
