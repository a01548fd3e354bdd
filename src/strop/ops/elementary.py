"""The rarer element-wise functions, each written with the primitives so as to stay accurate near zero."""

import functools
import math
from dataclasses import dataclass

from strop.errors import require
from strop.ir.expr import Expr, apply, const, maximum, where
from strop.ir.types import BOOL, F32, DType
from strop.ops.base import Elementwise


def _log1p(x: Expr) -> Expr:
    whole = x + 1  # the factor undoes the rounding of this sum
    return where(whole.equals(1), x, apply("log", whole) * where(abs(x) < 0.5, x / (whole - 1), 1))


def _expm1(x: Expr) -> Expr:
    half = apply("tanh", x * 0.5)
    return where(abs(x) < 0.5, half * 2 / (1 - half), apply("exp", x) - 1)


_ACOS_FITTED = (
    -0.00123709418,
    0.00658120107,
    -0.016965917,
    0.0308085714,
    -0.0501451461,
    0.0889741229,
    -0.214598496,
    1.5707963,
)
"""A least-squares fit of `acos(x) / sqrt(1 - x)` over [0, 1], highest power first, good to 2e-8."""


def _other_side(x: Expr) -> Expr:
    return apply("sqrt", (1 - x) * (x + 1))


class Log1p(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return _log1p(x)


class Expm1(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return _expm1(x)


class Softplus(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return maximum(x, 0) + _log1p(apply("exp", -abs(x)))


class Tan(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("sin", x) / apply("cos", x)


class Asin(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("atan2", x, _other_side(x))


class Acos(Elementwise):
    def expression(self, x: Expr) -> Expr:
        if x.dtype != F32:
            return apply("atan2", _other_side(x), x)
        angle = apply("sqrt", 1 - abs(x)) * functools.reduce(
            lambda total, c: total * abs(x) + c, _ACOS_FITTED[1:], const(_ACOS_FITTED[0], F32)
        )
        return where(x < 0, math.pi - angle, angle)


class Atan(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("atan2", x, 1)


class Sinh(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("tanh", x) * Cosh().expression(x)


class Cosh(Elementwise):
    def expression(self, x: Expr) -> Expr:
        root = apply("exp", abs(x) * 0.5)  # exp(x) overflows a little before cosh(x) does
        return root * 0.5 * root + 0.5 / root / root


class Asinh(Elementwise):
    def expression(self, x: Expr) -> Expr:
        size = abs(x)
        near = _log1p(size + size * size / (apply("sqrt", size * size + 1) + 1))
        result = where(size < 1e9, near, apply("log", size) + math.log(2))
        return where(x < 0, -result, result)


class Acosh(Elementwise):
    def expression(self, x: Expr) -> Expr:
        near = _log1p(x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1))
        return where(x < 1e9, near, apply("log", x) + math.log(2))


class Atanh(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return (_log1p(x) - _log1p(-x)) * 0.5


class Sign(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


@dataclass(frozen=True)
class Shift(Elementwise):
    """A count that is negative, or not below the width, shifts every bit out."""

    left: bool

    def expression(self, x: Expr, count: Expr) -> Expr:
        last = 8 * x.dtype.itemsize - 1
        inside = (count >= 0) & (count <= last)
        shifted = apply("shl" if self.left else "shr", x, where(inside, count, last))
        return shifted if x.dtype.kind == "i" and not self.left else where(inside, shifted, 0)


@dataclass(frozen=True)
class BitCast(Elementwise):
    to: DType

    def expression(self, x: Expr) -> Expr:
        require(x.dtype.itemsize == self.to.itemsize, f"{x.dtype} and {self.to} differ in width")
        if BOOL in (x.dtype, self.to):
            return x.differs(0) if self.to == BOOL else x.cast(self.to)
        return x.bitcast(self.to)
