"""Lookup tables that reproduce LiteRT's activation functions of 8-bit and 16-bit integers.

Fixed-point numbers here are int64 arrays that hold `width`-bit values.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Scaling
from strop.importers.tflite.quantized import every_value, fixed_point, round_away, single
from strop.ir.expr import Table
from strop.ir.types import F32, F64, I16, I64, Array, DType

Function: TypeAlias = Callable[[Array], Array]


def sampled(function: Function, source: Scaling, result: Scaling) -> Array:
    """A function of float32: computed for each 8-bit value, or interpolated between 513 points for 16 bits."""
    with np.errstate(all="ignore"):
        if source.dtype == I16:
            return _interpolated(function, source, result)
        real = (every_value(source.dtype) - source.zero_point).astype(F32) * source.scale
        steps = round_away(function(real) * single(1 / result.scale))
        return np.where(np.isnan(steps), -math.inf, steps + result.zero_point)


def exactly(function: Function) -> Function:
    """The correctly rounded float32 form of a function, which NumPy's own is not."""
    return lambda x: function(x.astype(F64)).astype(F32)


def _interpolated(function: Function, source: Scaling, result: Scaling, precision: DType = F32) -> Array:
    (low, high), (least, greatest) = (
        np.array([-32768 - s.zero_point, 32767 - s.zero_point], precision) * s.scale for s in (source, result)
    )
    step, gain = (high - low) / 512, 65536 / (greatest - least)
    points = low + np.arange(513, dtype=precision) * step
    exact = function(points) * gain
    knots = round_away(exact)
    chord = round_away((exact[1:] + knots[:-1].astype(precision)) / 2)
    knots[:-1] -= round_away((chord - round_away(function(points[:-1] + step / 2) * gain)) / 2)
    knots = np.clip(np.nan_to_num(knots, nan=-32768), -32768, 32767).astype(I64)
    return np.ravel(knots[:-1, None] + (np.diff(knots).astype(I16)[:, None] * np.arange(128) + 64 >> 7)).astype(I16)


@functools.cache
def softmax_of_int16() -> tuple[Table, Table]:
    """exp(x) on [-10, 0] and 1 / (1 + x) on [0, 1]."""
    fraction = Scaling(2 / 65535, 0, I16)
    exp = _interpolated(np.exp, Scaling(10 / 65535, 32767, I16), fraction, F64)
    return Table(exp), Table(_interpolated(lambda x: 1 / (1 + x), Scaling(1 / 65535, -32768, I16), fraction, F64))


def _product(a: Any, b: Any, width: int) -> Array:
    return np.asarray(np.minimum(a * b + 2 ** (width - 2) >> width - 1, 2 ** (width - 1) - 1))


def _shifted(x: Any, bits: int, width: int) -> Array:
    """Times 2**bits: saturating, or rounding ties away from zero."""
    if bits >= 0:
        return np.asarray(np.clip(x << bits, -(2 ** (width - 1)), 2 ** (width - 1) - 1))
    return np.asarray(x + 2 ** (-bits - 1) - (x < 0) >> -bits)


def _fixed(real: float, width: int, integer_bits: int = 0) -> int:
    in_32_bits = np.int64(round(real * 2 ** (31 - integer_bits)))
    return int(_shifted(in_32_bits, width - 32, 32))


def exp_of_negative(x: Array, integer_bits: int, width: int = 32) -> Array:
    """A Taylor series on the last quarter, then one factor for each higher bit."""
    product, fraction_bits = functools.partial(_product, width=width), width - 1 - integer_bits
    quarter, one = 1 << fraction_bits - 2, 2 ** (width - 1) - 1
    last_quarter = (x & quarter - 1) - quarter
    t = _shifted(last_quarter, integer_bits, width) + 2 ** (width - 4)
    square = product(t, t)
    higher = product(_shifted(product(square, square), -2, width) + product(square, t), _fixed(1 / 3, width))
    centre = _fixed(math.exp(-1 / 8), width)
    result = np.minimum(centre + product(centre, t + _shifted(higher + square, -1, width)), one)
    for power in range(-2, min(integer_bits, 5)):
        factor = _fixed(math.exp(-(2.0**power)), width)
        result = np.where((last_quarter - x) >> fraction_bits + power & 1, product(result, factor), result)
    return np.where(x == 0, one, np.where(x < -32 << fraction_bits, 0, result))


