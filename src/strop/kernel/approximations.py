"""float32 functions from additions, products and one division, so that they vectorise. Each is within 4e-7.

The polynomials are weighted least-squares fits over the ranges that the code reduces its argument to.
"""

import math
from collections.abc import Callable, Sequence

from strop.ir.expr import Expr, apply, clamp, const, minimum, where
from strop.ir.types import F32, I32

_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
_ROUNDER = 1.5 * 2**23
"""Adding this leaves the nearest whole number in a float's low bits."""


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(coefficients[-1], F32)
    for coefficient in reversed(coefficients[:-1]):
        total = apply("fma", total, x, coefficient)
    return total


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 127) << 23).bitcast(F32)


def exp(x: Expr) -> Expr:
    vanishes = x < -104  # kept out of the arithmetic, since some processors are slow to underflow
    x = minimum(where(vanishes, 0, x), 89)
    rounded = apply("fma", x, 1 / math.log(2), _ROUNDER)
    whole, n = rounded - _ROUNDER, rounded.bitcast(I32) - const(_ROUNDER, F32).bitcast(I32)
    r = apply("fma", whole, -_LN2_LOW, apply("fma", whole, -_LN2_HIGH, x))
    near_one = _polynomial(r, (1, 1, 0.5, 0.166665768, 0.0416664646, 0.00836320979, 0.00139336873))
    return where(vanishes, 0, near_one * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1)))


def log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    root_half = const(math.sqrt(0.5), F32).bitcast(I32)
    bits = where(subnormal, x * 2.0**23, x).bitcast(I32) - root_half
    mantissa = ((bits & 0x7FFFFF) + root_half).bitcast(F32)
    exponent = (bits >> 23).cast(F32) - where(subnormal, const(23, F32), 0)
    s = (mantissa - 1) / (mantissa + 1)
    near_zero = s * _polynomial(s * s, (2, 2 / 3, 2 / 5, 2 / 7, 2 / 9))
    usual = apply("fma", exponent, _LN2_HIGH, apply("fma", exponent, _LN2_LOW, near_zero))
    return where((x > 0) & (x < math.inf), usual, where(x.equals(0), -math.inf, where(x < 0, math.nan, x)))


def _odd_ratio(x: Expr, limit: float, above: Sequence[float], below: Sequence[float]) -> Expr:
    """A function that reaches -1 and 1 at `limit`."""
    x = clamp(x, -limit, limit)
    return clamp(x * _polynomial(x * x, above) / _polynomial(x * x, below), -1, 1)


def tanh(x: Expr) -> Expr:
    above = (1, 0.133797297, 0.00349404807, 2.05836865e-05, 1.33193252e-08)
    return _odd_ratio(x, 9.02, above, (1, 0.46713045, 0.0258711257, 0.000328311419, 7.76212966e-07))


def erf(x: Expr) -> Expr:
    above = (1.12837915, 0.190404709, 0.0527484945, 0.00376554173, 0.000284881055, 2.05010158e-06)
    return _odd_ratio(x, 3.92, above, (1, 0.502074521, 0.114108388, 0.0149690673, 0.00116251723, 3.80917747e-05))


APPROXIMATIONS: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "log": log, "tanh": tanh, "erf": erf}
