"""The arithmetic of convolutions and dense layers in each of TFLite's formats: float, integer and dynamic range."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call
from strop.importers.tflite.document import Tensor
from strop.importers.tflite.quantized import (
    activate,
    activation_range,
    centred,
    fixed_point,
    fused_activation,
    range_of,
    requantized,
    round_away,
)
from strop.ir.graph import Value
from strop.ir.primitives import Rounding, rescale
from strop.ir.types import F32, F64, I8, I16, I32, I64, U8, Array
from strop.ops.arithmetic import Add, Mul, Requantize
from strop.ops.builder import Builder, constant
from strop.ops.fixed_point import RoundTo
from strop.ops.recipes.dynamic_quantization import asymmetric_int8, centred_sums, symmetric_int8

Product: TypeAlias = Callable[[Value, Value, int, bool], Value]
"""The sums for an input, weights whose first axis is the output's last, the input's zero point, and `Conv.wide`."""


def weight_scales(tensor: Tensor, channels: int) -> Array:
    """One scale, or one for each output channel, as float64."""
    scales = tensor.quantization.scales if tensor.quantization else (1.0,) * (tensor.dtype.kind == "f")
    require(len(scales) in (1, channels), f"the weights {tensor.name!r} need one scale, or one for each output")
    return np.array(scales if len(scales) > 1 else scales[0], F64)


def signed_weights(b: Builder, weights: Value, tensor: Tensor) -> Value:
    """The weights less their zero point, in as few bits as hold them."""
    require(weights.dtype in (I8, U8, I16), f"quantised weights cannot be {weights.dtype}")
    zero_points = set(tensor.quantization.zero_points if tensor.quantization else (0,))
    require(len(zero_points) == 1, f"the channels of {tensor.name!r} must share a zero point")
    if not (zero_point := zero_points.pop()) and weights.dtype != U8:
        return weights
    require(-128 <= zero_point <= 255, f"the zero point of {tensor.name!r} is out of range")
    if weights.data is None or not weights.data.size:
        return centred(b, weights, zero_point, I16)
    wide = np.subtract(weights.data, zero_point, dtype=I16)
    return constant(wide, I8 if wide.min() >= -128 and wide.max() <= 127 else I16)


def add_bias(b: Builder, total: Value, bias: Value | None) -> Value:
    if bias is None or not bias.type.size:
        return total
    require(bias.type.size == total.shape[-1], f"the bias {bias.type} does not fit {total.shape[-1]} outputs")
    require((bias.dtype.kind == "f") == (total.dtype.kind == "f"), f"a {bias.dtype} bias does not fit the input")
    return b.add(Add(), total, b.cast(b.reshape(bias, (-1,)), total.dtype))


def float_product(b: Builder, product: Product, x: Value, weights: Value, scales: Array, asymmetric: bool) -> Value:
    """With integer weights ("dynamic range"), each item of the batch is quantised by its own range."""
    if weights.dtype.kind == "f":
        return product(x, b.cast(weights, x.dtype), 0, False)
    if weights.dtype == U8:  # early converters labelled symmetric int8 weights so
        weights = b.cast(weights, I8)
    levels = (asymmetric_int8 if asymmetric else symmetric_int8)(b, x, range(1, x.rank))
    total = centred_sums(b, lambda stored: product(stored, weights, 0, False), levels.stored, levels.zero_point)
    return b.add(Mul(), b.cast(total, F32), b.add(Mul(), levels.scale, constant(scales, F32)))


def integer_product(call: Call, product: Product, x: Value, weights: Value, zero_point: int, wide: bool) -> Value:
    """Where the sums cannot overflow int32, they are widened afterwards."""
    if not wide:
        return product(x, weights, zero_point, False)
    magnitudes = None if weights.data is None else np.abs(weights.data.astype(I32)).sum(tuple(range(1, weights.rank)))
    overflows = magnitudes is None or int(magnitudes.max(initial=0)) * (2**15 + abs(zero_point)) >= 2**31
    return call.b.cast(product(x, weights, zero_point, overflows), I64)


def weighted(
    call: Call,
    product: Product,
    x: Value,
    weights: Value,
    bias: Value | None,
    source: int = 0,
    asymmetric: bool = False,
) -> Value:
    """A whole layer: product, bias, activation. `x` comes from input `source` and the weights from input 1."""
    b, tensor, activation = call.b, call.tensor(1), fused_activation(call)
    scales = weight_scales(tensor, weights.shape[0])
    if x.dtype.kind == "f":
        return activate(b, add_bias(b, float_product(b, product, x, weights, scales, asymmetric), bias), activation)
    scaling, result = call.scaling(source), call.result
    wide = x.dtype == I16 and (bias is None or bias.dtype == I64)
    total = integer_product(call, product, x, signed_weights(b, weights, tensor), scaling.zero_point, wide)
    total = add_bias(b, total, bias)
    ratio = scales * scaling.scale / result.scale
    if call.kind == "FULLY_CONNECTED":
        return _rounded_once(call, total, ratio)
    return requantized(b, total, ratio, result, activation)


def _rounded_once(call: Call, total: Value, ratio: Array) -> Value:
    """The float64 product, rounded with ties away from zero: in fixed point, if that gives the same bytes."""
    b, result = call.b, call.result
    low, high = activation_range(fused_activation(call), result)
    if total.dtype == I32 and result.dtype.itemsize == 1:
        levels = np.arange(low, high) - result.zero_point
        if found := _matching_fixed_point(np.asarray(ratio), levels):
            op = Requantize(Rounding.ONCE, result.zero_point, low, high, result.dtype)
            return b.add(op, total, *map(constant, found))
    scaled = b.add(Mul(), b.cast(total, F64), constant(ratio))
    return b.add(RoundTo(result.zero_point, low, high, result.dtype), scaled)


def _matching_fixed_point(ratio: Array, levels: Array) -> tuple[Array, Array] | None:
    """Both roundings are monotonic, so they agree everywhere if they do on each side of every step between levels."""
    if not np.all((ratio > 2**-23) & (ratio < 1)):
        return None
    ratios = ratio.reshape(-1, 1)
    multiplier, shift = fixed_point(ratios)
    edges = np.rint((levels + 0.5) / ratios).astype(I32)  # the only totals that lie within half a unit of a step
    wanted, unsettled = round_away(edges * ratios), np.arange(len(ratios))
    for nudge in (0, 1, -2):
        multiplier[unsettled] = np.minimum(multiplier[unsettled].astype(I64) + nudge, range_of(I32)[1])
        got = rescale(edges[unsettled], multiplier[unsettled], shift[unsettled], Rounding.ONCE)
        unsettled = unsettled[(got != wanted[unsettled]).any(axis=1)]
        if not unsettled.size:
            return multiplier.reshape(ratio.shape), shift.reshape(ratio.shape)
    return None
