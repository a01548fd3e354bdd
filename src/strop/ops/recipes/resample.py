"""Resizing and mirroring along one axis, as gathers at constant indices. A format's coordinate rules are its own."""

import functools

from strop.ir.graph import Value
from strop.ir.types import I32, Array
from strop.ops.arithmetic import Add, Mul
from strop.ops.builder import Builder, constant
from strop.ops.gather import Gather
from strop.ops.movement import Broadcast, Concat, Slice, range_of
from strop.ops.reduction import Reduce

_MOST_WRITTEN_TAPS = 8


def take(b: Builder, x: Value, axis: int, sources: Array) -> Value:
    """Output i along `axis` is input `sources[i]`."""
    if sources.tolist() == list(range(x.shape[axis])):
        return x
    return b.add(Gather(axis), x, constant(sources, I32))


def blend(b: Builder, x: Value, axis: int, sources: Array, weights: Array) -> Value:
    """Output i along `axis` is the sum over taps t of input `sources[t, i]` times `weights[t, i]`."""
    shape = (-1, *(1,) * (x.rank - axis - 1))
    if len(sources) > _MOST_WRITTEN_TAPS:
        taps = b.add(Gather(axis), x, constant(sources, I32))
        products = b.add(Mul(), taps, constant(weights.reshape(len(weights), *shape), x.dtype))
        return b.reshape(b.add(Reduce("add", (axis,)), products), (*taps.shape[:axis], *taps.shape[axis + 1 :]))
    terms = (
        b.add(Mul(), take(b, x, axis, source), constant(weight.reshape(shape), x.dtype))
        for source, weight in zip(sources, weights, strict=True)
    )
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
