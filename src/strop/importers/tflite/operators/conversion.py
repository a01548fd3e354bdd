"""Changes of element type, complex numbers included."""

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.movement import unstacked
from strop.importers.tflite.quantized import centred, dequantized, range_of, requantized, round_away, single
from strop.ir.graph import Value
from strop.ir.types import BOOL, F32, I32, Quantization
from strop.ops.arithmetic import Abs, Add, Clamp, Div, Equal, Maximum, Minimum, Mul, Select, Sub
from strop.ops.builder import constant
from strop.ops.elementary import BitCast
from strop.ops.fixed_point import RoundTo
from strop.ops.fourier import Fourier
from strop.ops.functions import Sqrt
from strop.ops.reinterpret import Reinterpret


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


@lowers("CAST")
def cast(call: Call) -> Value:
    x, dtype = call.input(), call.output.dtype
    return call.b.cast(_parts(call)[0] if x.dtype.kind == "c" != dtype.kind else x, dtype)


@lowers("BITCAST")
def bitcast(call: Call) -> Value:
    x, dtype = call.input(), call.output.dtype
    require(BOOL not in (x.dtype, dtype), "bool has no fixed bits")
    plain = x.dtype.itemsize == dtype.itemsize and "c" not in (x.dtype.kind, dtype.kind)
    return call.b.add(BitCast(dtype) if plain else Reinterpret(dtype), x)


@lowers("RFFT2D")
def spectrum(call: Call) -> Value:
    b, x, (height, width) = call.b, call.input(), call.integers(1, 2)
    require(x.rank >= 2 and x.dtype == F32, f"it takes float32 matrices, not {x.type}")
    pairs = b.add(Fourier(x.rank - 1, width, one_sided=True), b.reshape(x, (*x.shape, 1)))
    if (height, x.shape[-2]) != (1, 1):
        pairs = b.add(Fourier(x.rank - 2, height), pairs)
    return b.add(Reinterpret(np.dtype(np.complex64)), pairs)


def _parts(call: Call) -> list[Value]:
    x = call.input()
    require(x.dtype.kind == "c", f"it takes complex numbers, not {x.dtype}")
    return unstacked(call.b, call.b.add(Reinterpret(np.dtype(f"f{x.dtype.itemsize // 2}")), x), x.rank)


@lowers("REAL", "IMAG")
def complex_part(call: Call) -> Value:
    return _parts(call)[call.kind == "IMAG"]


@lowers("COMPLEX_ABS")
def magnitude(call: Call) -> Value:
    """Scaled by the larger part, so that the squares neither overflow nor vanish."""
    b, parts = call.b, [call.b.add(Abs(), part) for part in _parts(call)]
    small, large = b.add(Minimum(), *parts), b.add(Maximum(), *parts)
    ratio = b.add(Select(), b.add(Equal(), small, large), 1, b.add(Div(), small, large))
    return b.add(Mul(), large, b.add(Sqrt(), b.add(Add(), b.add(Mul(), ratio, ratio), 1)))


@lowers("DENSIFY")
def densify(call: Call) -> Value:
    return call.input()  # the reader has expanded it
