"""Convolutions: float, quantised and transposed."""

from collections.abc import Sequence
from dataclasses import replace

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import integers
from strop.importers.onnx.operators.windows import channels_first, channels_last, pairs_of, window_over
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.size import larger, smaller
from strop.ir.types import Shape
from strop.ops.arithmetic import Add
from strop.ops.contraction import Conv
from strop.ops.recipes import linear
from strop.ops.window import Window


@lowers("Conv", "ConvInteger", "QLinearConv")
def convolution(
    b: NodeBuilder,
    *inputs: Value,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Value:
    contract = contraction(b, kernel_shape, strides, dilations, pads, auto_pad, group)
    if b.operation.operator == "Conv":
        return of_reals(b, contract, *inputs)
    if b.operation.operator == "ConvInteger":
        return channels_first(b, _sums(b, contract, *inputs))
    return channels_first(b, of_bytes(b, contract, *inputs))


def contraction(
    b: NodeBuilder,
    kernel_shape: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    auto_pad: str,
    group: int,
) -> integers.Contraction:
    def contract(x: Value, weights: Value, zero_point: int) -> Value:
        window = window_over(x.shape[1:-1], kernel_shape or weights.shape[1:-1], strides, dilations, pads, auto_pad)
        return linear.convolution(b, Conv(window, group, zero_point), x, weights)

    return contract


def of_bytes(b: NodeBuilder, contract: integers.Contraction, *inputs: Value) -> Value:
    """QLinearConv, with the result's channels last."""
    x, x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero_point, *bias = inputs
    sums = _sums(b, contract, x, weights, x_zero, weight_zero)
    real = integers.scaled_sums(b, b.add(Add(), sums, bias[0]) if bias else sums, x_scale, weight_scale, None)
    return integers.quantize(b, real, b.reshape(scale, ()), b.reshape(zero_point, ()))


def of_reals(
    b: NodeBuilder, contract: integers.Contraction, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    if operands := integers.quantized_operands(b, x, weights, axis=0):
        first, second = operands
        sums = _sums(b, contract, first.stored, second.stored, first.zero_point, second.zero_point)
        return channels_first(b, integers.scaled_sums(b, sums, first.scale, second.scale, bias))
    y = contract(channels_last(b, x), channels_last(b, weights), 0)
    return channels_first(b, b.add(Add(), y, b.reshape(bias, y.shape[-1:])) if bias else y)


def _sums(
    b: NodeBuilder,
    contract: integers.Contraction,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
) -> Value:
    weights = integers.centred(b, weights, weight_zero and b.reshape(weight_zero, (-1, *(1,) * (weights.rank - 1))))
    return integers.integer_sums(
        b, contract, channels_last(b, x), x_zero and b.reshape(x_zero, ()), channels_last(b, weights)
    )


@lowers("ConvTranspose")
def transposed_convolution(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Value:
    rank = x.rank - 2
    window = window_over(x.shape[2:], kernel_shape or weights.shape[2:], strides, dilations, (), auto_pad)
    axes = zip(x.shape[2:], window.strides, window.spans, output_padding or (0,) * rank, strict=True)
    full = [(size - 1) * stride + span + extra for size, stride, span, extra in axes]
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = [smaller(size * s, n) for size, s, n in zip(x.shape[2:], window.strides, full, strict=True)]
    if output_shape:
        spatial = tuple(output_shape[-rank:])
        surplus = [larger(whole - size, 0) for whole, size in zip(full, spatial, strict=True)]
        cropped = tuple((n // 2 if auto_pad == "SAME_UPPER" else n - n // 2, 0) for n in surplus)
    else:
        cropped = pairs_of(() if auto_pad == "VALID" else pads, rank)
        spatial = tuple(whole - sum(pair) for whole, pair in zip(full, cropped, strict=True))
    return channels_first(b, _transposed(b, x, weights, bias, replace(window, pads=cropped), group, spatial))


def _transposed(
    b: NodeBuilder, x: Value, weights: Value, bias: Value | None, window: Window, group: int, spatial: Shape
) -> Value:
    require(assume_equal(weights.shape[0], x.shape[1]), f"weights {weights.type} do not fit {x.type}")

    def filters(w: Value) -> Value:
        grouped = b.reshape(w, (group, w.shape[0] // group, *w.shape[1:]))
        moved = b.transpose(grouped, (0, *range(2, grouped.rank), 1))
        return b.reshape(moved, (-1, *moved.shape[2:]))

    def contract(x: Value, w: Value, zero_point: int) -> Value:
        return linear.transposed_convolution(b, Conv(window, group, zero_point), x, w, spatial)

    operands = integers.quantized_operands(b, x, weights, axis=1)
    if operands and (group == 1 or operands[1].scale.type.size == 1):
        first = operands[0]
        centred = filters(integers.centred(b, operands[1].stored, operands[1].zero_point))
        zero_point = first.zero_point and b.reshape(first.zero_point, ())
        sums = integers.integer_sums(b, contract, channels_last(b, first.stored), zero_point, centred)
        return integers.scaled_sums(b, sums, first.scale, operands[1].scale, bias)
    y = contract(channels_last(b, x), filters(weights), 0)
    return b.add(Add(), y, b.reshape(bias, y.shape[-1:])) if bias else y
