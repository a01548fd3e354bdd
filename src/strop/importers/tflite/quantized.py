"""Rescaling, rounding and clamping, as TFLite's quantised operators do them.

Whether LiteRT derives a ratio of scales in float32 or float64 changes the output bytes, so callers do the same.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.tflite.call import Call, Scaling
from strop.ir.expr import Table, limits
from strop.ir.graph import Value
from strop.ir.primitives import Rounding
from strop.ir.types import F32, F64, I32, I64, Array, DType
from strop.ops.arithmetic import Add, Clamp, Lookup, Maximum, Minimum, Mul, Requantize, Sub
from strop.ops.builder import Builder, constant
from strop.ops.fixed_point import RequantizeWide, Rescale, ShiftRight
from strop.ops.functions import Sigmoid, Tanh

BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}
HUGE_RATIO = 2.0**30
"""From here on, LiteRT shifts an int32 by more bits than it has, and gives any value."""
_SATURATING_RATIO = 2.0**20


def single(number: float) -> float:
    """The nearest float32."""
    return float(np.float32(number))


def round_away(x: Any) -> Array:
    wide = np.asarray(x, F64)
    return np.asarray(np.trunc(wide + np.copysign(0.49999999999999994, wide)))


def range_of(dtype: DType) -> tuple[int, int]:
    require(dtype.kind in "iub", f"a quantised tensor cannot be {dtype}")
    low, high = limits(dtype)
    return int(low), int(high)


def fixed_point(ratio: float | Array) -> tuple[Array, Array]:
    """A ratio as the multiplier and the shift of `primitives.rescale`. One of HUGE_RATIO or more is cut to fit."""
    fraction, shift = np.frexp(np.minimum(np.asarray(ratio, F64), HUGE_RATIO - 0.5))
    require((fraction >= 0).all(), "one of its scales is negative or not a number")
    multiplier = np.floor(fraction * 2**31 + 0.5)
    carry = multiplier == 2**31
    shift = shift + carry
    used = shift >= -31
    return np.asarray(np.where(carry, 2**30, multiplier) * used, I32), np.asarray(np.minimum(shift, 30) * used, I32)


def within_reach(b: Builder, total: Value, ratio: float | Array) -> tuple[Value, Array]:
    """A total and a ratio whose product saturates a quantised type just as the given ones' does, without overflow.

    An output that was always zero in calibration has a vanishing scale, so that any other total saturates it.
    """
    huge = np.asarray(ratio) >= HUGE_RATIO
    if not huge.any():
        return total, np.asarray(ratio)
    bound = np.where(huge, 1, range_of(total.dtype)[1])
    total = b.add(Maximum(), b.add(Minimum(), total, constant(bound, total.dtype)), constant(-bound, total.dtype))
    return total, np.where(huge, _SATURATING_RATIO, ratio)


def activation_range(activation: str, result: Scaling) -> tuple[int, int]:
    """The stored values that a fused activation allows."""
    if activation not in BOUNDS:
        raise Unsupported(f"a quantised operator cannot have {activation} fused into it")
    least, greatest = range_of(result.dtype)
    ratios = (single(min(max(bound / result.scale, -(2**32)), 2**32)) for bound in BOUNDS[activation])
    levels = (int(ratio + math.copysign(0.5, ratio)) + result.zero_point for ratio in ratios)
    low, high = (min(max(level, least), greatest) for level in levels)
    return low, high


def fused_activation(call: Call) -> str:
    return str(call.options.get("fused_activation_function", "NONE"))


def activate(b: Builder, x: Value, activation: str) -> Value:
    """An activation of plain numbers."""
    if activation in BOUNDS:
        return x if activation == "NONE" else b.add(Clamp(*BOUNDS[activation]), x)
    if activation not in ("TANH", "SIGMOID"):
        raise Unsupported(f"the activation {activation} is not supported")
    return b.add(Tanh() if activation == "TANH" else Sigmoid(), x)


def clamped(b: Builder, x: Value, low: float, high: float) -> Value:
    return x if (low, high) == limits(x.dtype) else b.add(Clamp(low, high), x)


def saturated(b: Builder, x: Value, dtype: DType) -> Value:
    return b.cast(b.add(Clamp(*limits(dtype)), x), dtype)


def centred(b: Builder, x: Value, zero_point: int, dtype: DType = I32) -> Value:
    return b.add(Sub(), b.cast(x, dtype), zero_point) if zero_point else b.cast(x, dtype)


def rescaled(b: Builder, x: Value, ratio: float, zero_point: int = 0, headroom: int = 0) -> Value:
    """`(x - zero_point) * 2**headroom * ratio` as an int32."""
    if ratio < 0:
        x, ratio, zero_point = b.add(Sub(), zero_point, b.cast(x, I32)), -ratio, 0
    if ratio >= HUGE_RATIO:
        x, zero_point, headroom = b.add(Clamp(-1, 1), centred(b, x, zero_point)), 0, 0
        ratio = _SATURATING_RATIO
    return b.add(Rescale(zero_point, headroom, *map(int, fixed_point(ratio))), x)


def rescaled_with_ties_up(b: Builder, x: Value, ratio: float) -> Value:
    """As `rescaled`, but the second rounding takes ties up too. LiteRT does so in parts of its LSTMs."""
    multiplier, shift = map(int, fixed_point(ratio))
    high = b.add(Rescale(0, 0, multiplier, max(shift, 0)), x)
    return high if shift >= 0 else b.add(ShiftRight(), b.add(Add(), high, 1 << -shift - 1), -shift)


def requantized(b: Builder, total: Value, ratio: float | Array, result: Scaling, activation: str = "NONE") -> Value:
    """An int32 or int64 total times `ratio`, which may differ along the last axis, in the type of `result`."""
    low, high = activation_range(activation, result)
    total, ratio = within_reach(b, total, ratio)
    multiplier, shift = fixed_point(ratio)
    if total.dtype == I64:
        short = np.minimum((multiplier.astype(I64) + 2**15) >> 16, 2**15 - 1)
        wide = RequantizeWide(result.zero_point, low, high, result.dtype)
        excess = np.maximum(shift - 14, 0)  # at least one bit must be shifted out
        if excess.any():
            total = b.add(Clamp(-(2**31), 2**31), total)
        return b.add(wide, total, constant(short << excess, I64), constant(15 - shift + excess, I64))
    if not multiplier.ndim and multiplier == 2**30 and shift == 1:
        return stored(b, total, result, activation)
    op = Requantize(Rounding.TWICE, result.zero_point, low, high, result.dtype)
    return b.add(op, total, constant(multiplier), constant(shift))


def stored(b: Builder, x: Value, result: Scaling, activation: str = "NONE") -> Value:
    """An int32 that is already in the scale of `result`, in its type."""
    moved = b.add(Add(), x, result.zero_point) if result.zero_point else x
    return b.cast(clamped(b, moved, *activation_range(activation, result)), result.dtype)


def dequantized(b: Builder, x: Value, scaling: Scaling) -> Value:
    return b.add(Mul(), b.cast(centred(b, x, scaling.zero_point), F32), scaling.scale)


def every_value(dtype: DType) -> Array:
    """The values that index a table, as int64."""
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"it takes 8-bit or 16-bit integers, not {dtype}")
    low, high = range_of(dtype)
    return np.arange(low, high + 1, dtype=I64)


def looked_up(b: Builder, x: Value, entries: Array, dtype: DType) -> Value:
    """The entry for each element of `x`, saturated to `dtype`."""
    return b.add(Lookup(Table(np.clip(entries, *range_of(dtype)).astype(dtype))), x)


def tabulated(b: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
    """An element-wise function, given in terms of operators, as one table."""
    entries = function(constant(every_value(x.dtype), x.dtype)).data
    assert entries is not None
    return looked_up(b, x, entries, entries.dtype)
