"""Float formats that no kernel stores, such as bfloat16 and float8. Their values are held in float32."""

import math
from dataclasses import dataclass

from strop.errors import require
from strop.ir.expr import Expr, apply, clamp, where
from strop.ir.types import F32, U32
from strop.ops.base import Elementwise

_FRACTION_BITS, _LEAST_EXPONENT = 23, -126
"""Those of float32."""


@dataclass(frozen=True)
class FloatFormat:
    """`least_exponent` is that of the least normal number. Without infinities, what is too large becomes NaN."""

    fraction_bits: int
    least_exponent: int
    greatest: float
    has_infinities: bool


@dataclass(frozen=True)
class RoundToFormat(Elementwise):
    """Rounds float32 to the nearest value of a format, with ties to even. `saturate` stops at its greatest value."""

    format: FloatFormat
    saturate: bool

    def expression(self, x: Expr) -> Expr:
        require(x.dtype == F32, f"only float32 can be rounded to a narrower format, not {x.dtype}")
        to = self.format
        x = clamp(x, -to.greatest, to.greatest) if self.saturate else x
        bits, dropped = x.bitcast(U32), _FRACTION_BITS - to.fraction_bits
        raised = bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)
        rounded = ((raised >> dropped) << dropped).bitcast(F32)
        if to.least_exponent > _LEAST_EXPONENT:
            step = 2.0 ** (to.least_exponent - to.fraction_bits)
            rounded = where(abs(x) < 2.0**to.least_exponent, apply("rint", x * (1 / step)) * step, rounded)
        rounded = where(abs(rounded) > to.greatest, x * (math.inf if to.has_infinities else math.nan), rounded)
        return where(x.equals(x), rounded, x)
