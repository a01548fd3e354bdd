"""Means, softmax and arg-max, from reductions and element-wise operators. Reduced axes keep a size of 1."""

import functools
import math
from collections.abc import Iterable
from typing import Literal

from strop.errors import require
from strop.ir.graph import Value
from strop.ir.types import I32, Shape
from strop.ops.arithmetic import Add, Div, Equal, Less, Mul, NotEqual, Or, Select, Sub
from strop.ops.base import normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.elementary import Log1p
from strop.ops.functions import Exp
from strop.ops.movement import Broadcast
from strop.ops.normalization import Softmax
from strop.ops.recipes.parts import without_repeats
from strop.ops.reduction import Combine, Pool, Reduce
from strop.ops.sequence import Iota
from strop.ops.window import Window


def reduce(b: Builder, combine: Combine, x: Value, axes: Iterable[int]) -> Value:
    """Reduce along axes that may be negative, repeated or in any order."""
    return b.add(Reduce(combine, tuple(sorted({normalized_axis(int(axis), x.rank) for axis in axes}))), x)


def mean(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    total = reduce(b, "add", x, axes)
    return b.add(Div(), total, math.prod(n for n, kept in zip(x.shape, total.shape, strict=True) if n != kept))


def softmax(b: Builder, x: Value, axis: int) -> Value:
    return b.add(Softmax(normalized_axis(axis, x.rank)), x)


def log_softmax(b: Builder, x: Value, axis: int) -> Value:
    shifted = b.add(Sub(), x, reduce(b, "max", x, [axis]))
    # The greatest term, 1, is kept out of the sum, where it would swallow the small ones.
    below = b.add(Less(), shifted, 0)
    small = reduce(b, "add", b.add(Select(), below, b.add(Exp(), shifted), 0), [axis])
    ties = b.add(Sub(), reduce(b, "add", b.add(Select(), below, 0, b.add(Add(), shifted, 1)), [axis]), 1)
    return b.add(Sub(), shifted, b.add(Log1p(), b.add(Add(), small, ties)))


def arg_extreme(b: Builder, combine: Literal["min", "max"], x: Value, axis: int, last: bool = False) -> Value:
    """The int32 position of the first (or last) least or greatest element along `axis`; a NaN beats any number."""
    axis = normalized_axis(axis, x.rank)
    size = x.shape[axis]
    require(size > 0, f"an empty axis of {x.type} has no {combine}imum")
    found = b.add(Equal(), x, reduce(b, combine, x, [axis]))
    if x.dtype.kind == "f":
        found = b.add(Or(), found, b.add(NotEqual(), x, x))
    positions = b.reshape(b.add(Iota(size)), (size, *(1,) * (x.rank - axis - 1)))
    return reduce(b, "max" if last else "min", b.add(Select(), found, positions, 0 if last else size - 1), [axis])


def window_counts(b: Builder, window: Window, spatial: Shape) -> Value:
    """How many elements of an input of shape `spatial` each position of `window` covers, to divide a Pool by."""
    counts = []
    for axis, size in enumerate(spatial):
        part = slice(axis, axis + 1)
        line = Window(window.size[part], window.strides[part], window.dilations[part], window.pads[part])
        if line.is_padded:
            along = without_repeats(b.add(Pool("add", line), b.add(Broadcast((1, size, 1)), constant(1, I32))))
        else:
            along = constant(line.size, I32)
        counts.append(b.reshape(along, (-1, *(1,) * (len(spatial) - axis))))
    return functools.reduce(lambda total, along: b.add(Mul(), total, along), counts)


def average_pool(b: Builder, x: Value, window: Window) -> Value:
    """The mean of floats under the window, padding not counted."""
    return b.add(Div(), b.add(Pool("add", window), x), b.cast(window_counts(b, window, x.shape[1:-1]), x.dtype))
