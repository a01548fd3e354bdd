"""Ways to damage a file. Each takes a random.Random and the file's bytes, and gives other bytes."""

import json
import math
import re
import struct

import numpy as np
import onnx

EDGES = (0, -1, -2, 31, 32, 127, 128, 255, 256, -128, -129, 1000, 32767, 65536, 2**24, 2**30, 2**31 - 1, -(2**31))
WIDE_EDGES = (*EDGES, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63))
REALS = (0.0, -0.0, -1.0, 0.5, 1.0, 1e-45, 1e-20, 1e-9, 1e9, 1e20, 3e38, -3e38, math.inf, -math.inf, math.nan)
WORDS = ("", " ", ",", "-", "e", "nan", "1e999", "9" * 5000, "\0", "\ud800", "[", '"', "\n", "#", "../x", "%s{}")
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def _integer(rng, old, edges):
    return rng.choice((old + 1, old - 1, old * 2, rng.randrange(-2, 10), rng.choice(edges), rng.choice(edges)))


def in_bytes(rng, data):
    """Flips, overwrites, cuts, repeats or drops bytes."""
    start = rng.randrange(len(data) + 1)
    stop = start + rng.choice((1, 1, 2, 4, 8, 40))
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[start : start + 1])
    return data[:start] + rng.choice(
        (
            flipped + data[start + 1 :],
            flipped + data[start + 1 :],
            rng.randbytes(stop - start) + data[stop:],
            data[start:stop] + data[start:],
            data[stop:],
            b"",
        )
    )


def in_words(rng, data):
    """Changes one aligned number. Sizes, indices and options are small, so those are preferred to weights."""
    words = np.frombuffer(data, np.int32, len(data) // 4).astype(np.int64)
    small = np.abs(words) < 1024
    enums = (words & 0xFFFFFF == 0) & (words != 0)
    reals = (words >> 23 > 105) & (words >> 23 < 135)
    kind = rng.choices((small, enums, reals), (7, 2, 1))[0]
    if not kind.any():
        return data
    position = rng.choice(kind.nonzero()[0])
    if kind is reals:
        word = struct.pack("<f", rng.choice(REALS))
    else:
        number = rng.randrange(20) << 24 if kind is enums else _integer(rng, int(words[position]), EDGES)
        word = struct.pack("<I", number % 2**32)
    return data[: 4 * position] + word + data[4 * position + 4 :]


def in_text(rng, data):
    """Replaces one number or word."""
    if not (tokens := list(re.finditer(rb"[\w.+-]+", data))):
        return data
    token = rng.choice(tokens)
    word = str(rng.choice(rng.choice((WIDE_EDGES, REALS, WORDS)))).encode(errors="surrogatepass")
    return data[: token.start()] + word + data[token.end() :]


def in_json(rng, data):
    """Replaces or removes one member, and leaves the syntax whole."""
    document, places = json.loads(data), []
    waiting = [document]
    while waiting:
        owner = waiting.pop()
        for key, value in owner.items() if isinstance(owner, dict) else enumerate(owner):
            places.append((owner, key))
            waiting += [value] * isinstance(value, dict | list)
    owner, key = rng.choice(places)
    alike = {int: WIDE_EDGES, float: REALS, str: WORDS}.get(type(owner[key]), ([], {}))
    if rng.random() < 0.15:
        del owner[key]
    else:
        owner[key] = rng.choice(alike if rng.random() < 0.7 else (None, True, 1, 0.5, "x", [], [[]], {}, 10**400))
    return json.dumps(document).encode()


def in_protobuf(rng, data):
    """Changes one field of an ONNX model, or one element of a tensor."""
    model = onnx.ModelProto.FromString(data)
    places, waiting = [], [model]
    while waiting:
        message = waiting.pop()
        for field, value in message.ListFields():
            places += [(message, field)] * (field.name not in ("name", "doc_string", "producer_name"))
            if field.message_type:
                waiting += value if field.is_repeated else [value]
    message, field = rng.choice(places)
    old = getattr(message, field.name)
    names = ["", *(name for node in model.graph.node for name in (*node.input, *node.output))]
    if field.name == "raw_data":
        message.raw_data = _with_other_element(rng, message)
    elif field.is_repeated and (field.message_type or rng.random() < 0.25):
        old.append(rng.choice(old)) if rng.random() < 0.4 else old.pop(rng.randrange(len(old)))
    elif field.is_repeated:
        position = rng.randrange(len(old))
        old[position] = _other_value(rng, field, old[position], names)
    elif field.message_type:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _other_value(rng, field, old, names))
    return model.SerializeToString()


def _other_value(rng, field, old, names):
    match field.cpp_type:
        case field.CPPTYPE_STRING:
            text = str(rng.choice(OPERATORS if field.name == "op_type" else names))  # a name that is not UTF-8 is bytes
            return text.encode() if isinstance(old, bytes) else text
        case field.CPPTYPE_FLOAT | field.CPPTYPE_DOUBLE:
            return rng.choice(REALS)
        case field.CPPTYPE_INT64:
            return min(max(_integer(rng, old, WIDE_EDGES), -(2**63)), 2**63 - 1)
        case field.CPPTYPE_ENUM:
            return rng.choice(field.enum_type.values).number
    return rng.randrange(25)


def _with_other_element(rng, tensor):
    known = {tensor.FLOAT: "f4", tensor.INT64: "i8", tensor.INT32: "i4"}
    dtype = np.dtype(known.get(tensor.data_type, "i1"))
    array = np.frombuffer(tensor.raw_data, dtype, len(tensor.raw_data) // dtype.itemsize).copy()
    if array.size:
        position = rng.randrange(array.size)
        number = rng.choice(REALS) if dtype.kind == "f" else _integer(rng, int(array[position]), WIDE_EDGES) % 2**64
        array[position] = np.array(number).astype(dtype)
    return array.tobytes()
