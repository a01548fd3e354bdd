"""Softmax and the normalisations, all along the last axis."""

import numpy as np

from strop.errors import require
from strop.importers.tflite import tables
from strop.importers.tflite.call import Call, Scaling, lowers
from strop.importers.tflite.quantized import (
    activate,
    centred,
    fused_activation,
    looked_up,
    range_of,
    rescaled,
    saturated,
    stored,
)
from strop.ir.graph import Value
from strop.ir.primitives import Rounding
from strop.ir.types import I16, I32, I64, U8, U32, Array
from strop.ops import arithmetic as ops
from strop.ops.fixed_point import (
    FixedLog,
    FixedReciprocal,
    FixedRsqrt,
    LeadingZeros,
    RequantizeWide,
    ShiftLeft,
    ShiftRounding,
)
from strop.ops.functions import Pow, Sqrt
from strop.ops.recipes import statistics
from strop.ops.recipes.statistics import reduce
from strop.ops.reduction import Pool
from strop.ops.window import Window

_SUM_BITS = 12
"""The integer bits of a sum of exponentials."""


@lowers("SOFTMAX")
def softmax(call: Call) -> Value:
    b, x, beta = call.b, call.input(), call.options["beta"]
    if not call.quantized:
        return statistics.softmax(b, x if beta == 1 else b.add(ops.Mul(), x, beta), -1)
    if x.dtype == I16:
        return _softmax_of_int16(call)
    dtype = call.result.dtype
    _, _, powers, total = _exponentials(call, beta)
    shift = b.add(ops.Add(), b.add(LeadingZeros(), total), 8 * dtype.itemsize - 31 - _SUM_BITS)
    reciprocal = b.add(ops.Select(), b.add(ops.Less(), shift, -31), 0, b.add(FixedReciprocal(), total))
    low, high = range_of(dtype)
    op = ops.Requantize(Rounding.TWICE, low, low, high, dtype)
    return b.add(op, powers, reciprocal, b.add(ops.Maximum(), shift, -31))


def _exponentials(call: Call, beta: float) -> tuple[Value, Array, Value, Value]:
    """Each input's distance below the greatest, a table of its exponents, their powers, and the powers' sum."""
    b, x = call.b, call.input()
    exponents, counts = tables.softmax_exponents(x.dtype, beta * call.scaling().scale)
    distance = b.add(ops.Sub(), reduce(b, "max", x, [-1]), x)
    powers = looked_up(b, distance, tables.exp_of_negative(exponents, 5) * counts, I32)
    terms = b.cast(b.add(ShiftRounding(_SUM_BITS), b.cast(powers, U32)), I32)  # rounding up may pass 2**31
    if x.shape[-1] < 2**_SUM_BITS:
        total = reduce(b, "add", terms, [-1])
    else:
        total = saturated(b, reduce(b, "add", b.cast(terms, I64), [-1]), I32)
    return distance, np.where(counts, exponents, -(2**31)), powers, total


def _softmax_of_int16(call: Call) -> Value:
    b, x, (exp, inverse) = call.b, call.input(), tables.softmax_of_int16()
    below = b.add(ops.Sub(), b.cast(x, I32), b.cast(reduce(b, "max", x, [-1]), I32))
    exponents = rescaled(b, below, call.scaling().scale * call.options["beta"] / (10 / 65535))
    powers = b.cast(b.add(ops.Lookup(exp), saturated(b, b.add(ops.Add(), exponents, 32767), I16)), I32)
    total = reduce(b, "add", powers, [-1])
    zeros = b.add(LeadingZeros(), total)
    mantissa = b.add(ShiftRounding(14), b.cast(b.add(ShiftLeft(), total, b.add(ops.Sub(), zeros, 1)), I64))
    reciprocal = b.add(ops.Lookup(inverse), saturated(b, b.add(ops.Sub(), mantissa, 3 * 2**15), I16))
    operands = (b.cast(value, I64) for value in (powers, reciprocal, b.add(ops.Sub(), 31, zeros)))
    return b.add(RequantizeWide(0, 0, 32767, I16), *operands)


@lowers("LOG_SOFTMAX")
def log_softmax(call: Call) -> Value:
    b, x = call.b, call.input()
    if not call.quantized:
        return statistics.log_softmax(b, x, -1)
    require(x.dtype.itemsize == 1, f"it has no form for {x.dtype}")
    distance, exponents, _, total = _exponentials(call, 1)
    saturating = looked_up(b, distance, np.maximum(exponents, -(2**30)), I32)
    steps = b.add(ShiftRounding(22), b.add(ops.Sub(), saturating, b.add(FixedLog(), total)))
    return stored(b, steps, Scaling(1 / 16, range_of(x.dtype)[1], x.dtype))


@lowers("L2_NORMALIZATION")
def l2_normalize(call: Call) -> Value:
    b, x = call.b, call.input()
    if not call.quantized:
        norm = b.add(Sqrt(), reduce(b, "add", b.add(ops.Mul(), x, x), [-1]))
        return activate(b, b.add(ops.Div(), x, b.add(ops.Maximum(), norm, 1e-6)), fused_activation(call))
    require(x.dtype.itemsize == 1, f"it has no form for {x.dtype}")
    levels = centred(b, x, call.scaling().zero_point)
    total = reduce(b, "add", b.add(ops.Mul(), levels, levels), [-1])
    multiplier, shift = (b.add(FixedRsqrt(shift), total) for shift in (False, True))
    if x.dtype == U8:
        levels = b.add(ops.Mul(), levels, 128)
    else:
        shift = b.add(ops.Add(), shift, 7)
    op = ops.Requantize(Rounding.TWICE, 128 if x.dtype == U8 else 0, *range_of(x.dtype), x.dtype)
    return b.add(op, levels, multiplier, shift)


@lowers("LOCAL_RESPONSE_NORMALIZATION")
def local_response(call: Call) -> Value:
    """As TensorFlow and LiteRT's default kernel define it. The reference kernel drops the window's last channel."""
    b, x, options = call.b, call.input(), call.options
    require(x.rank > 0 and options["radius"] >= 0, "it needs channels and a radius of at least 0")
    radius, squares = min(options["radius"], x.shape[-1]), b.reshape(b.add(ops.Mul(), x, x), (-1, x.shape[-1], 1))
    nearby = b.reshape(b.add(Pool("add", Window((2 * radius + 1,), (1,), (1,), ((radius, radius),))), squares), x.shape)
    base = b.add(ops.Add(), b.add(ops.Mul(), nearby, options["alpha"]), options["bias"])
    return b.add(ops.Mul(), x, b.add(Pow(), base, -options["beta"]))
