"""Convolutions, dense layers and matrix products."""

import functools
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.armnn.site import Operand, Site, lowers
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


def window_of(site: Site, size: Shape) -> Window:
    axes = "ZYX"[-len(size) :]
    pads = tuple((site[_SIDES[axis][0]], site[_SIDES[axis][1]]) for axis in axes)
    dilations = tuple(site.settings.get(f"Dilation{axis}", 1) for axis in axes)
    return Window(size, tuple(site[f"Stride{axis}"] for axis in axes), dilations, pads)


def _weighted(site: Site, product: Product, arranged: Callable[[Value], Value], weights: Value) -> Value:
    """`arranged` puts the input as `product` takes it. The first axis of `weights` is the output's last."""
    b, (x, x_quantization), q = site.b, site.operand(0), site.operand(1).quantization
    bias = site.operand(2) if site["BiasEnabled"] else None
    if site.on_bytes(2) and (bias is None or bias.value.dtype == I32):
        offsets = bias and _in_product_scale(site, bias)
        kind = "FULLY_CONNECTED" if site.kind == "FullyConnected" else "CONV_2D"
        call = site.call(kind, Operand(x, x_quantization), Operand(weights, q))
        return weighted(call, product, arranged(x), weights, offsets)
    real = site.dequantized(Operand(weights, q and replace(q, axis=0)))
    total = product(arranged(site.real()), real, 0, False)
    return site.result(add_bias(b, total, bias and site.dequantized(bias)))


def _in_product_scale(site: Site, bias: Operand) -> Value:
    """A bias has a scale of its own, which is nearly always the input's times the weights'."""
    x, weights, data = site.operand(0).quantization, site.operand(1).quantization, bias.value.data
    if data is None or not (x and weights and bias.quantization):
        return bias.value
    sizes = {len(weights.scales), len(bias.quantization.scales)}
    require(sizes <= {1, data.size} and min(weights.scales) > 0, "its weights need one scale, or one for each output")
    ratio = np.array(bias.quantization.scales, F64) / np.array(weights.scales, F64) / x.scale
    if np.allclose(ratio, 1, rtol=1e-3) or len(bias.quantization.scales) < len(weights.scales):
        return bias.value
    return constant(np.clip(round_away(data.ravel() * ratio), *range_of(I32)), I32)


def _filters(site: Site, rank: int = 4) -> Value:
    x, weights = site.stored(0), site.stored(1)
    require(x.rank == weights.rank == rank, f"it takes tensors of rank {rank}, not {x.type} and {weights.type}")
    return weights


def _convolved(site: Site, weights: Value, groups: int = 1) -> Value:
    window = window_of(site, weights.shape[1:-1])

    def product(x: Value, weights: Value, zero_point: int, wide: bool) -> Value:
        return convolution(site.b, Conv(window, groups, zero_point, wide), x, weights)

    return site.in_own_layout(_weighted(site, product, site.channels_last, weights))


@lowers("Convolution2d")
def convolve(site: Site) -> Value:
    return _convolved(site, site.channels_last(_filters(site)))


@lowers("Convolution3d")
def convolve_volume(site: Site) -> Value:
    return _convolved(site, site.b.transpose(_filters(site, 5), (4, 0, 1, 2, 3)))


@lowers("DepthwiseConvolution2d")
def convolve_depthwise(site: Site) -> Value:
    b, weights, x = site.b, _filters(site), site.channels_last(site.stored())
    if (site.settings.get("WeightsLayout") or _likely_layout(site, x, weights.shape)) == "MIHW":
        weights = b.reshape(b.transpose(weights, (1, 0, 2, 3)), (-1, *weights.shape[2:], 1))
    else:
        weights = b.transpose(weights, (3, 1, 2, 0))
    return _convolved(site, weights, x.shape[3])


def _likely_layout(site: Site, x: Value, shape: Shape) -> str:
    """Weights were [multiplier, inputs, height, width] until Arm NN 21.08, and then [1, height, width, outputs]."""
    declared, fitting = site.output.shape or (), []
    declared = (declared[0], *declared[2:], declared[1]) if declared[1:] and site["DataLayout"] == "NCHW" else declared
    for layout, size, outputs, possible in (
        ("MIHW", shape[2:], shape[0] * shape[1], shape[1] == x.shape[3]),
        ("1HWO", shape[1:3], shape[3], shape[0] == 1),
    ):
        with suppress(InvalidModel):
            if possible and declared == (x.shape[0], *window_of(site, size).output_shape(x.type), outputs):
                fitting.append(layout)
    if len(fitting) == 2 and max(shape) > 1:
        logger.warning("the depthwise weights %s of %r are read as [M, I, H, W], as in Arm NN 20.08", shape, site.name)
    return fitting[0] if fitting else "MIHW"


@lowers("TransposeConvolution2d")
def transpose_convolve(site: Site) -> Value:
    weights, x = site.channels_last(_filters(site)), site.channels_last(site.stored())
    window = window_of(site, weights.shape[1:3])
    axes = zip(x.shape[1:3], window.strides, window.size, window.pads, strict=True)
    spatial = tuple((size - 1) * stride + taps - sum(pad) for size, stride, taps, pad in axes)
    if (declared := site.output.shape) and len(declared) == 4:  # a file does not keep the descriptor's OutputShape
        spatial = declared[2:] if site["DataLayout"] == "NCHW" else declared[1:3]

    def product(x: Value, weights: Value, zero_point: int, wide: bool) -> Value:
        return transposed_convolution(site.b, Conv(window, 1, zero_point, wide), x, weights, spatial)

    return site.in_own_layout(_weighted(site, product, site.channels_last, weights))


@lowers("FullyConnected")
def fully_connected(site: Site) -> Value:
    b, weights = site.b, site.stored(1)
    require(weights.rank == 2, f"its weights {weights.type} are not a matrix")
    weights = weights if site["TransposeWeightMatrix"] else b.transpose(weights, (1, 0))
    result = _weighted(site, functools.partial(dense, b), lambda x: b.reshape(x, (-1, weights.shape[1])), weights)
    declared = site.output.shape or ()
    return b.reshape(result, declared) if np.prod(declared) == result.type.size and declared[2:] else result


@lowers("BatchMatMul")
def batch_matmul(site: Site) -> Value:
    if site["AdjointX"] or site["AdjointY"] or not site["DataLayoutX"][:2] == site["DataLayoutY"][:2] == "NC":
        raise Unsupported("only the last two axes can be the matrices, with no adjoints")
    operands = [site.operand(i) if site.on_bytes(2) else site.real(i) for i in (0, 1)]
    product = site.tflite("BATCH_MATMUL", *operands, adj_x=bool(site["TransposeX"]), adj_y=bool(site["TransposeY"]))
    return product if site.on_bytes(2) else site.result(product)
