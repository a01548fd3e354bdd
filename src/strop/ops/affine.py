"""The last step of quantising a float."""

from dataclasses import dataclass

from strop.ir.expr import Expr, apply, clamp
from strop.ir.types import I32, DType
from strop.ops.base import Elementwise


@dataclass(frozen=True)
class RoundToInteger(Elementwise):
    """Rounds with ties to even, adds a zero point and saturates, to a type of at most 16 bits."""

    to: DType
    low: int
    high: int

    def expression(self, x: Expr, zero_point: Expr) -> Expr:
        shifted = apply("rint", x) - (-zero_point.cast(I32)).cast(x.dtype)  # subtracting a constant zero is free
        return clamp(shifted, self.low, self.high).cast(I32).cast(self.to)
