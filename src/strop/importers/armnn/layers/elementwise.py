"""Activations, arithmetic, comparisons and changes of type."""

import math
from collections.abc import Callable

from strop.importers.armnn.context import LayerContext, Operand, lowers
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


def _of_real_values(layer: LayerContext, function: Callable[[Value], Value]) -> Value:
    """A function of one input. For 8 bits, it is a table."""
    x = layer.operand()

    def applied(value: Value) -> Value:
        return layer.result(function(layer.dequantized(Operand(value, x.quantization))))

    return tabulated(layer.b, x.value, applied) if layer.on_bytes() else applied(x.value)


@lowers("Activation")
def activation(layer: LayerContext) -> Value:
    b, name, a, c = layer.b, layer["Function"], layer["A"], layer["B"]
    low, high = (0, math.inf) if name == "ReLu" else (min(c, a), a)
    if name in ("ReLu", "BoundedReLu") and layer.on_bytes() and layer.keeps_scale():
        bounds = layer.result(constant([low, high], F32)).data
        assert bounds is not None
        return clamped(b, layer.stored(), *bounds.tolist())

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
    return _of_real_values(layer, compound.get(name) or (lambda x: b.add(layer.choice("Function", _UNARY), x)))


@lowers("ElementwiseUnary", "Abs", "Rsqrt", "Floor")
def unary(layer: LayerContext) -> Value:
    if layer.settings.get("Operation") == "LogicalNot":
        return layer.b.add(ops.Not(), layer.stored())
    op = _UNARY.get(layer.kind) or layer.choice("Operation", _UNARY)
    if layer.numbers().dtype.kind != "f":
        return layer.b.add(op, layer.stored())
    return _of_real_values(layer, lambda x: layer.b.add(op, x))


@lowers("ElementwiseBinary", *_OPERATIONS, "Maximum", "Minimum", "Prelu")
def binary(layer: LayerContext) -> Value:
    kind = _BINARY.get(_OPERATIONS.get(layer.kind, layer.kind)) or layer.choice("Operation", _BINARY)
    if kind in ("ADD", "SUB", "MUL") and layer.on_bytes(2):
        return layer.tflite(kind, layer.operand(0), layer.operand(1))
    return layer.result(layer.tflite(kind, layer.numbers(0), layer.numbers(1)))


@lowers("Comparison", "Equal", "Greater")
def compare(layer: LayerContext) -> Value:
    return layer.b.add(_TESTS.get(layer.kind) or layer.choice("Operation", _TESTS), layer.numbers(0), layer.numbers(1))


@lowers("LogicalBinary")
def logical(layer: LayerContext) -> Value:
    op = layer.choice("Operation", {"LogicalAnd": ops.And(), "LogicalOr": ops.Or()})
    return layer.b.add(op, layer.stored(0), layer.stored(1))


@lowers("Quantize", "Dequantize")
def convert(layer: LayerContext) -> Value:
    return layer.tflite("QUANTIZE", layer.operand()) if layer.on_bytes() else layer.result(layer.real())


@lowers("Cast")
def cast(layer: LayerContext) -> Value:
    """Scales play no part. A float is rounded down, and saturates."""
    x, dtype = layer.stored(), layer.output.dtype
    if x.dtype.kind == "f" and dtype.kind in "iu":
        x = layer.b.add(functions.Floor(), layer.b.cast(x, F32))
    if dtype.kind in "iu" and dtype.itemsize <= 2 and x.dtype != dtype:
        x = layer.b.add(ops.Clamp(*range_of(dtype)), layer.b.cast(x, F32))
    return layer.b.cast(x, dtype)
