"""Resizing and padding along one axis, mostly as gathers. A format's coordinate rules are its own."""

import functools

from strop.ir.graph import Value
from strop.ir.size import is_open, surely
from strop.ir.types import I32, Array
from strop.ops.arithmetic import Add, Maximum, Minimum, Mul
from strop.ops.builder import Builder, constant
from strop.ops.gather import Gather
from strop.ops.movement import Broadcast, Concat, Slice, range_of
from strop.ops.recipes.parts import part_of, row_of
from strop.ops.reduction import Reduce

_MOST_WRITTEN_TAPS = 8


def take(b: Builder, x: Value, axis: int, sources: Array | Value) -> Value:
    """Output i along `axis` is input `sources[i]`."""
    indices, size = b.cast(sources, I32) if isinstance(sources, Value) else constant(sources, I32), x.shape[axis]
    if indices.data is not None and not is_open(size) and indices.data.tolist() == list(range(size)):
        return x
    return b.add(Gather(axis), x, indices)


def within_axis(b: Builder, positions: Value, size: int) -> Value:
    """Whole numbers as int32 indices, those outside an axis of `size` moved to its ends."""
    return b.cast(b.add(Maximum(), b.add(Minimum(), positions, size - 1), 0), I32)


def blend(b: Builder, x: Value, axis: int, sources: Value, weights: Value) -> Value:
    """Output i along `axis` is the sum over taps t of input `sources[t, i]` times `weights[t, i]`."""
    count, length = sources.shape
    weights = b.reshape(b.cast(weights, x.dtype), (count, length, *(1,) * (x.rank - axis - 1)))
    if not surely(count <= _MOST_WRITTEN_TAPS):
        products = b.add(Mul(), b.add(Gather(axis), x, sources), weights)
        return b.reshape(b.add(Reduce("add", (axis,)), products), (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    terms = (b.add(Mul(), take(b, x, axis, row_of(b, sources, t)), row_of(b, weights, t)) for t in range(count))
    return functools.reduce(lambda total, term: b.add(Add(), total, term), terms)


def repeated(b: Builder, x: Value, axis: int, times: int) -> Value:
    """Each element along `axis`, so many times in a row."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = b.add(Broadcast((*before, size, times, *after)), b.reshape(x, (*before, size, 1, *after)))
    return b.reshape(copies, (*before, size * times, *after))


def mirrored(b: Builder, x: Value, axis: int, pads: tuple[int, int], repeats_edge: bool = False) -> Value:
    """Padded with its own reflection. The axis must be long enough to give that."""
    size, skipped = x.shape[axis], int(not repeats_edge)
    ends = [range_of(pads[0] - 1 + skipped, pads[0], -1), range_of(size - 1 - skipped, pads[1], -1)]
    whole = [range_of(0, length) for length in x.shape]
    before, after = (b.add(Slice((*whole[:axis], end, *whole[axis + 1 :])), x) for end in ends)
    return b.add(Concat(axis), *[before] * (pads[0] != 0), x, *[after] * (pads[1] != 0))


def padded_with_edges(b: Builder, x: Value, axis: int, pads: tuple[int, int]) -> Value:
    """Padded with copies of its first and last elements. The axis must not be empty."""
    before, after = (
        b.add(Broadcast((*x.shape[:axis], amount, *x.shape[axis + 1 :])), part_of(b, x, axis, at, 1))
        for amount, at in zip(pads, (0, x.shape[axis] - 1), strict=True)
    )
    return b.add(Concat(axis), *[before] * (pads[0] != 0), x, *[after] * (pads[1] != 0))


def wrapped(b: Builder, x: Value, axis: int, pads: tuple[int, int]) -> Value:
    """Padded at each end with what lies at the other. The axis must be long enough to give that."""
    before, after = part_of(b, x, axis, x.shape[axis] - pads[0], pads[0]), part_of(b, x, axis, 0, pads[1])
    return b.add(Concat(axis), *[before] * (pads[0] != 0), x, *[after] * (pads[1] != 0))