def _two_over_one_plus(x: Array) -> Array:
    """From 16-bit Q0 to Q2."""
    half = (x + 2**15) >> 1
    estimate = _fixed(48 / 17, 16, 2) + _product(half, _fixed(-32 / 17, 16, 2), 16)
    for _ in range(3):
        estimate = estimate + _shifted(_product(estimate, 2**13 - _product(half, estimate, 16), 16), 2, 16)
    return np.asarray(estimate)


@functools.cache
def gate_sigmoid() -> Table:
    """As an integer LSTM computes it, from 16-bit Q3 to Q0."""
    x = every_value(I16)
    positive = _shifted(_two_over_one_plus(exp_of_negative(-abs(x), 3, 16)), 1, 16)
    return Table(np.where(x == 0, 2**14, np.where(x > 0, positive, 2**15 - 1 - positive)).astype(I16))


@functools.cache
def gate_tanh(integer_bits: int) -> Table:
    """As an integer LSTM computes it, from 16 bits to Q0."""
    x = every_value(I16)
    estimate = _two_over_one_plus(exp_of_negative(-abs(x), integer_bits + 1, 16))
    return Table((np.sign(x) * _shifted(estimate - 2**13, 2, 16)).astype(I16))


@functools.cache
def _sigmoid_knots() -> Array:
    """The sigmoid at multiples of 1/24, each moved to halve the error of the chords between them."""
    exact = 65536 / (1 + np.exp(-np.arange(-1, 257) / 24))
    knots = round_away(exact[1:-1] - np.diff(exact, 2) / 16).astype(I64)
    knots[-1] = 65535
    return knots


def sigmoid_or_tanh_of_int16(scale: float, tanh: bool) -> Array:
    """Both interpolate in one table, since tanh(x) = 2 sigmoid(2x) - 1."""
    shift = min(max(14 - math.floor(math.log2(scale * 3 * 4096 / 32767 * 32768)), 0), 31)
    x = every_value(I16) * min(int(scale * 3 * 4096 * 2**shift), 2**31) + (1 << shift >> 1) >> shift
    bits, knots = 8 if tanh else 9, _sigmoid_knots()
    knot, beyond = np.minimum(abs(x) >> bits, 254), abs(x) % 2**bits
    between = (knots[knot] << bits) + beyond * (knots[knot + 1] - knots[knot])
    positive = np.where(abs(x) >> bits < 255, between, 0xFFFF << 8 if tanh else 0x7FFF << 10)
    mirrored = np.where(x >= 0, positive, (1 << 16 + bits) - 1 - positive)
    return np.asarray(mirrored - 2**23 + 2**7 >> 8 if tanh else mirrored + 2**9 >> 10)


def hard_swish(source: Scaling, result: Scaling) -> Array:
    def factor(scale: float) -> tuple[int, int]:
        multiplier, shift = map(int, fixed_point(single(source.scale / 128 / scale)))
        return min(multiplier + 2**15 >> 16, 2**15 - 1), shift

    (to_result, result_shift), (to_ramp, ramp_shift) = factor(result.scale), factor(3 / 32768)
    require(result_shift <= 0, "its scales are too far apart")
    x = (every_value(source.dtype) - source.zero_point) * 128
    ramp = _shifted(_product(_shifted(x, max(ramp_shift - 1, 0), 16), to_ramp, 16), min(ramp_shift, 1), 16)
    gated = (ramp + 2**15 >> 1) * _product(x, to_result, 16)
    return _shifted(np.sign(gated) * (abs(gated) >> 15), result_shift, 16) + result.zero_point


def softmax_exponents(dtype: Any, scale: float) -> tuple[Array, Array]:
    """For each wrapped 8-bit distance below the greatest input: the exponent in Q5, and whether it counts."""
    multiplier, shift = map(int, fixed_point(min(scale * 2**25, 2**30 - 0.5)))
    distance, shift = every_value(dtype) % 256, max(shift + 1, 0)
    counts = distance <= 31 * 2**26 >> shift
    return _product(-distance * counts << shift, multiplier, 32), counts
