"""Element-wise arithmetic, comparison and conversion."""

from dataclasses import dataclass

from strop.errors import require
from strop.ir.expr import Expr, Table, apply, clamp, limits, lookup, maximum, minimum, rescale, where
from strop.ir.primitives import Rounding
from strop.ir.types import BOOL, I32, DType
from strop.ops.base import Elementwise


class Add(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a + b


class Sub(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a - b


class Mul(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a * b


class Div(Elementwise):
    """Integers truncate towards zero."""

    def expression(self, a: Expr, b: Expr) -> Expr:
        return a / b


class Minimum(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return minimum(a, b)


class Maximum(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return maximum(a, b)


class Equal(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a.equals(b)


class NotEqual(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a.differs(b)


class Less(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a < b


class LessEqual(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a <= b


class Greater(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a > b


class GreaterEqual(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a >= b


class And(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a & b


class Or(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a | b


class Xor(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        return a ^ b


class Not(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return ~x


class Neg(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return -x


class Abs(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return abs(x)


class Select(Elementwise):
    def expression(self, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        return where(condition, then, otherwise)


class FloorDiv(Elementwise):
    def expression(self, a: Expr, b: Expr) -> Expr:
        if a.dtype.kind == "f":
            return apply("floor", a / b)
        return a / b - _remainder_opposes(a, b).cast(a.dtype)


@dataclass(frozen=True)
class Remainder(Elementwise):
    """Takes the divisor's sign if `floored`, otherwise the dividend's."""

    floored: bool

    def expression(self, a: Expr, b: Expr) -> Expr:
        remainder = apply("rem", a, b)
        return where(_remainder_opposes(a, b), remainder + b, remainder) if self.floored else remainder


def _remainder_opposes(a: Expr, b: Expr) -> Expr:
    remainder = apply("rem", a, b)
    return remainder.differs(0) & ((remainder < 0) ^ (b < 0))


@dataclass(frozen=True)
class Cast(Elementwise):
    to: DType

    def expression(self, x: Expr) -> Expr:
        return x.differs(0) if self.to == BOOL else x.cast(self.to)


@dataclass(frozen=True)
class Clamp(Elementwise):
    """ReLU and its bounded relatives. A bound may be infinite."""

    low: float
    high: float

    def expression(self, x: Expr) -> Expr:
        least, greatest = limits(x.dtype)
        return clamp(x, max(self.low, least), min(self.high, greatest))


@dataclass(frozen=True)
class Lookup(Elementwise):
    """Any function of an 8-bit or 16-bit integer: the table's first entry is for the type's least value."""

    table: Table

    def expression(self, x: Expr) -> Expr:
        require(x.dtype.kind in "iu" and x.dtype.itemsize <= 2, f"a table cannot be indexed by {x.dtype}")
        return lookup(self.table, x.cast(I32) - limits(x.dtype)[0])


@dataclass(frozen=True)
class Requantize(Elementwise):
    """Fixed-point rescaling of int32 sums to a quantised type; multiplier and shift as in `primitives.rescale`."""

    rounding: Rounding
    zero_point: int
    low: int
    high: int
    to: DType

    def expression(self, x: Expr, multiplier: Expr, shift: Expr) -> Expr:
        scaled = rescale(x, multiplier, shift, self.rounding) + self.zero_point
        return clamp(scaled, self.low, self.high).cast(self.to)
