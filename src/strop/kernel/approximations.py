"""The elementary functions, written with arithmetic alone so that they vectorise and need no maths library.

Each is within a few units in the last place, but a float64 power only to about 1e-13. The float32 polynomials of exp,
tanh and erf are weighted least-squares fits over the ranges that the code reduces its argument to. The others are
Taylor series.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from strop.ir.expr import Expr, Table, apply, clamp, const, lookup, maximum, minimum, where
from strop.ir.types import F32, F64, I32, I64, U32, U64, DType

_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058277e-4
_BITS = {F32: I32, F64: I64}
_FRACTION_BITS = {F32: 23, F64: 52}
_BIAS = {F32: 127, F64: 1023}


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = apply("fma", total, x, coefficient)
    return total


def _bits(x: Expr) -> Expr:
    return x.bitcast(_BITS[x.dtype])


def _negated_if(condition: Expr, x: Expr) -> Expr:
    return where(condition, -x, x)


def rounded(kind: str, x: Expr) -> Expr:
    """floor, ceil, trunc or rint, for a processor with no instruction for them."""
    large, negative = 2.0 ** _FRACTION_BITS[x.dtype], _bits(x) < 0
    size = abs(x)
    nearest = where(size < large, size + large - large, size)
    down, up = where(nearest > size, nearest - 1, nearest), where(nearest < size, nearest + 1, nearest)
    sizes = {"rint": nearest, "trunc": down, "floor": where(negative, up, down), "ceil": where(negative, down, up)}
    return _negated_if(negative, sizes[kind])


_EXP_FITTED = (1, 1, 0.5, 0.166665768, 0.0416664646, 0.00836320979, 0.00139336873)


def exp(x: Expr) -> Expr:
    dtype, fraction = x.dtype, _FRACTION_BITS[x.dtype]
    rounder = const(1.5 * 2**fraction, dtype)  # adding this leaves the nearest whole number in a float's low bits
    vanishes = x < (-104 if dtype == F32 else -746)
    x = minimum(where(vanishes, 0, x), 89 if dtype == F32 else 710)
    shifted = apply("fma", x, 1 / math.log(2), rounder)
    whole, n = shifted - rounder, _bits(shifted) - _bits(rounder)
    r = apply("fma", whole, -_LN2_LOW, apply("fma", whole, -_LN2_HIGH, x))
    near_one = _polynomial(r, _EXP_FITTED if dtype == F32 else [1 / math.factorial(k) for k in range(14)])
    first, second = (((half + _BIAS[dtype]) << fraction).bitcast(dtype) for half in (n >> 1, n - (n >> 1)))
    return where(vanishes, 0, near_one * first * second)


def exp_of_negative(x: Expr) -> Expr:
    """`exp` of a float32 that is at most zero, with fewer steps. A result below the least normal number is zero."""
    rounder = const(1.5 * 2**23 + _BIAS[F32], F32)  # adding this leaves the result's exponent in the low bits
    shifted = apply("fma", x, 1 / math.log(2), rounder)
    whole = shifted - rounder
    r = apply("fma", whole, -_LN2_LOW, apply("fma", whole, -_LN2_HIGH, x))
    return where(x < -87, 0, _polynomial(r, _EXP_FITTED) * (_bits(shifted) << 23).bitcast(F32))


def logistic_of_negated(x: Expr) -> Expr:
    """`1 / (exp(x) + 1)` in float32, with fewer steps. A result below the least normal number is zero."""
    rounder = const(1.5 * 2**23 + _BIAS[F32], F32)  # as above; from 88.4 on, the power of two is infinite
    x = clamp(x, -87, 89)
    shifted = apply("fma", x, 1 / math.log(2), rounder)
    whole = shifted - rounder
    r = apply("fma", whole, -_LN2_LOW, apply("fma", whole, -_LN2_HIGH, x))
    return 1 / apply("fma", _polynomial(r, _EXP_FITTED), (_bits(shifted) << 23).bitcast(F32), 1)


def shortened(node: Expr) -> Expr | None:
    """A cheaper form of a whole function, if the node is one that has any."""
    if node.kind == "div" and node.dtype == F32 and node.args[1].kind == "add":
        one, (power, addend) = const(1, F32), node.args[1].args
        if node.args[0] is one and addend is one and power.kind == "exp":
            return logistic_of_negated(power.args[0])
    if node.kind == "select" and node.dtype == F32 and node.args[1].kind == "exp":
        condition, (x,), otherwise = node.args[0], node.args[1].args, node.args[2]
        if condition is (x < 0):
            return where(condition, exp_of_negative(x), otherwise)
    return None


def log(x: Expr) -> Expr:
    """A subnormal is read from its bits, since arithmetic would take it for zero and its logarithm is far from that."""
    dtype, fraction = x.dtype, _FRACTION_BITS[x.dtype]
    smallest_normal, root_half = _bits(const(2.0 ** (1 - _BIAS[dtype]), dtype)), _bits(const(math.sqrt(0.5), dtype))
    subnormal, large = _bits(x) < smallest_normal, const(2.0**fraction, dtype)
    units = (_bits(x) | _bits(large)).bitcast(dtype) - large
    bits = _bits(where(subnormal, units, x)) - root_half
    mantissa = ((bits & (1 << fraction) - 1) + root_half).bitcast(dtype)
    exponent = (bits >> fraction).cast(I32).cast(dtype) - where(subnormal, const(_BIAS[dtype] + fraction - 1, dtype), 0)
    s = (mantissa - 1) / (mantissa + 1)
    near_zero = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(5 if dtype == F32 else 11)])
    usual = apply("fma", exponent, _LN2_HIGH, apply("fma", exponent, _LN2_LOW, near_zero))
    unusual = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((_bits(x) > 0) & (x < math.inf), usual, unusual)


def _odd_ratio(x: Expr, limit: float, above: Sequence[float], below: Sequence[float]) -> Expr:
    """A function that is exactly -1 or 1 from `limit` on, so that Gelu of a mask such as -1e9 is zero."""
    near = clamp(x, -limit, limit)
    ratio = near * _polynomial(near * near, above) / _polynomial(near * near, below)
    return clamp(where(abs(x) < limit, ratio, x), -1, 1)


def tanh(x: Expr) -> Expr:
    if x.dtype == F32:
        above = (1, 0.133797297, 0.00349404807, 2.05836865e-05, 1.33193252e-08)
        return _odd_ratio(x, 9.02, above, (1, 0.46713045, 0.0258711257, 0.000328311419, 7.76212966e-07))
    twice = minimum(abs(x), 20) * 2
    series = twice * _polynomial(twice, [1 / math.factorial(k + 1) for k in range(15)])
    exp_minus_one = where(twice < 0.5, series, exp(twice) - 1)
    return _negated_if(_bits(x) < 0, exp_minus_one / (exp_minus_one + 2))


def erf(x: Expr) -> Expr:
    above = (1.12837915, 0.190404709, 0.0527484945, 0.00376554173, 0.000284881055, 2.05010158e-06)
    return _odd_ratio(x, 3.92, above, (1, 0.502074521, 0.114108388, 0.0149690673, 0.00116251723, 3.80917747e-05))


def power(x: Expr, y: Expr) -> Expr:
    """In float64, where rounding leaves a float32 result exact if it can be. Special values are as in C."""
    size, exponent = abs(x).cast(F64), y.cast(F64)
    result = exp(log(size) * exponent)
    if x.dtype == F64:  # integer powers come this way, and are then truncated
        halves = abs(exponent) * 2
        count, product, factor = halves.cast(I32), const(1, F64), size
        for bit in range(1, 8):
            product, factor = where((count & 1 << bit).equals(0), product, product * factor), factor * factor
        product = where((count & 1).equals(0), product, product * apply("sqrt", size))
        small = (halves < 256) & apply("trunc", halves).equals(halves)
        result = where(small, where(exponent < 0, 1 / product, product), result)
    result = where(size.equals(1), 1, result).cast(x.dtype)
    whole = apply("trunc", y).equals(y)
    odd = whole & apply("trunc", y * 0.5).differs(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return where(y.equals(0), 1, where(undefined, math.nan, _negated_if(odd & (_bits(x) < 0), result)))


def atan2(y: Expr, x: Expr) -> Expr:
    least, most = minimum(abs(y), abs(x)), maximum(abs(y), abs(x))
    slope = where(most.equals(0), 0, where(least.equals(most), 1, least / most))
    steep = slope > math.tan(math.pi / 8)
    t = where(steep, (slope - 1) / (slope + 1), slope)
    angle = t * _polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(9 if x.dtype == F32 else 20)])
    angle = where(steep, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return _negated_if(_bits(y) < 0, where(_bits(x) < 0, math.pi - angle, angle))


_LOW_BITS = 27
"""A float64's mantissa is multiplied in two parts, of which the lower has this many bits."""


