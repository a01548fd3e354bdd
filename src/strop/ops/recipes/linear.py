"""Dense layers, and the convolutions that reduce to a two-dimensional one."""

import math
import operator
from dataclasses import replace

from strop.errors import require
from strop.ir.graph import Value
from strop.ir.size import ceil_div, is_open, larger
from strop.ir.types import Shape
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.movement import Concat, Pad, Slice, range_of
from strop.ops.window import Window


def dense(b: Builder, x: Value, weights: Value, zero_point: int = 0, wide: bool = False) -> Value:
    """[..., inputs] times weights [outputs, inputs]; types as for Conv."""
    require(x.rank >= 1 and weights.rank == 2, f"a dense layer cannot apply weights {weights.type} to {x.type}")
    count = math.prod(x.shape[:-1])
    rows = b.reshape(x, (1, 1, count, x.shape[-1]))
    filters = b.reshape(weights, (weights.shape[0], 1, 1, weights.shape[1]))
    product = b.add(Conv(Window.valid((1, 1)), 1, zero_point, wide), rows, filters)
    return b.reshape(product, (*x.shape[:-1], weights.shape[0]))


def convolution(b: Builder, op: Conv, x: Value, weights: Value) -> Value:
    """`op` over any number of spatial axes: [batch, *spatial, channels] and [outputs, *size, channels / groups]."""
    window = op.window
    spatial = window.output_shape(x.type)
    require(weights.shape[1:-1] == window.size, f"weights {weights.type} do not fit a window of {list(window.size)}")
    if len(spatial) == 2:
        return b.add(op, x, weights)
    batch, outputs = x.shape[0], weights.shape[0]
    if len(spatial) == 1:
        window = Window((1, *window.size), (1, *window.strides), (1, *window.dilations), ((0, 0), *window.pads))
        x, weights = (b.reshape(v, (v.shape[0], 1, *v.shape[1:])) for v in (x, weights))
    else:  # The first axis joins the batch, and its taps join each group's channels.
        x = b.add(Pad(((0, 0), window.pads[0], *((0, 0),) * (x.rank - 2))), x, op.zero_point)
        x = b.reshape(x, (*x.shape[:-1], op.groups, x.shape[-1] // op.groups))
        stride, reach = window.strides[0], (spatial[0] - 1) * window.strides[0] + 1
        starts = range(0, window.spans[0], window.dilations[0])
        x = b.add(Concat(x.rank - 1), *(b.slice(x, [slice(None), slice(s, s + reach, stride)]) for s in starts))
        x = b.reshape(x, (batch * spatial[0], *x.shape[2:-2], math.prod(x.shape[-2:])))
        weights = b.transpose(weights, (0, *range(2, weights.rank - 1), 1, weights.rank - 1))
        weights = b.reshape(weights, (*weights.shape[:-2], -1))
        window = Window(window.size[1:], window.strides[1:], window.dilations[1:], window.pads[1:])
    return b.reshape(convolution(b, replace(op, window=window), x, weights), (batch, *spatial, outputs))


def transposed_convolution(b: Builder, op: Conv, x: Value, weights: Value, spatial: Shape) -> Value:
    """Input i and tap t add to output `i * stride + t * dilation - pads[0]`; the result has the shape `spatial`.

    Weights are laid out as for `convolution`. Each of the stride's phases is an ordinary convolution of the input
    with every stride-th tap; they run as one, with the phases as extra output channels, and are then interleaved.
    """
    window, rank, groups = op.window, len(spatial), op.groups
    fits = (
        x.rank == weights.rank == rank + 2
        and weights.shape[1:-1] == window.size
        and all(size >= (not is_open(size)) for size in spatial)
    )
    require(fits and groups > 0 and weights.shape[0] % groups == 0, f"weights {weights.type} do not fit {x.type}")
    outputs, depth, strides = weights.shape[0], weights.shape[-1], window.strides
    taps = [ceil_div(span, stride) for span, stride in zip(window.spans, strides, strict=True)]
    for axis, (size, dilation) in enumerate(zip(window.size, window.dilations, strict=True), 1):
        before, after, length = weights.shape[:axis], weights.shape[axis + 1 :], taps[axis - 1] * strides[axis - 1]
        spread = _pad_axis(b, b.reshape(weights, (*before, size, 1, *after)), axis + 1, dilation - 1)
        spread = _pad_axis(b, b.reshape(spread, (*before, size * dilation, *after)), axis, length)
        weights = b.slice(spread, [slice(None)] * axis + [slice(length)])
    pairs = [n for pair in zip(taps, strides, strict=True) for n in pair]
    weights = b.reshape(weights, (groups, outputs // groups, *pairs, depth))
    tap_axes, phase_axes = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
    weights = b.reshape(b.transpose(weights, (0, *phase_axes, 1, *tap_axes, -1)), (-1, *taps, depth))
    weights = b.slice(weights, [slice(None)] + [slice(None, None, -1)] * rank)
    ends = [pad[0] + size for pad, size in zip(window.pads, spatial, strict=True)]
    blocks = [ceil_div(end, stride) for end, stride in zip(ends, strides, strict=True)]
    pads = tuple((t - 1, larger(n - size, 0)) for t, n, size in zip(taps, blocks, x.shape[1:-1], strict=True))
    phases = convolution(b, replace(op, window=replace(Window.valid(tuple(taps)), pads=pads)), x, weights)
    coarse = phases.shape[1:-1]
    phases = b.reshape(phases, (x.shape[0], *coarse, groups, *strides, outputs // groups))
    woven = b.transpose(phases, (0, *(a for i in range(rank) for a in (1 + i, rank + 2 + i)), rank + 1, -1))
    full = b.reshape(woven, (x.shape[0], *map(operator.mul, coarse, strides), outputs))
    kept = (range_of(pad[0], size) for pad, size in zip(window.pads, spatial, strict=True))
    return b.add(Slice((range_of(0, x.shape[0]), *kept, range(outputs))), full)


def _pad_axis(b: Builder, x: Value, axis: int, after: int) -> Value:
    pads = tuple((0, after if i == axis else 0) for i in range(x.rank))
    return b.add(Pad(pads), x, constant(0, x.dtype)) if after else x
