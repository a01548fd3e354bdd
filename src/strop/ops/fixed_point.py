"""Element-wise fixed-point arithmetic. Qn is an int32 with n integer bits and 31 - n fractional ones."""

from dataclasses import dataclass

from strop.ir.expr import Expr, Operand, clamp, const, limits, maximum, minimum, rescale, round_away, where
from strop.ir.primitives import Rounding
from strop.ir.types import F32, F64, I32, I64, DType
from strop.ops.base import Elementwise

_ALMOST_ONE = 2**31 - 1
_SQRT_HALF = 1518500250


@dataclass(frozen=True)
class Rescale(Elementwise):
    """`(x - zero_point) << headroom` as an int32, scaled as `primitives.rescale` does, with two roundings."""

    zero_point: int
    headroom: int
    multiplier: int
    shift: int

    def expression(self, x: Expr) -> Expr:
        centred = x.cast(I32) - self.zero_point
        if self.multiplier == 2**30 and self.headroom + self.shift >= 1:
            return centred << (self.headroom + self.shift - 1)
        return rescale(centred << self.headroom, self.multiplier, self.shift, Rounding.TWICE)


@dataclass(frozen=True)
class RequantizeWide(Elementwise):
    """Scales an int64 sum by `multiplier / 2**shift`, with ties up."""

    zero_point: int
    low: int
    high: int
    to: DType

    def expression(self, x: Expr, multiplier: Expr, shift: Expr) -> Expr:
        scaled = ((x * multiplier) >> (shift - 1)) + 1 >> 1
        return clamp(scaled + self.zero_point, self.low, self.high).cast(self.to)


@dataclass(frozen=True)
class RoundTo(Elementwise):
    """A float as the nearest integer, ties away from zero, plus `zero_point`, within bounds. NaN gives `low`."""

    zero_point: int
    low: int
    high: int
    to: DType

    def expression(self, x: Expr) -> Expr:
        low, high = self.low - self.zero_point, self.high - self.zero_point
        if x.dtype == F32 and high > 2**24:
            x = x.cast(F64)
        inside = where(x >= low, minimum(x, high), low)
        return (round_away(inside).cast(I32) + self.zero_point).cast(self.to)


@dataclass(frozen=True)
class ShiftRounding(Elementwise):
    """`x / 2**bits` to the nearest integer, ties away from zero."""

    bits: int

    def expression(self, x: Expr) -> Expr:
        return _shifted_down(x, self.bits)


class DivideRounding(Elementwise):
    """An integer over a positive one, to the nearest, ties away from zero."""

    def expression(self, x: Expr, by: Expr) -> Expr:
        half = by >> 1
        return where(x < 0, x - half, x + half) / by


class ShiftLeft(Elementwise):
    def expression(self, x: Expr, bits: Expr) -> Expr:
        return x << clamp(bits, 0, 8 * x.dtype.itemsize - 1)


class ShiftRight(Elementwise):
    """A count outside the type's width acts as the nearest one inside it."""

    def expression(self, x: Expr, bits: Expr) -> Expr:
        return x >> clamp(bits, 0, 8 * x.dtype.itemsize - 1)


class LeadingZeros(Elementwise):
    """Of a positive int32."""

    def expression(self, x: Expr) -> Expr:
        return _leading_zeros(x)


class FixedReciprocal(Elementwise):
    """In Q0, the reciprocal of a positive int32 whose leading one stands for 1."""

    def expression(self, x: Expr) -> Expr:
        return _one_over_one_plus((x << _leading_zeros(x)) & _ALMOST_ONE)


@dataclass(frozen=True)
class FixedRsqrt(Elementwise):
    """One part of 1 / sqrt(x) for an int32: the shift for `primitives.rescale`, or else the multiplier."""

    shift: bool

    def expression(self, x: Expr) -> Expr:
        large = (x >= 2**29).cast(I32)
        reduced = maximum(x >> large * 2, 2)
        pairs = (_leading_zeros(reduced) - 1 >> 1) - 1
        right = large + 11 - pairs
        if self.shift:
            return where(x <= 1, 0, -maximum(right, 0))
        half = _shifted_down(reduced << pairs * 2 >> 1, 1)
        root = const(2**28, I32)
        for _ in range(5):  # Newton's method in Q3
            cube = _shifted_up(_product(_product(root, root), root), 6)
            root = _shifted_up(_product(root, 3 * 2**27) - _product(cube, half), 3)
        return where(x <= 1, _ALMOST_ONE, _product(root, _SQRT_HALF) << maximum(-right, 0))


class FixedLog(Elementwise):
    """In Q5, the natural logarithm of a Q12 number that is at least 1."""

    def expression(self, x: Expr) -> Expr:
        # x is r * 2**power, with r within a factor of 2**0.25 of 2**-0.25. Then a rational function of r.
        fourth_root, quarter = 1805811301, 2**23
        spare, spare_scaled = _leading_zeros(x) - 1, _leading_zeros(_product(x, _SQRT_HALF)) - 1
        r = minimum(_shifted_up(_product(x << spare, _SQRT_HALF), 1), _shifted_up(x, spare_scaled))
        power = maximum((11 - spare << 25) + quarter, (12 - spare_scaled << 25) - quarter)
        mean, step = (r.cast(I64) + (fourth_root + 1) >> 1).cast(I32), (r - fourth_root) * 2
        square = _product(abs(step), abs(step))
        above = _product(step, r) + _product(_product(step, square), 117049297)
        below = _product(step + 1057819769 + _product(square, 127690142), mean) + _product(step, 638450708)
        return _shifted_up(
            _product(power, 1488522236) + _product(_shifted_down(above, 6), _one_over_one_plus(below)), 1
        )


def _product(x: Expr, positive: Operand) -> Expr:
    """The high half of twice the product."""
    return rescale(x, positive, 0, Rounding.ONCE)


def _shifted_down(x: Expr, bits: int) -> Expr:
    return x + (1 << bits - 1) - (x < 0).cast(x.dtype) >> bits if bits else x


def _shifted_up(x: Expr, bits: Expr | int) -> Expr:
    """Saturating."""
    return clamp(x.cast(I64) << (bits if isinstance(bits, int) else bits.cast(I64)), *limits(I32)).cast(I32)


def _leading_zeros(x: Expr) -> Expr:
    count = const(31, I32)
    for step in (16, 8, 4, 2, 1):
        bits = (x >= 1 << step).cast(I32) * step
        x, count = x >> bits, count - bits
    return count


def _one_over_one_plus(x: Expr) -> Expr:
    """Of a Q0 number in [0, 1), by three steps of Newton's method in Q2."""
    half = (x >> 1) + 2**30
    estimate = _product(const(-1010580540, I32), half) + 1515870810  # 48/17 - 32/17 * half
    for _ in range(3):
        estimate += _product(2**29 - _product(estimate, half), estimate) * 4
    return where(estimate >= 2**30, _ALMOST_ONE, estimate * 2)