@functools.cache
def _turn_tables(dtype: DType) -> tuple[Table, Table]:
    """For each stored exponent, the fraction of a turn in one unit in the last place: 64 bits, and 32 more."""
    precision = 1300

    def arccot(n: int) -> int:
        return sum((-1) ** (k // 2) * ((1 << precision) // (k * n**k)) for k in range(1, precision // 2, 2))

    turns_per_radian = (1 << 2 * precision) // (32 * arccot(5) - 8 * arccot(239))  # Machin's formula for pi
    exponents = range(2 * _BIAS[dtype] + 2 + _LOW_BITS)
    fractions = [turns_per_radian >> precision - 96 - (e - _BIAS[dtype] - _FRACTION_BITS[dtype]) for e in exponents]
    high, low = [fraction >> 32 & 2**64 - 1 for fraction in fractions], [fraction % 2**32 for fraction in fractions]
    return Table(np.array(high, U64)), Table(np.array(low, U32))


def _sine(size: Expr, quarter_turns: int) -> Expr:
    """sin(size + quarter_turns * pi / 2). Whole turns drop out of an integer product, so any size is accurate."""
    dtype, fraction, (high, low) = size.dtype, _FRACTION_BITS[size.dtype], _turn_tables(size.dtype)
    exponent = (_bits(size) >> fraction).cast(I32)
    mantissa = (_bits(size) & (1 << fraction) - 1 | 1 << fraction).cast(U64)

    def turns_of(units: Expr, exponent: Expr) -> Expr:
        return units * lookup(high, exponent) + (units * lookup(low, exponent).cast(U64) >> 32)

    turns = turns_of(mantissa & (1 << _LOW_BITS) - 1, exponent)
    if dtype == F64:
        turns += turns_of(mantissa >> _LOW_BITS, exponent + _LOW_BITS)
    quadrant = turns + 2**61 >> 62
    rest = (turns - (quadrant << 62)).cast(I64)
    upper, lower = (rest >> 31).cast(I32).cast(F64), (rest & 2**31 - 1).cast(I32).cast(F64)
    small = size < 0.75
    r = where(small, size, (apply("fma", upper, 2.0**31, lower) * (2 * math.pi / 2**64)).cast(dtype))
    quadrant = where(small, 0, quadrant.cast(I32)) + quarter_turns
    terms = range(5 if dtype == F32 else 9)
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    cosine = _polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in terms])
    result = _negated_if((quadrant & 2).differs(0), where((quadrant & 1).equals(0), sine, cosine))
    return where(size < math.inf, result, math.nan)


