"""Quantising and dequantising."""

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.packed import unpacked_rows
from strop.importers.tflite.quantized import centred, dequantized, range_of, requantized, round_away, single
from strop.ir.graph import Value
from strop.ir.types import F32, I32, Quantization
from strop.ops.arithmetic import Add, Clamp, Div, Mul, Sub
from strop.ops.builder import constant
from strop.ops.fixed_point import RoundTo


def by_channel(q: Quantization, x: Value) -> tuple[Value, Value]:
    """The scales and the zero points, shaped to broadcast against `x`."""
    require(q.axis is not None and x.shape[q.axis : q.axis + 1] == (len(q.scales),), f"the scales do not fit {x.type}")
    require(max(map(abs, q.zero_points)) <= 2**16, "a zero point is out of range")
    shape = (-1, *(1,) * (x.rank - 1 - (q.axis or 0)))
    return constant(np.reshape(q.scales, shape), F32), constant(np.reshape(q.zero_points, shape), I32)


@lowers("DEQUANTIZE")
def dequantize(call: Call) -> Value:
    b, x, q = call.b, call.input(), call.tensor().quantization
    if x.dtype.kind == "f":
        return b.cast(x, F32)
    if packing := call.tensor().packing:
        return unpacked_rows(b, x, packing)
    if q is None or q.axis is None:
        return dequantized(b, x, call.scaling())
    scales, zero_points = by_channel(q, x)
    return b.add(Mul(), b.cast(b.add(Sub(), b.cast(x, I32), zero_points), F32), scales)


@lowers("QUANTIZE")
def quantize(call: Call) -> Value:
    b, x, q, dtype = call.b, call.input(), call.output.quantization, call.output.dtype
    if x.dtype.kind != "f":
        source, result = call.scaling(), call.result
        if source == result:
            return x
        return requantized(b, centred(b, x, source.zero_point), source.scale / result.scale, result)
    if q is None or q.axis is None:
        return b.add(RoundTo(call.result.zero_point, *range_of(dtype), dtype), b.add(Div(), x, call.result.scale))
    scales, zero_points = by_channel(q, x)
    levels = b.add(RoundTo(0, -(2**20), 2**20, I32), b.add(Div(), x, scales))
    return b.cast(b.add(Clamp(*range_of(dtype)), b.add(Add(), levels, zero_points)), dtype)


@lowers("FAKE_QUANT")
def fake_quantize(call: Call) -> Value:
    b, options = call.b, call.options
    require(2 <= options["num_bits"] <= 16 and options["min"] < options["max"], "its range is empty")
    first, last = int(options["narrow_range"]), 2 ** options["num_bits"] - 1
    scale = single(single(options["max"] - options["min"]) / (last - first))
    require(0 < scale < np.inf, "its range is empty")
    zero = float(round_away(min(max(single(first - single(options["min"] / scale)), first), last)))
    low, high = single((first - zero) * scale), single((last - zero) * scale)
    steps = b.add(Mul(), b.add(Sub(), b.add(Clamp(low, high), call.input()), low), single(1 / scale))
    return b.add(Add(), b.add(Mul(), b.cast(b.add(RoundTo(0, 0, last, I32), steps), F32), scale), low)


@lowers("DENSIFY")
def densify(call: Call) -> Value:
    return call.input()  # the reader has expanded it
