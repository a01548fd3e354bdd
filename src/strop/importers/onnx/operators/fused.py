"""The operators that ONNX Runtime's optimiser makes out of several others, or moves to channels last."""

import math
from collections.abc import Callable, Sequence

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import activations, convolution, matrices, normalization, pooling
from strop.importers.onnx.operators.shapes import expand_to
from strop.importers.onnx.operators.windows import channels_first, channels_last
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ops.arithmetic import Add, Clamp, Mul
from strop.ops.builder import constant
from strop.ops.elementary import Softplus
from strop.ops.functions import Gelu, HardSwish, Sigmoid, Tanh

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda b, x: x,
    "Relu": lambda b, x: b.add(Clamp(0, math.inf), x),
    "Clip": lambda b, x, alpha, beta: b.add(Clamp(alpha, beta), x),
    "Sigmoid": lambda b, x: b.add(Sigmoid(), x),
    "Tanh": lambda b, x: b.add(Tanh(), x),
    "Softplus": lambda b, x: b.add(Softplus(), x),
    "HardSwish": lambda b, x, alpha=0, beta=0: b.add(HardSwish(), x),  # its parameters are always 1/6 and 1/2
    "Elu": activations.elu,
    "HardSigmoid": activations.hard_sigmoid,
    "LeakyRelu": activations.leaky_relu,
    "ParametricSoftplus": activations.parametric_softplus,
    "ScaledTanh": activations.scaled_tanh,
    "Selu": activations.selu,
    "Softsign": activations.softsign,
    "ThresholdedRelu": activations.thresholded_relu,
}


@lowers("com.microsoft.FusedConv", "com.microsoft.NhwcFusedConv")
def fused_convolution(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Value:
    last = "Nhwc" in b.operation.operator
    contract = convolution.contraction(b, kernel_shape, strides, dilations, pads, auto_pad, group)
    y = convolution.of_reals(b, contract, channels_first(b, x) if last else x, weights, bias)
    y = channels_last(b, y) if last else y
    parameters = dict(zip(("alpha", "beta"), activation_params, strict=False))
    return b.choose("activation", activation, _ACTIVATIONS)(
        b, b.add(Add(), y, residual) if residual else y, **parameters
    )


@lowers("com.microsoft.QLinearConv")
def quantized_convolution(
    b: NodeBuilder,
    x: Value,
    *others: Value,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    channels_last: int = 0,
) -> Value:
    contract = convolution.contraction(b, kernel_shape, strides, dilations, pads, auto_pad, group)
    y = convolution.of_bytes(b, contract, channels_first(b, x) if channels_last else x, *others)
    return y if channels_last else channels_first(b, y)


@lowers("com.microsoft.NhwcMaxPool")
def max_pool_with_channels_last(
    b: NodeBuilder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Value:
    (greatest,) = pooling.max_pool(b, channels_first(b, x), **b.operation.attributes)
    return channels_last(b, greatest)


@lowers("com.microsoft.FusedGemm")
def fused_gemm(
    b: NodeBuilder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    product = matrices.gemm(b, x, y, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    activate = b.choose("activation", activation, _ACTIVATIONS)
    return activate(b, product, **{name: value for name, value in given.items() if value is not None})


@lowers("com.microsoft.SkipSimplifiedLayerNormalization", typed_as=(0, None, None, 0))
def skip_rms_normalization(
    b: NodeBuilder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _with_skip(b, x, skip, bias)
    y, factor = normalization.rms_normalization(b, total, scale, epsilon=epsilon)
    return [y, expand_to(b, constant(0, factor.dtype), factor.shape), factor, total]


@lowers("com.microsoft.GatedRMSNorm")
def gated_rms_normalization(
    b: NodeBuilder, x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    """The last axis may hold several heads, each as long as `scale`."""
    heads = b.reshape(x, (*x.shape[:-1], x.shape[-1] // scale.type.size, scale.type.size))
    y = b.reshape(normalization.rms_normalization(b, heads, scale, epsilon=epsilon)[0], x.shape)
    is_silu, opening = (
        b.choose("activation", activation, {"silu": True, "swish": True, "sigmoid": False}),
        b.add(Sigmoid(), gate),
    )
    return b.add(Mul(), y, b.add(Mul(), gate, opening) if is_silu else opening)


@lowers("com.microsoft.GatedAdd")
def gated_add(b: NodeBuilder, x: Value, y: Value, gate: Value) -> Value:
    return b.add(Add(), x, b.add(Mul(), y, gate))


def _with_skip(b: NodeBuilder, x: Value, skip: Value, bias: Value | None) -> Value:
    total = b.add(Add(), x, skip)
    return b.add(Add(), total, bias) if bias else total


@lowers("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu_with_bias(b: NodeBuilder, x: Value, bias: Value | None = None) -> Value:
    return b.add(Gelu(b.operation.operator.endswith("FastGelu")), b.add(Add(), x, bias) if bias else x)


@lowers("com.microsoft.QuickGelu")
def quick_gelu(b: NodeBuilder, x: Value, *, alpha: float = 1.702) -> Value:
    return b.add(Mul(), x, b.add(Sigmoid(), b.add(Mul(), x, alpha)))


@lowers("com.microsoft.SkipLayerNormalization", typed_as=(0, None, None, 0))
def skip_layer_normalization(
    b: NodeBuilder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _with_skip(b, x, skip, bias)
    results = normalization.layer_normalization(b, total, scale, shift, epsilon=epsilon)
    return [*results, total]


@lowers("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def scaled_product(
    b: NodeBuilder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(v: Value, rows_first: int, swapped: int) -> Value:
        v = b.transpose(v, (*range(1, v.rank - 1), 0, -1)) if rows_first else v
        return b.transpose(v, (*range(v.rank - 2), -1, -2)) if swapped and v.rank > 1 else v

    return b.add(Mul(), matrices.product(b, arranged(x, transBatchA, transA), arranged(y, transBatchB, transB)), alpha)