NEAR = 2.0**20
"""`near_sine` holds below this size."""


def near_sine(x: Expr, is_cosine: bool) -> Expr:
    """The sine or cosine of a float32, in far fewer steps. Half turns are taken off in float64."""
    rounder, offset = const(1.5 * 2**23, F32), 0.5 * is_cosine
    shifted = apply("fma", x, 1 / math.pi, offset) + rounder
    halves, pi_high = (shifted - rounder - offset).cast(F64), float(np.float32(math.pi))
    rest = apply("fma", halves, -pi_high, x.cast(F64))
    r = apply("fma", halves, pi_high - math.pi - math.sin(math.pi), rest).cast(F32)
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    sine = (_bits(clamp(sine, -1, 1)) ^ _bits(shifted) << 31).bitcast(F32)
    return sine if is_cosine else where(x.equals(0), x, sine)


def sin(x: Expr) -> Expr:
    return _negated_if(_bits(x) < 0, _sine(abs(x), 0))


def cos(x: Expr) -> Expr:
    return _sine(abs(x), 1)


_FOR_BOTH_TYPES: dict[str, Callable[..., Expr]] = {
    "exp": exp, "log": log, "tanh": tanh, "sin": sin, "cos": cos, "pow": power, "atan2": atan2,
}  # fmt: skip
APPROXIMATIONS: dict[tuple[str, DType], Callable[..., Expr]] = {
    ("erf", F32): erf,
    **{(kind, dtype): function for kind, function in _FOR_BOTH_TYPES.items() for dtype in (F32, F64)},
}
