"""Pooling, and its inverse."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import integers
from strop.importers.onnx.operators.windows import channels_first, channels_last, window_over
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.size import is_open, larger, smaller
from strop.ir.types import I64, Shape
from strop.ops.arithmetic import Abs, And, Equal, GreaterEqual, Select
from strop.ops.builder import constant
from strop.ops.functions import Pow
from strop.ops.movement import Pad, Slice, range_of
from strop.ops.recipes import statistics
from strop.ops.reduction import Combine, Pool
from strop.ops.sequence import Iota
from strop.ops.window import Window


def _overhangs(window: Window, spatial: Shape, ceil_mode: int) -> list[int]:
    """How far the last window reaches beyond the padding. One that would start in the end padding is dropped.

    As on ONNX Runtime, a window that is longer than the padded input overhangs it even without `ceil_mode`.
    """
    overhangs = []
    for size, span, stride, (before, after) in zip(spatial, window.spans, window.strides, window.pads, strict=True):
        if not ceil_mode and span <= size + before + after:
            overhangs.append(0)
            continue
        if is_open(size) and after < span <= size + before + after:  # the most for any size gives the same windows
            overhangs.append(min(stride - 1, span - 1 - after))
            continue
        start = larger(-((span - size - before - after) // stride), 0) * stride
        start -= stride * smaller(larger(start - size - before + 1, 0), 1)
        overhangs.append(start + span - size - before - after)
    return overhangs


def _extended(window: Window, overhangs: Sequence[int]) -> Window:
    pads = ((before, larger(after + more, 0)) for (before, after), more in zip(window.pads, overhangs, strict=True))
    return replace(window, pads=tuple(pads))


def _pooled(b: NodeBuilder, x: Value, combine: Combine, window: Window, overhangs: Sequence[int]) -> Value:
    """`x` pooled, with its channels last. A window that is too long by a stride or more has no position at all."""
    axes = zip(x.shape[2:], window.spans, window.strides, window.pads, strict=True)
    excess = [
        0 if span <= size + sum(pads) else (span - size - sum(pads)) // stride for size, span, stride, pads in axes
    ]
    require(max(excess) < 2, f"a window that spans {list(window.spans)} does not fit {x.type}")
    pooled = b.add(Pool(combine, _extended(window, overhangs)), channels_last(b, x))
    return b.slice(pooled, [slice(None), *(slice(0 if strides > 0 else None) for strides in excess)])


@lowers("MaxPool", moves=True)
def max_pool(
    b: NodeBuilder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Value]:
    window = window_over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    overhangs = _overhangs(window, x.shape[2:], ceil_mode)
    greatest = channels_first(b, _pooled(b, x, "max", window, overhangs))
    if not b.wants(1):
        return [greatest]
    return [greatest, _positions(b, x, greatest, _extended(window, overhangs), storage_order)]


def _positions(b: NodeBuilder, x: Value, greatest: Value, window: Window, column_major: int) -> Value:
    """Where in `x`, flattened, each window first meets its greatest element."""
    if not greatest.type.size:
        return b.cast(greatest, I64)
    places = b.cast(b.add(Iota(x.type.size)), I64)
    if column_major:
        places = b.transpose(b.reshape(places, (*x.shape[:2], *x.shape[:1:-1])), (0, 1, *range(x.rank - 1, 1, -1)))
    pad = Pad(((0, 0), (0, 0), *window.pads))
    padded, numbers = b.add(pad, x, 0), b.add(pad, b.reshape(places, x.shape), -1)
    found = constant(-1, I64)
    for tap in reversed(list(itertools.product(*map(range, window.size)))):
        axes = zip(tap, window.dilations, window.strides, greatest.shape[2:], strict=True)
        seen = Slice(
            (range_of(0, x.shape[0]), range_of(0, x.shape[1]), *(range_of(t * d, n, s) for t, d, s, n in axes))
        )
        number = b.add(seen, numbers)
        here = b.add(And(), b.add(Equal(), b.add(seen, padded), greatest), b.add(GreaterEqual(), number, 0))
        found = b.add(Select(), here, number, found)
    return found


@lowers("AveragePool")
def average_pool(
    b: NodeBuilder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    spatial = x.shape[2:]
    window = window_over(spatial, kernel_shape, strides, dilations, pads, auto_pad)
    overhangs = _overhangs(window, spatial, ceil_mode)
    counted = whole = _extended(window, overhangs)
    if count_include_pad:  # the padding counts as input, but an overhang does not
        counts_whole_window = (
            b.operation.operator == "AveragePool" and b.opset < 19 and not ceil_mode
        )  # as ONNX Runtime
        counted = replace(whole, pads=tuple((0, 0 if counts_whole_window else larger(more, 0)) for more in overhangs))
        spatial = tuple(n + sum(p) - c[1] for n, p, c in zip(spatial, whole.pads, counted.pads, strict=True))
    counts = statistics.window_counts(b, counted, spatial)
    return channels_first(b, integers.averaged(b, x, lambda v: _pooled(b, v, "add", window, overhangs), counts))


@lowers("LpPool")
def lp_pool(
    b: NodeBuilder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    p: int = 2,
) -> Value:
    window = window_over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    total = _pooled(b, b.add(Pow(), b.add(Abs(), x), p), "add", window, _overhangs(window, x.shape[2:], ceil_mode))
    return channels_first(b, b.add(Pow(), total, 1 / p))


@lowers("GlobalAveragePool")
def global_average_pool(b: NodeBuilder, x: Value) -> Value:
    return integers.mean(b, x, range(2, x.rank))


@lowers("GlobalMaxPool", moves=True)
def global_max_pool(b: NodeBuilder, x: Value) -> Value:
    return statistics.reduce(b, "max", x, range(2, x.rank))


@lowers("GlobalLpPool")
def global_lp_pool(b: NodeBuilder, x: Value, *, p: int = 2) -> Value:
    return b.add(Pow(), statistics.reduce(b, "add", b.add(Pow(), b.add(Abs(), x), p), range(2, x.rank)), 1 / p)
