"""Element-wise operators of one input. Most quantised ones are a table."""

import math

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.tflite import tables
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.quantized import (
    BOUNDS,
    activate,
    activation_range,
    centred,
    clamped,
    every_value,
    fixed_point,
    looked_up,
    range_of,
    requantized,
    rescaled,
    single,
    stored,
    tabulated,
)
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.primitives import Rounding
from strop.ir.types import F32, I16, I32, Array
from strop.ops import arithmetic as ops
from strop.ops import functions
from strop.ops.builder import constant
from strop.ops.fixed_point import FixedRsqrt

_exp, _tanh = tables.exactly(np.exp), tables.exactly(np.tanh)
_FUNCTIONS: dict[str, tuple[Op, tables.Function | None]] = {
    "CEIL": (functions.Ceil(), None),
    "COS": (functions.Cos(), tables.exactly(np.cos)),
    "ELU": (functions.Elu(), tables.exactly(lambda x: np.where(x < 0, np.expm1(x), x))),
    "EXP": (functions.Exp(), _exp),
    "FLOOR": (functions.Floor(), None),
    "LOG": (functions.Log(), tables.exactly(np.log)),
    "LOGICAL_NOT": (ops.Not(), None),
    "LOGISTIC": (functions.Sigmoid(), lambda x: 1 / (1 + _exp(-x))),
    "NEG": (ops.Neg(), None),
    "ROUND": (functions.Round(), None),
    "SIN": (functions.Sin(), tables.exactly(np.sin)),
    "TANH": (functions.Tanh(), _tanh),
}


def _elementary(call: Call, op: Op, function: tables.Function | None) -> Value:
    if not call.quantized:
        return call.b.add(op, call.input())
    if function is None:
        raise Unsupported(f"it has no form for quantised {call.input().dtype}")
    return looked_up(call.b, call.input(), tables.sampled(function, call.scaling(), call.result), call.result.dtype)


@lowers(*_FUNCTIONS)
def elementary(call: Call) -> Value:
    if call.kind == "NEG":  # LiteRT negates the stored integers, whatever their scales
        return call.b.add(ops.Neg(), call.input())
    if call.kind in ("LOGISTIC", "TANH") and call.input().dtype == I16:
        entries = tables.sigmoid_or_tanh_of_int16(call.scaling().scale, call.kind == "TANH")
        return looked_up(call.b, call.input(), entries, I16)
    return _elementary(call, *_FUNCTIONS[call.kind])


@lowers("GELU")
def gelu(call: Call) -> Value:
    def function(x: Array) -> Array:
        if call.options["approximate"]:
            return np.asarray(0.5 * x * (1 + _tanh(single(math.sqrt(2 / math.pi)) * (x + 0.044715 * x * x * x))))
        return np.asarray(0.5 * x * np.vectorize(math.erfc, otypes=[F32])(x * -math.sqrt(0.5)))

    return _elementary(call, functions.Gelu(bool(call.options["approximate"])), function)


@lowers("HARD_SWISH")
def hard_swish(call: Call) -> Value:
    if call.quantized and call.input().dtype != I16:
        return looked_up(call.b, call.input(), tables.hard_swish(call.scaling(), call.result), call.result.dtype)
    return _elementary(call, functions.HardSwish(), None)


@lowers(*(kind for kind in BOUNDS if kind != "NONE"))
def relu(call: Call) -> Value:
    b, x = call.b, call.input()
    if not call.quantized:
        return activate(b, x, call.kind)
    source, result = call.scaling(), call.result
    if source == result:
        return clamped(b, x, *activation_range(call.kind, result))
    return requantized(b, centred(b, x, source.zero_point), source.scale / result.scale, result, call.kind)


@lowers("LEAKY_RELU")
def leaky_relu(call: Call) -> Value:
    b, x, slope = call.b, call.input(), call.options["alpha"]
    if not call.quantized:
        return b.add(functions.PRelu(), x, slope)
    (scale, zero_point, _), result = call.scaling(), call.result

    def function(x: Value) -> Value:
        below = rescaled(b, x, scale * slope / result.scale, zero_point)
        above = rescaled(b, x, scale / result.scale, zero_point)
        return stored(b, b.add(ops.Select(), b.add(ops.Less(), b.cast(x, I32), zero_point), below, above), result)

    return function(x) if x.dtype == I16 else tabulated(b, x, function)


@lowers("ABS")
def absolute(call: Call) -> Value:
    b, x = call.b, call.input()
    if not call.quantized:
        return b.add(ops.Abs(), x)
    magnitude = b.add(ops.Abs(), centred(b, x, call.scaling().zero_point))
    return requantized(b, magnitude, call.scaling().scale / call.result.scale, call.result)


@lowers("SQRT")
def root(call: Call) -> Value:
    b, x = call.b, call.input()
    if not call.quantized:
        return b.add(functions.Sqrt(), x)
    real = np.maximum(every_value(x.dtype) - call.scaling().zero_point, 0).astype(F32) * call.scaling().scale
    return looked_up(b, x, np.trunc(np.sqrt(real) / call.result.scale) + call.result.zero_point, call.result.dtype)


@lowers("RSQRT")
def reciprocal_root(call: Call) -> Value:
    b, x = call.b, call.input()
    if not call.quantized:
        return b.add(functions.Rsqrt(), x)
    source, result = call.scaling(), call.result
    low, high = range_of(result.dtype)
    if x.dtype == I16:
        return _elementary(call, functions.Rsqrt(), lambda x: np.where(x > 0, 1 / np.sqrt(x), high * result.scale))

    def function(x: Value) -> Value:
        level, spare = centred(b, x, source.zero_point), 20
        shifts = b.add(ops.Add(), b.add(FixedRsqrt(shift=True), level), spare)
        whole = ops.Requantize(Rounding.TWICE, 0, *range_of(I32), I32)
        root = b.add(whole, 1, b.add(FixedRsqrt(shift=False), level), shifts)
        divisor = single(single(math.sqrt(source.scale)) * result.scale)
        require(divisor, "its scales are too small for float32")
        multiplier, shift = fixed_point(1 / divisor)
        op = ops.Requantize(Rounding.TWICE, result.zero_point, low, high, result.dtype)
        scaled = b.add(op, root, constant(multiplier), constant(shift - spare, I32))
        return b.add(ops.Select(), b.add(ops.LessEqual(), level, 0), high, scaled)

    return tabulated(b, x, function)


@lowers("SQUARE")
def square(call: Call) -> Value:
    if call.quantized:
        return _elementary(call, ops.Mul(), np.square)
    return call.b.add(ops.Mul(), call.input(), call.input())


@lowers("SIGN")
def sign(call: Call) -> Value:
    """NaN gives zero."""
    b, x = call.b, call.input()
    return b.add(ops.Sub(), *(b.cast(b.add(op, x, 0), x.dtype) for op in (ops.Greater(), ops.Less())))
