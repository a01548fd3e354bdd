"""Arithmetic, comparisons and functions of one number."""

import functools
import math

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.types import F64
from strop.ops import arithmetic as a
from strop.ops import elementary as e
from strop.ops import functions as f

_ONE_FOR_ONE: dict[str, Op] = {
    **{
        type(op).__name__: op
        for op in (
            *(a.Add(), a.Sub(), a.Mul(), a.Div(), a.Neg(), a.Abs(), a.And(), a.Or(), a.Xor(), a.Not()),
            *(a.Equal(), a.Less(), a.Greater(), e.Sign(), f.Floor(), f.Ceil(), f.Round(), f.Sqrt(), f.Erf()),
            *(f.Exp(), f.Log(), e.Expm1(), e.Log1p(), f.Sigmoid(), e.Softplus(), f.HardSwish(), f.PRelu()),
            *(f.Sin(), f.Cos(), e.Tan(), e.Asin(), e.Acos(), e.Atan()),
            *(e.Sinh(), e.Cosh(), f.Tanh(), e.Asinh(), e.Acosh(), e.Atanh()),
        )
    },
    "LessOrEqual": a.LessEqual(),
    "GreaterOrEqual": a.GreaterEqual(),
    "BitwiseAnd": a.And(),
    "BitwiseOr": a.Or(),
    "BitwiseXor": a.Xor(),
    "BitwiseNot": a.Not(),
    "Where": a.Select(),
    "Relu": a.Clamp(0, math.inf),
}
_VARIADIC: dict[str, Op] = {"Sum": a.Add(), "Mean": a.Add(), "Min": a.Minimum(), "Max": a.Maximum()}


@lowers(*_ONE_FOR_ONE)
def one_for_one(b: NodeBuilder, *inputs: Value) -> Value:
    return b.add(_ONE_FOR_ONE[b.operation.operator], *inputs)


@lowers(*_VARIADIC)
def variadic(b: NodeBuilder, *inputs: Value) -> Value:
    result = functools.reduce(functools.partial(b.add, _VARIADIC[b.operation.operator]), inputs)
    return b.add(a.Div(), result, len(inputs)) if b.operation.operator == "Mean" else result


@lowers("Reciprocal")
def reciprocal(b: NodeBuilder, x: Value) -> Value:
    return b.add(a.Div(), 1, x)


@lowers("Pow")
def power(b: NodeBuilder, x: Value, exponent: Value) -> Value:
    if x.dtype.kind == "f":
        if exponent.data is not None and exponent.shape == () and exponent.data == 2:
            return b.add(a.Mul(), x, x)
        return b.add(f.Pow(), x, b.cast(exponent, x.dtype))
    result = b.cast(b.add(f.Pow(), b.cast(x, F64), b.cast(exponent, F64)), x.dtype)
    if exponent.type.size == 1:  # ONNX Runtime multiplies squares and cubes out, which keeps the bits beyond 2**53
        square = b.add(a.Mul(), x, x)
        for degree, exact in ((2, square), (3, b.add(a.Mul(), square, x))):
            result = b.add(a.Select(), b.add(a.Equal(), exponent, degree), exact, result)
    return result


@lowers("Mod")
def modulo(b: NodeBuilder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return b.add(a.Remainder(floored=not fmod), x, y)


@lowers("BitShift")
def bit_shift(b: NodeBuilder, x: Value, count: Value, *, direction: str) -> Value:
    return b.add(e.Shift(b.choose("direction", direction, {"LEFT": True, "RIGHT": False})), x, count)


@lowers("IsNaN")
def is_nan(b: NodeBuilder, x: Value) -> Value:
    return b.add(a.NotEqual(), x, x)


@lowers("IsInf")
def is_infinite(b: NodeBuilder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    negative = b.add(a.Equal(), x, -math.inf if detect_negative else math.nan)
    return b.add(a.Or(), negative, b.add(a.Equal(), x, math.inf if detect_positive else math.nan))


@lowers("Clip")
def clip(
    b: NodeBuilder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Value:
    if all(bound is None or bound.data is not None for bound in (low, high)):
        return b.add(a.Clamp(b.number(low) if low else min, b.number(high) if high else max), x)
    x = b.add(a.Maximum(), x, b.reshape(low, ())) if low else x
    return b.add(a.Minimum(), x, b.reshape(high, ())) if high else x
