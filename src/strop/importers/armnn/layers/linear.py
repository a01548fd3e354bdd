"""Convolutions, dense layers and matrix products."""

import functools
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.armnn.context import LayerContext, Operand, lowers
from strop.importers.tflite.products import Product, add_bias, weighted
from strop.importers.tflite.quantized import range_of, round_away
from strop.ir.graph import Value
from strop.ir.types import F64, I32, Shape
from strop.ops.builder import constant
from strop.ops.contraction import Conv
from strop.ops.recipes.linear import convolution, dense, transposed_convolution
from strop.ops.window import Window

_SIDES = {"Z": ("PadFront", "PadBack"), "Y": ("PadTop", "PadBottom"), "X": ("PadLeft", "PadRight")}

logger = logging.getLogger(__name__)


def window_of(layer: LayerContext, size: Shape) -> Window:
    axes = "ZYX"[-len(size) :]
    pads = tuple((layer[_SIDES[axis][0]], layer[_SIDES[axis][1]]) for axis in axes)
    dilations = tuple(layer.settings.get(f"Dilation{axis}", 1) for axis in axes)
    return Window(size, tuple(layer[f"Stride{axis}"] for axis in axes), dilations, pads)


def _weighted(layer: LayerContext, product: Product, arranged: Callable[[Value], Value], weights: Value) -> Value:
    """`arranged` puts the input as `product` takes it. The first axis of `weights` is the output's last."""
    b, (x, x_quantization), q = layer.b, layer.operand(0), layer.operand(1).quantization
    bias = layer.operand(2) if layer["BiasEnabled"] else None
    if layer.on_bytes(2) and (bias is None or bias.value.dtype == I32):
        offsets = bias and _in_product_scale(layer, bias)
        kind = "FULLY_CONNECTED" if layer.kind == "FullyConnected" else "CONV_2D"
        call = layer.call(kind, Operand(x, x_quantization), Operand(weights, q))
        return weighted(call, product, arranged(x), weights, offsets)
    real = layer.dequantized(Operand(weights, q and replace(q, axis=0)))
    total = product(arranged(layer.real()), real, 0, False)
    return layer.result(add_bias(b, total, bias and layer.dequantized(bias)))


def _in_product_scale(layer: LayerContext, bias: Operand) -> Value:
    """A bias has a scale of its own, which is nearly always the input's times the weights'."""
    x, weights, data = layer.operand(0).quantization, layer.operand(1).quantization, bias.value.data
    if data is None or not (x and weights and bias.quantization):
        return bias.value
    sizes = {len(weights.scales), len(bias.quantization.scales)}
    require(sizes <= {1, data.size} and min(weights.scales) > 0, "its weights need one scale, or one for each output")
    ratio = np.array(bias.quantization.scales, F64) / np.array(weights.scales, F64) / x.scale
    if np.allclose(ratio, 1, rtol=1e-3) or len(bias.quantization.scales) < len(weights.scales):
        return bias.value
    return constant(np.clip(round_away(data.ravel() * ratio), *range_of(I32)), I32)


def _filters(layer: LayerContext, rank: int = 4) -> Value:
    x, weights = layer.stored(0), layer.stored(1)
    require(x.rank == weights.rank == rank, f"it takes tensors of rank {rank}, not {x.type} and {weights.type}")
    return weights


def _convolved(layer: LayerContext, weights: Value, groups: int = 1) -> Value:
    window = window_of(layer, weights.shape[1:-1])

    def product(x: Value, weights: Value, zero_point: int, wide: bool) -> Value:
        return convolution(layer.b, Conv(window, groups, zero_point, wide), x, weights)

    return layer.in_own_layout(_weighted(layer, product, layer.channels_last, weights))


@lowers("Convolution2d")
def convolve(layer: LayerContext) -> Value:
    return _convolved(layer, layer.channels_last(_filters(layer)))


