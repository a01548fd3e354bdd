"""The weights with which a resize blends neighbours."""

from dataclasses import dataclass

from strop.ir.expr import Expr, maximum, where
from strop.ops.base import Elementwise


class LinearWeight(Elementwise):
    """The weight of a neighbour at a distance, in linear interpolation."""

    def expression(self, offset: Expr) -> Expr:
        return maximum(1 - abs(offset), 0)


@dataclass(frozen=True)
class CubicWeight(Elementwise):
    """The weight of a neighbour at a distance, in Keys's cubic convolution with the coefficient `a`."""

    a: float

    def expression(self, offset: Expr) -> Expr:
        distance = abs(offset)
        near = ((self.a + 2) * distance - (self.a + 3)) * (distance * distance) + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * self.a
        return where(distance <= 1, near, where(distance < 2, far, 0))
