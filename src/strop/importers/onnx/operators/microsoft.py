"""ONNX Runtime's own operators, as its quantiser writes them."""

from collections.abc import Sequence

from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.importers.onnx.operators import (
    activations,
    integers,
    matrices,
    pooling,
    reductions,
    shapes,
    windows,
)
from strop.importers.onnx.operators.quantization import quantize_dynamically
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ops.arithmetic import Add, Mul, Select
from strop.ops.functions import Sigmoid


def _real(b: NodeBuilder, x: Value, scale: Value, zero_point: Value | None) -> Value:
    return b.dequantize(Quantized(x, b.reshape(scale, ()), zero_point and b.reshape(zero_point, ())))


def _stored(b: NodeBuilder, y: Value, like: Value, scale: Value, zero_point: Value | None = None) -> Value:
    return integers.quantize(b, y, b.reshape(scale, ()), zero_point and b.reshape(zero_point, ()), like.dtype)


@lowers("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantized_binary(b: NodeBuilder, *inputs: Value) -> Value:
    op = Add() if b.operation.operator.endswith("Add") else Mul()
    return _stored(b, b.add(op, _real(b, *inputs[:3]), _real(b, *inputs[3:6])), inputs[0], *inputs[6:])


@lowers("com.microsoft.QLinearSigmoid")
def quantized_sigmoid(b: NodeBuilder, *inputs: Value) -> Value:
    return _stored(b, b.add(Sigmoid(), _real(b, *inputs[:3])), inputs[0], *inputs[3:])


@lowers("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(b: NodeBuilder, *inputs: Value, alpha: float = 0.01) -> Value:
    return _stored(b, activations.leaky_relu(b, _real(b, *inputs[:3]), alpha=alpha), inputs[0], *inputs[3:])


@lowers("com.microsoft.QLinearSoftmax")
def quantized_softmax(b: NodeBuilder, *inputs: Value, opset: int, axis: int = -1) -> Value:
    return _stored(
        b, reductions.along_an_axis(b, "Softmax", _real(b, *inputs[:3]), axis, opset), inputs[0], *inputs[3:]
    )


@lowers("com.microsoft.QLinearWhere")
def quantized_where(b: NodeBuilder, condition: Value, *inputs: Value) -> Value:
    return _stored(b, b.add(Select(), condition, _real(b, *inputs[:3]), _real(b, *inputs[3:6])), inputs[0], *inputs[6:])


@lowers("com.microsoft.QLinearConcat")
def quantized_concat(b: NodeBuilder, scale: Value, zero_point: Value, *inputs: Value, axis: int) -> Value:
    parts = (_real(b, *inputs[i : i + 3]) for i in range(0, len(inputs), 3))
    return shapes.concat(b, *(_stored(b, part, inputs[0], scale, zero_point) for part in parts), axis=axis)


@lowers("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_average_pool(b: NodeBuilder, x: Value, *parameters: Value, channels_last: int = 0) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _stored(b, integers.mean(b, _real(b, x, *parameters[:2]), axes), x, *parameters[2:])


@lowers("com.microsoft.QLinearAveragePool")
def quantized_average_pool(
    b: NodeBuilder,
    *inputs: Value,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Value:
    x = _real(b, *inputs[:3])
    y = pooling.average_pool(
        b,
        windows.channels_first(b, x) if channels_last else x,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    return _stored(b, windows.channels_last(b, y) if channels_last else y, inputs[0], *inputs[3:])


@lowers("com.microsoft.QGemm")
def quantized_gemm(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    first = Quantized(b.transpose(x, (1, 0)) if transA else x, b.add(Mul(), x_scale, alpha), x_zero)
    real = matrices.real_product(b, first, Quantized(b.transpose(y, (1, 0)) if transB else y, y_scale, y_zero), bias)
    return _stored(b, real, x, scale, zero_point) if scale else real


@lowers("com.microsoft.MatMulIntegerToFloat")
def integer_product_as_floats(
    b: NodeBuilder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    real = matrices.real_product(b, Quantized(x, x_scale, x_zero), Quantized(y, y_scale, y_zero))
    return b.add(Add(), real, bias) if bias else real


@lowers("com.microsoft.DynamicQuantizeMatMul")
def dynamic_product(
    b: NodeBuilder, x: Value, y: Value, y_scale: Value, y_zero: Value | None = None, bias: Value | None = None
) -> Value:
    stored, scale, zero_point = quantize_dynamically(b, x)
    return integer_product_as_floats(b, stored, y, scale, y_scale, zero_point, y_zero, bias)
