"""Quantising floats by their own range while the model runs, and summing products of the resulting bytes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from strop.ir.graph import Value
from strop.ir.types import I8, I32, U8
from strop.ops.affine import RoundToInteger
from strop.ops.arithmetic import Add, Div, Equal, Maximum, Minimum, Mul, Neg, Select, Sub
from strop.ops.builder import Builder, constant
from strop.ops.fixed_point import RoundTo
from strop.ops.movement import Broadcast
from strop.ops.recipes.parts import without_repeats
from strop.ops.recipes.statistics import reduce


class Levels(NamedTuple):
    """Bytes that stand for `(stored - zero_point) * scale`. Scale and zero point have size 1 on the reduced axes."""

    stored: Value
    scale: Value
    zero_point: Value | None


def symmetric_int8(b: Builder, x: Value, axes: Iterable[int]) -> Levels:
    """From -127 to 127, with ties away from zero, as LiteRT does it."""
    low, high = _range(b, x, axes)
    reach = _nonzero(b, b.add(Maximum(), high, b.add(Neg(), low)))
    stored = b.add(RoundTo(0, -127, 127, I8), b.add(Mul(), x, b.add(Div(), 127, reach)))
    return Levels(stored, b.add(Div(), reach, 127), None)


def asymmetric_int8(b: Builder, x: Value, axes: Iterable[int]) -> Levels:
    """From -128 to 127, with ties away from zero after the zero point is added, as LiteRT does it."""
    low, scale = _low_and_scale(b, x, axes)
    zero_point = b.add(RoundTo(0, -128, 127, I8), b.add(Sub(), -128, b.add(Div(), low, scale)))
    moved = b.add(Add(), b.add(Mul(), x, b.add(Div(), 1, scale)), b.cast(zero_point, x.dtype))
    return Levels(b.add(RoundTo(0, -128, 127, I8), moved), scale, zero_point)


def asymmetric_uint8(b: Builder, x: Value, axes: Iterable[int]) -> Levels:
    """From 0 to 255, with ties to even before the zero point is added, as ONNX does it."""
    (low, scale), rounding = _low_and_scale(b, x, axes), RoundToInteger(U8, 0, 255)
    zero_point = b.add(rounding, b.add(Div(), b.add(Neg(), low), scale), constant(0, U8))
    return Levels(b.add(rounding, b.add(Div(), x, scale), zero_point), scale, zero_point)


def centred_sums(b: Builder, sums: Callable[[Value], Value], stored: Value, zero_point: Value | None) -> Value:
    """`sums(stored - zero_point)`, where `sums` is a convolution or dense layer that gives int32.

    The zero point comes off after the sums, so that the products are still of bytes. It may differ along the batch.
    """
    if zero_point is None:
        return sums(stored)
    of_ones = without_repeats(sums(b.add(Broadcast((1, *stored.shape[1:])), constant(1, stored.dtype))))
    return b.add(Sub(), sums(stored), b.add(Mul(), of_ones, b.cast(zero_point, I32)))


def _range(b: Builder, x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    """The least and the greatest value, widened to include zero."""
    axes = tuple(axes)
    return b.add(Minimum(), reduce(b, "min", x, axes), 0), b.add(Maximum(), reduce(b, "max", x, axes), 0)


def _low_and_scale(b: Builder, x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    low, high = _range(b, x, axes)
    return low, _nonzero(b, b.add(Div(), b.add(Sub(), high, low), 255))


def _nonzero(b: Builder, x: Value) -> Value:
    """An input of all zeros may have any scale but zero."""
    return b.add(Select(), b.add(Equal(), x, 0), 1, x)
