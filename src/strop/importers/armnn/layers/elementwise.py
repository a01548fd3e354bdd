"""Activations, arithmetic, comparisons and changes of type."""

import math
from collections.abc import Callable

from strop.importers.armnn.site import Operand, Site, lowers
from strop.importers.tflite.quantized import clamped, range_of, tabulated
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.types import F32
from strop.ops import arithmetic as ops
from strop.ops import functions
from strop.ops.builder import constant
from strop.ops.elementary import Softplus

_UNARY: dict[str, Op] = {
    "Abs": ops.Abs(),
    "Ceil": functions.Ceil(),
    "Exp": functions.Exp(),
    "Floor": functions.Floor(),
    "Gelu": functions.Gelu(False),
    "HardSwish": functions.HardSwish(),
    "Log": functions.Log(),
    "Neg": ops.Neg(),
    "Rsqrt": functions.Rsqrt(),
    "Sigmoid": functions.Sigmoid(),
    "Sin": functions.Sin(),
    "SoftReLu": Softplus(),
    "Sqrt": functions.Sqrt(),
}
_OPERATIONS = {"Addition": "Add", "Subtraction": "Sub", "Multiplication": "Mul", "Division": "Div"}
_BINARY = {
    "Add": "ADD",
    "Sub": "SUB",
    "Mul": "MUL",
    "Div": "DIV",
    "Maximum": "MAXIMUM",
    "Minimum": "MINIMUM",
    "SqDiff": "SQUARED_DIFFERENCE",
    "Power": "POW",
    "Prelu": "PRELU",
}
_TESTS: dict[str, Op] = {
    "Equal": ops.Equal(),
    "NotEqual": ops.NotEqual(),
    "Greater": ops.Greater(),
    "GreaterOrEqual": ops.GreaterEqual(),
    "Less": ops.Less(),
    "LessOrEqual": ops.LessEqual(),
}


def _of_real_values(site: Site, function: Callable[[Value], Value]) -> Value:
    """A function of one input. For 8 bits, it is a table."""
    x = site.operand()

    def applied(value: Value) -> Value:
        return site.result(function(site.dequantized(Operand(value, x.quantization))))

    return tabulated(site.b, x.value, applied) if site.on_bytes() else applied(x.value)


@lowers("Activation")
def activation(site: Site) -> Value:
    b, name, a, c = site.b, site["Function"], site["A"], site["B"]
    low, high = (0, math.inf) if name == "ReLu" else (min(c, a), a)
    if name in ("ReLu", "BoundedReLu") and site.on_bytes() and site.keeps_scale():
        bounds = site.result(constant([low, high], F32)).data
        assert bounds is not None
        return clamped(b, site.stored(), *bounds.tolist())

    def elu(x: Value) -> Value:
        return b.add(functions.PRelu(), b.add(functions.Elu(), x), a)

    compound: dict[str, Callable[[Value], Value]] = {
        "ReLu": lambda x: b.add(ops.Clamp(low, high), x),
        "BoundedReLu": lambda x: b.add(ops.Clamp(low, high), x),
        "LeakyReLu": lambda x: b.add(functions.PRelu(), x, a),
        "Linear": lambda x: b.add(ops.Add(), b.add(ops.Mul(), x, a), c),
        "TanH": lambda x: b.add(ops.Mul(), b.add(functions.Tanh(), b.add(ops.Mul(), x, c)), a),
        "Square": lambda x: b.add(ops.Mul(), x, x),
        "Elu": elu,
    }
    return _of_real_values(site, compound.get(name) or (lambda x: b.add(site.choice("Function", _UNARY), x)))


@lowers("ElementwiseUnary", "Abs", "Rsqrt", "Floor")
def unary(site: Site) -> Value:
    if site.settings.get("Operation") == "LogicalNot":
        return site.b.add(ops.Not(), site.stored())
    op = _UNARY.get(site.kind) or site.choice("Operation", _UNARY)
    if site.numbers().dtype.kind != "f":
        return site.b.add(op, site.stored())
    return _of_real_values(site, lambda x: site.b.add(op, x))


@lowers("ElementwiseBinary", *_OPERATIONS, "Maximum", "Minimum", "Prelu")
def binary(site: Site) -> Value:
    kind = _BINARY.get(_OPERATIONS.get(site.kind, site.kind)) or site.choice("Operation", _BINARY)
    if kind in ("ADD", "SUB", "MUL") and site.on_bytes(2):
        return site.tflite(kind, site.operand(0), site.operand(1))
    return site.result(site.tflite(kind, site.numbers(0), site.numbers(1)))


@lowers("Comparison", "Equal", "Greater")
def compare(site: Site) -> Value:
    return site.b.add(_TESTS.get(site.kind) or site.choice("Operation", _TESTS), site.numbers(0), site.numbers(1))


@lowers("LogicalBinary")
def logical(site: Site) -> Value:
    op = site.choice("Operation", {"LogicalAnd": ops.And(), "LogicalOr": ops.Or()})
    return site.b.add(op, site.stored(0), site.stored(1))


@lowers("Quantize", "Dequantize")
def convert(site: Site) -> Value:
    return site.tflite("QUANTIZE", site.operand()) if site.on_bytes() else site.result(site.real())


@lowers("Cast")
def cast(site: Site) -> Value:
    """Scales play no part. A float is rounded down, and saturates."""
    x, dtype = site.stored(), site.output.dtype
    if x.dtype.kind == "f" and dtype.kind in "iu":
        x = site.b.add(functions.Floor(), site.b.cast(x, F32))
    if dtype.kind in "iu" and dtype.itemsize <= 2 and x.dtype != dtype:
        x = site.b.add(ops.Clamp(*range_of(dtype)), site.b.cast(x, F32))
    return site.b.cast(x, dtype)
