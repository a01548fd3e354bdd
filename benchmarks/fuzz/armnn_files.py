"""Small `.armnn` files: one layer of each kind, with plausible settings."""

import flatbuffers
import numpy as np

from strop.importers.armnn import schema

_NUMBERS = {kind: number for number, kind in schema.KINDS.items()}
_SCALARS = {"?": "Bool", "B": "Uint8", "I": "Uint32", "i": "Int32", "f": "Float32"}


def armnn_file(rng, kind):
    """The outputs' shapes are left to be inferred. Many such files are refused, which is for the caller to see."""
    dtype = rng.choice(("float32", "float32", "uint8", "int8", "bool"))
    shape = rng.choice(((2, 2), (2, 2, 2, 2), (1, 2, 2, 2), (4, 4, 4, 4), (1, 2, 2, 2, 2)))
    types = [(shape, dtype), *rng.choice(([], [], [(shape, dtype)], [((2,), "int32")]))]
    layers = [_layer("Input", guid, [], [_info(*type_)]) for guid, type_ in enumerate(types)]
    result = _info(None, rng.choice((dtype, dtype, "float32", "uint8", "int32", "bool")))
    layers.append(_layer(kind, 8, range(len(types)), [result]))
    members = layers[-1][1]
    if fields := schema.descriptor_fields(kind):
        members[1] = {slot: _setting(rng, field, len(shape)) for slot, field in enumerate(fields)}
    for name in schema.CONSTANTS.get(kind, ()):
        whole = name in ("weights", "input")
        members[len(members)] = _constant(np.ones(shape if whole else shape[:1], dtype))
    builder = flatbuffers.Builder()
    builder.Finish(_written(builder, {0: [*layers, _layer("Output", 9, [8], [])]}), b"ARMN")
    return bytes(builder.Output())


def _layer(kind, guid, sources, outputs):
    inputs = [{0: ("I", slot), 1: ("connection", source)} for slot, source in enumerate(sources)]
    slots = [{0: ("I", slot), 1: info} for slot, info in enumerate(outputs)]
    base = {0: ("I", guid), 1: kind, 3: inputs, 4: slots}
    return {0: ("B", _NUMBERS[kind]), 1: {0: {0: base, 1: ("i", guid)} if kind in ("Input", "Output") else base}}


def _info(shape, dtype):
    return {
        0: np.array(shape or (), np.uint32),
        1: ("B", schema.DATA_TYPES.index(dtype)),
        2: ("f", 0.25),
        3: ("i", 3),
        6: ("I", int(shape is not None)),
    }


def _constant(array):
    return {0: _info(array.shape, array.dtype.name), 1: ("B", array.itemsize.bit_length()), 2: {0: array.ravel()}}


def _setting(rng, field, rank):
    if members := schema.ENUMS.get(field.kind):
        return "B", rng.randrange(len(members))
    if field.kind in _SCALARS:
        choices = {"?": (False, True), "f": (0.5, 1.0)}.get(field.kind, (0, 1, 1, 1, 2, 2))
        return field.kind, rng.choice(choices)
    if field.kind in ("rows", "origins"):
        rows = [{0: np.array([start, *[0] * (rank - 1)], np.uint32)} for start in (0, 2)]
        return rows if field.kind == "rows" else {3: rows}
    count = rng.choice((1, 2, rank)) * (1 + (field.kind == "pairs"))
    return np.array(rng.choice((range(count), [0] * count, [1] * count, [2] * count)), np.uint32)


def _written(builder, value):
    """A table is a dict by slot, a scalar is (type, value), and a list holds tables."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_written(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {slot: _written(builder, item) for slot, item in value.items() if not isinstance(item, tuple)}
    builder.StartObject(max(value) + 1)
    for slot, item in value.items():
        if slot in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
        elif item[0] == "connection":
            builder.PrependUint64Slot(slot, item[1], None)
        else:
            getattr(builder, f"Prepend{_SCALARS[item[0]]}Slot")(slot, item[1], None)
    return builder.EndObject()
