"""Element-wise functions of floats: activations and elementary functions."""

import math
from dataclasses import dataclass

from strop.ir.expr import Expr, apply, clamp, where
from strop.ir.types import F32
from strop.ops.base import Elementwise


class Exp(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("exp", x)


class Log(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("log", x)


class Sqrt(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("sqrt", x)


class Tanh(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("tanh", x)


class Erf(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("erf", x)


class Sin(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("sin", x)


class Cos(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("cos", x)


class Floor(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("floor", x)


class Ceil(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return apply("ceil", x)


class Round(Elementwise):
    """Ties go to even."""

    def expression(self, x: Expr) -> Expr:
        return apply("rint", x)


class Rsqrt(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return 1 / apply("sqrt", x)


class Pow(Elementwise):
    def expression(self, x: Expr, power: Expr) -> Expr:
        if power.kind == "const" and power.attribute in (1, 2, 3):
            return math.prod([x] * (int(power.attribute) - 1), start=x)
        if power.kind == "const" and x.dtype == F32 and abs(power.attribute) < 8 and power.attribute % 1:
            return apply("exp", apply("log", where(x.equals(-math.inf), math.inf, x)) * power)  # these vectorise
        return apply("pow", x, power)


class Atan2(Elementwise):
    def expression(self, y: Expr, x: Expr) -> Expr:
        return apply("atan2", y, x)


class Sigmoid(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return 1 / (apply("exp", -x) + 1)


class PRelu(Elementwise):
    """Leaky ReLU too, with a scalar slope."""

    def expression(self, x: Expr, slope: Expr) -> Expr:
        return where(x < 0, x * slope, x)


@dataclass(frozen=True)
class Elu(Elementwise):
    alpha: float = 1.0

    def expression(self, x: Expr) -> Expr:
        series = x + x * x * (x * (1 / 6) + 0.5)  # near zero, exp(x) - 1 would cancel
        return where(x < 0, where(x > -0.02, series, apply("exp", x) - 1) * self.alpha, x)


class HardSwish(Elementwise):
    def expression(self, x: Expr) -> Expr:
        return x * (clamp(x + 3, 0, 6) * (1 / 6))


@dataclass(frozen=True)
class Gelu(Elementwise):
    approximate: bool = False

    def expression(self, x: Expr) -> Expr:
        if self.approximate:
            return x * 0.5 * (apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
        return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)
