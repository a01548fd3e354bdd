"""Sampling an image at computed positions: GridSample, AffineGrid and DeformConv."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.indexing import positions
from strop.importers.onnx.operators.shapes import expand_to, split_by
from strop.importers.onnx.operators.windows import channels_first, channels_last, window_over
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.size import larger
from strop.ir.types import F32, I32, I64
from strop.ops.arithmetic import Abs, Add, Div, Equal, Maximum, Minimum, Mul, Remainder, Select, Sub
from strop.ops.builder import constant
from strop.ops.contraction import Conv
from strop.ops.functions import Floor, Round
from strop.ops.gather import BlendRows
from strop.ops.window import Window

_MOST_BLENDED = 8
"""In one kernel, which bounds the number of its arguments."""
_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_CUBIC = ((-0.75, 1.5, -0.75, 0), (1.25, -2.25, 0, 1), (-1.25, 1.5, 0.75, 0), (0.75, -0.75, 0, 0))
"""Each tap's weight as a polynomial in the fraction, highest power first."""


def _polynomial(b: NodeBuilder, x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = b.add(Add(), b.add(Mul(), x, total), coefficient)
    return total


def _reflected(b: NodeBuilder, at: Value, size: int, margin: float) -> Value:
    if not margin and size <= 1:
        return b.add(Mul(), at, 0)
    span = b.sizes(size if margin else size - 1, at.dtype)
    phase = b.add(Remainder(floored=True), b.add(Add(), at, margin), b.add(Mul(), span, 2))
    return b.add(Sub(), b.add(Sub(), span, margin), b.add(Abs(), b.add(Sub(), phase, span)))


def _clamped(b: NodeBuilder, x: Value, size: int) -> Value:
    return b.add(Minimum(), b.add(Maximum(), x, 0), size - 1)


def _taps(b: NodeBuilder, at: Value, size: int, count: int, padding: str, margin: float) -> list[tuple[Value, Value]]:
    """Along one axis: the pixels around positions, and their weights. Mirrors stand `margin` beyond the end pixels."""
    if padding == "reflection" and count == 1:
        at = _reflected(b, at, size, margin)
    if count == 1:
        pixels, weights = [b.add(Round(), at)], [constant(1, at.dtype)]
    else:
        below = b.add(Floor(), at)
        fraction = b.add(Sub(), at, below)
        pixels = [b.add(Add(), below, step) for step in range(1 - count // 2, 1 + count // 2)]
        weights = [_polynomial(b, fraction, row) for row in (_CUBIC if count == 4 else ((-1, 1), (1, 0)))]
    taps = []
    for pixel, weight in zip(pixels, weights, strict=True):
        pixel = _reflected(b, pixel, size, margin) if padding == "reflection" and count > 1 else pixel
        inside = _clamped(b, pixel, size)
        weight = b.add(Select(), b.add(Equal(), inside, pixel), weight, 0) if padding == "zeros" else weight
        taps.append((_clamped(b, b.cast(inside, I32), size), weight))  # the second clamp is for NaN
    return taps


def _sampled(b: NodeBuilder, x: Value, taps: Sequence[Sequence[tuple[Value, Value]]]) -> Value:
    """[batch, *spatial, channels] at positions [batch, ...], given the taps along each spatial axis."""
    rows, numbers, weights = b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), [], []
    for corner in itertools.product(*taps):
        row = b.cast(positions(b, corner[0][0].shape, 0), I32)
        for (pixel, _), size in zip(corner, x.shape[1:-1], strict=True):
            row = b.add(Add(), b.add(Mul(), row, size), pixel)
        numbers.append(row)
        weights.append(functools.reduce(functools.partial(b.add, Mul()), (weight for _, weight in corner)))
    groups = (slice(first, first + _MOST_BLENDED) for first in range(0, len(numbers), _MOST_BLENDED))
    terms = (b.add(BlendRows(), rows, *numbers[group], *weights[group]) for group in groups)
    return functools.reduce(functools.partial(b.add, Add()), terms)


@lowers("GridSample", "com.microsoft.GridSample")
def grid_sample(
    b: NodeBuilder, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    b.choose("padding_mode", padding_mode, dict.fromkeys(("zeros", "border", "reflection")))
    rank, dtype, count = x.rank - 2, np.promote_types(x.dtype, F32), b.choose("mode", mode, _TAPS)
    fits = grid.rank == x.rank and assume_shapes_equal((grid.shape[0], grid.shape[-1]), (x.shape[0], rank))
    require(fits and count**rank <= 256, f"the grid {grid.type} does not fit {x.type}")
    margin, taps = 0 if align_corners else 0.5, []
    for part, size in zip(split_by(b, b.cast(grid, dtype), rank + 1, [1] * rank)[::-1], x.shape[2:], strict=True):
        half = b.add(Mul(), b.sizes(size - bool(align_corners), dtype), 0.5)
        at = b.add(Mul(), b.add(Add(), b.reshape(part, grid.shape[:-1]), 1), half)
        taps.append(_taps(b, b.add(Sub(), at, margin), size, count, padding_mode, margin))
    return b.cast(channels_first(b, _sampled(b, channels_last(b, b.cast(x, dtype)), taps)), x.dtype)


@lowers("AffineGrid")
def affine_grid(b: NodeBuilder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    """The standard's own definition fails for a batch of one."""
    spatial = b.integers(size)[2:]
    rank, ones = len(spatial), (1,) * len(spatial)
    require(theta.shape[1:] == (rank, rank + 1), f"{theta.type} does not transform {rank} axes")
    *columns, grid = (b.reshape(x, (theta.shape[0], *ones, rank)) for x in split_by(b, theta, 2, [1] * (rank + 1)))
    for axis, (column, length) in enumerate(zip(columns[::-1], spatial, strict=True)):
        steps = b.add(Add(), b.cast(positions(b, (*spatial, rank), axis), theta.dtype), 0 if align_corners else 0.5)
        at = b.add(Sub(), b.add(Div(), b.add(Mul(), steps, 2), larger(length - 1 if align_corners else length, 1)), 1)
        grid = b.add(Add(), grid, b.add(Mul(), column, at))
    return grid


@lowers("DeformConv")
def deformable_convolution(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    group: int = 1,
    offset_group: int = 1,
) -> Value:
    """Each tap's samples become channels of a 1x1 convolution. Offset groups are sampled as images of their own."""
    (batch, channels, *spatial), rank = x.shape, x.rank - 2
    window = window_over(tuple(spatial), kernel_shape or weights.shape[2:], strides, dilations, pads)
    images = channels_last(b, b.reshape(x, (batch * offset_group, channels // offset_group, *spatial)))
    outputs = window.output_shape(images.type)
    shape = (batch * offset_group, math.prod(window.size), math.prod(outputs))
    within = np.indices(window.size).reshape(rank, -1, 1)
    taps = []
    for axis, moved in enumerate(split_by(b, b.reshape(offsets, (*shape[:2], rank, shape[2])), 2, [1] * rank)):
        corners = b.reshape(expand_to(b, positions(b, outputs, axis), outputs), shape[2:])
        in_window = constant(within[axis] * window.dilations[axis], I64)
        usual = b.add(Sub(), b.add(Add(), b.add(Mul(), corners, window.strides[axis]), in_window), window.pads[axis][0])
        taps.append(
            _taps(b, b.add(Add(), b.reshape(moved, shape), b.cast(usual, x.dtype)), spatial[axis], 2, "zeros", 0)
        )
    samples = _sampled(b, images, taps)
    samples = b.add(Mul(), samples, b.reshape(mask, (*shape, 1))) if mask else samples
    columns = b.transpose(b.reshape(samples, (batch, offset_group, *samples.shape[1:])), (0, 3, 1, 4, 2))
    filters = b.reshape(weights, (weights.shape[0], 1, 1, math.prod(weights.shape[1:])))
    y = b.add(Conv(Window.valid((1, 1)), group), b.reshape(columns, (batch, 1, shape[2], channels * shape[1])), filters)
    return channels_first(b, b.reshape(b.add(Add(), y, bias) if bias else y, (batch, *outputs, weights.shape[0])))
