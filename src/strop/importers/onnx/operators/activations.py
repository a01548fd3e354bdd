"""Activation functions that have attributes, or that are made of several core operators."""

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.casts import converted
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.types import F32, F64
from strop.ops.arithmetic import Abs, Add, Clamp, Div, Greater, Less, Mul, Select, Sub
from strop.ops.elementary import Softplus
from strop.ops.functions import Elu, Gelu, PRelu, Tanh


@lowers("LeakyRelu")
def leaky_relu(b: NodeBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.add(PRelu(), x, alpha)


@lowers("ThresholdedRelu")
def thresholded_relu(b: NodeBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.add(Select(), b.add(Greater(), x, alpha), x, 0)


@lowers("Elu")
def elu(b: NodeBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.add(Elu(alpha), x)


@lowers("Selu")
def selu(b: NodeBuilder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return b.add(Mul(), elu(b, x, alpha=alpha), gamma)


@lowers("Affine")
def affine(b: NodeBuilder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.add(Add(), b.add(Mul(), x, alpha), beta)


@lowers("HardSigmoid")
def hard_sigmoid(b: NodeBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.add(Clamp(0, 1), affine(b, x, alpha=alpha, beta=beta))


@lowers("ScaledTanh")
def scaled_tanh(b: NodeBuilder, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return b.add(Mul(), b.add(Tanh(), b.add(Mul(), x, beta)), alpha)


@lowers("ParametricSoftplus")
def parametric_softplus(b: NodeBuilder, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return b.add(Mul(), b.add(Softplus(), b.add(Mul(), x, beta)), alpha)


@lowers("Softsign")
def softsign(b: NodeBuilder, x: Value) -> Value:
    return b.add(Div(), x, b.add(Add(), b.add(Abs(), x), 1))


@lowers("Gelu", "com.microsoft.Gelu")
def gelu(b: NodeBuilder, x: Value, *, approximate: str = "none") -> Value:
    return b.add(Gelu(b.choose("approximate", approximate, {"none": False, "tanh": True})), x)


@lowers("Shrink")
def shrink(b: NodeBuilder, x: Value, *, lambd: float = 0.5, bias: float = 0.0) -> Value:
    """Integers shrink as floats, as in ONNX Runtime. The standard's function would wrap `-lambd` if unsigned."""
    real = x if x.dtype == F64 else b.cast(x, F32)
    above = b.add(Select(), b.add(Greater(), real, lambd), b.add(Sub(), real, bias), 0)
    return converted(b, b.add(Select(), b.add(Less(), real, -lambd), b.add(Add(), real, bias), above), x.dtype)