@lowers("Convolution3d")
def convolve_volume(layer: LayerContext) -> Value:
    return _convolved(layer, layer.b.transpose(_filters(layer, 5), (4, 0, 1, 2, 3)))


@lowers("DepthwiseConvolution2d")
def convolve_depthwise(layer: LayerContext) -> Value:
    b, weights, x = layer.b, _filters(layer), layer.channels_last(layer.stored())
    if (layer.settings.get("WeightsLayout") or _likely_layout(layer, x, weights.shape)) == "MIHW":
        weights = b.reshape(b.transpose(weights, (1, 0, 2, 3)), (-1, *weights.shape[2:], 1))
    else:
        weights = b.transpose(weights, (3, 1, 2, 0))
    return _convolved(layer, weights, x.shape[3])


def _likely_layout(layer: LayerContext, x: Value, shape: Shape) -> str:
    """Weights were [multiplier, inputs, height, width] until Arm NN 21.08, and then [1, height, width, outputs]."""
    declared, fitting = layer.output.shape or (), []
    declared = (declared[0], *declared[2:], declared[1]) if declared[1:] and layer["DataLayout"] == "NCHW" else declared
    for layout, size, outputs, possible in (
        ("MIHW", shape[2:], shape[0] * shape[1], shape[1] == x.shape[3]),
        ("1HWO", shape[1:3], shape[3], shape[0] == 1),
    ):
        with suppress(InvalidModel):
            if possible and declared == (x.shape[0], *window_of(layer, size).output_shape(x.type), outputs):
                fitting.append(layout)
    if len(fitting) == 2 and max(shape) > 1:
        logger.warning("the depthwise weights %s of %r are read as [M, I, H, W], as in Arm NN 20.08", shape, layer.name)
    return fitting[0] if fitting else "MIHW"


@lowers("TransposeConvolution2d")
def transpose_convolve(layer: LayerContext) -> Value:
    weights, x = layer.channels_last(_filters(layer)), layer.channels_last(layer.stored())
    window = window_of(layer, weights.shape[1:3])
    axes = zip(x.shape[1:3], window.strides, window.size, window.pads, strict=True)
    spatial = tuple((size - 1) * stride + taps - sum(pad) for size, stride, taps, pad in axes)
    if (declared := layer.output.shape) and len(declared) == 4:  # a file does not keep the descriptor's OutputShape
        spatial = declared[2:] if layer["DataLayout"] == "NCHW" else declared[1:3]

    def product(x: Value, weights: Value, zero_point: int, wide: bool) -> Value:
        return transposed_convolution(layer.b, Conv(window, 1, zero_point, wide), x, weights, spatial)

    return layer.in_own_layout(_weighted(layer, product, layer.channels_last, weights))


@lowers("FullyConnected")
def fully_connected(layer: LayerContext) -> Value:
    b, weights = layer.b, layer.stored(1)
    require(weights.rank == 2, f"its weights {weights.type} are not a matrix")
    weights = weights if layer["TransposeWeightMatrix"] else b.transpose(weights, (1, 0))
    result = _weighted(layer, functools.partial(dense, b), lambda x: b.reshape(x, (-1, weights.shape[1])), weights)
    declared = layer.output.shape or ()
    return b.reshape(result, declared) if np.prod(declared) == result.type.size and declared[2:] else result


@lowers("BatchMatMul")
def batch_matmul(layer: LayerContext) -> Value:
    if layer["AdjointX"] or layer["AdjointY"] or not layer["DataLayoutX"][:2] == layer["DataLayoutY"][:2] == "NC":
        raise Unsupported("only the last two axes can be the matrices, with no adjoints")
    operands = [layer.operand(i) if layer.on_bytes(2) else layer.real(i) for i in (0, 1)]
    product = layer.tflite("BATCH_MATMUL", *operands, adj_x=bool(layer["TransposeX"]), adj_y=bool(layer["TransposeY"]))
    return product if layer.on_bytes(2) else layer.result(product)
