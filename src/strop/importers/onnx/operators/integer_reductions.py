"""Reductions of integers. No intermediate result overflows, and a result that does not fit saturates."""

import math
from collections.abc import Callable, Sequence

from strop.ir.expr import limits
from strop.ir.graph import Value
from strop.ir.types import F32, I64, DType
from strop.ops.arithmetic import (
    Abs,
    Add,
    And,
    Clamp,
    Div,
    FloorDiv,
    Greater,
    Less,
    Mul,
    NotEqual,
    Remainder,
    Select,
    Sub,
)
from strop.ops.base import normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.elementary import Shift
from strop.ops.recipes.statistics import reduce

_WORD = 2**32


def total(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    least, greatest = limits(x.dtype)
    if x.dtype.itemsize < 8:
        return b.cast(b.add(Clamp(least, greatest), reduce(b, "add", b.cast(x, I64), axes)), x.dtype)
    high, low = _sum_in_words(b, x, axes)
    fits = b.add(Clamp(least // _WORD, greatest // _WORD), high)
    return _saturated(b, b.cast(_joined(b, high, low), x.dtype), b.add(NotEqual(), fits, high), high)


def mean(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Rounded towards zero."""
    count = max(math.prod(x.shape[axis] for axis in {normalized_axis(axis, x.rank) for axis in axes}), 1)
    if x.dtype.itemsize < 8:
        return b.cast(b.add(Div(), reduce(b, "add", b.cast(x, I64), axes), count), x.dtype)
    high, low = _sum_in_words(b, x, axes)
    rest = _joined(b, b.add(Remainder(floored=True), high, count), low)  # long division, in base 2**32
    floor = _joined(b, b.add(FloorDiv(), high, count), b.add(Div(), rest, count))
    inexact = b.add(NotEqual(), b.add(Remainder(floored=False), rest, count), 0)
    return b.cast(b.add(Add(), floor, b.cast(b.add(And(), b.add(Less(), high, 0), inexact), I64)), x.dtype)


def saturating(b: Builder, reduced: Callable[[Value], Value], x: Value) -> Value:
    """For a reduction whose terms do not cancel, so that the same one of floats shows whether it wrapped around."""
    wrapped, estimate = reduced(x), reduced(b.cast(x, F32))
    gap = b.add(Abs(), b.add(Sub(), estimate, b.cast(wrapped, F32)))
    return _saturated(b, wrapped, b.add(Greater(), gap, 2.0 ** (8 * x.dtype.itemsize - 1)), estimate)


def _sum_in_words(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The exact sum of 64-bit integers as `high * 2**32 + low`. Both are int64, and `low` lies in [0, 2**32)."""

    def words(value: Value) -> tuple[Value, Value]:
        return b.cast(b.add(Shift(left=False), value, 32), I64), b.cast(b.add(And(), value, _WORD - 1), I64)

    highs, lows = (reduce(b, "add", word, axes) for word in words(x))
    carry, low = words(lows)
    return b.add(Add(), highs, carry), low


def _joined(b: Builder, high: Value, low: Value) -> Value:
    return b.add(Add(), b.add(Mul(), high, _WORD), low)


def _saturated(b: Builder, wrapped: Value, overflowed: Value, sign: Value) -> Value:
    least, greatest = (constant(limit, wrapped.dtype) for limit in limits(wrapped.dtype))
    return b.add(Select(), overflowed, b.add(Select(), b.add(Less(), sign, 0), least, greatest), wrapped)


def from_floats(b: Builder, x: Value, dtype: DType) -> Value:
    """Rounded towards zero, and saturated. NaN gives the least value, as on ONNX Runtime."""
    least, greatest = limits(dtype)
    within = b.add(Select(), b.add(Less(), x, float(greatest)), b.cast(x, dtype), constant(greatest, dtype))
    return b.add(Select(), b.add(Greater(), x, float(least)), within, constant(least, dtype))
