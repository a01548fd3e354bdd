"""Operators that rearrange elements."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from strop.errors import require
from strop.ir import expr
from strop.ir.equating import assume_equal, assume_shapes_equal
from strop.ir.expr import Expr
from strop.ir.index import Index, flatten, unflatten, within
from strop.ir.size import LARGEST_SIZE, ceil_div, is_open, larger, smaller, surely
from strop.ir.types import Array, Shape, TensorType
from strop.ops.base import Movement, Reader, broadcast


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        fits = all(size >= 0 for size in self.shape) and assume_equal(math.prod(self.shape), x.size)
        require(fits, f"{x} cannot be reshaped to {list(self.shape)}")
        return TensorType(x.dtype, self.shape)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        (x,) = inputs
        return x.at(unflatten(flatten(index, self.shape), x.shape))


@dataclass(frozen=True)
class Transpose(Movement):
    """Output axis i is input axis `axes[i]`."""

    axes: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(sorted(self.axes) == list(range(len(x.shape))), f"{list(self.axes)} does not permute the axes of {x}")
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.axes))

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.axes)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        return inputs[0].at([index[self.axes.index(axis)] for axis in range(len(index))])


@dataclass(frozen=True)
class Broadcast(Movement):
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(
            assume_shapes_equal(broadcast(self.shape, x.shape), self.shape),
            f"{x} does not broadcast to {list(self.shape)}",
        )
        return TensorType(x.dtype, self.shape)

    def evaluate(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], self.shape)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        return inputs[0].broadcast_at(index)


@dataclass(frozen=True)
class OpenRange:
    """A range whose start or length is an open size. Whoever makes one sees to it that it lies within its axis."""

    start: int
    length: int
    step: int = 1


Range: TypeAlias = range | OpenRange


def range_of(start: int, length: int, step: int = 1) -> Range:
    return OpenRange(start, length, step) if is_open(start, length) else range(start, start + length * step, step)


def length_of(indices: Range) -> int:
    return indices.length if isinstance(indices, OpenRange) else len(indices)


def sliced_range(size: int, part: slice) -> Range:
    """The indices that Python's slice takes of an axis."""
    if not is_open(size, part.start, part.stop):
        return range(size)[part]
    step = 1 if part.step is None else int(part.step)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def position(end: int | None, default: int) -> int:
        if end is None or surely(abs(end) >= LARGEST_SIZE):
            return default if end is None else highest if end > 0 else lowest
        if end == -size:  # that is the first position even if the size is zero
            return 0
        return smaller(end, highest) if end >= 0 else larger(end + size, lowest)

    start, stop = (
        position(*pair)
        for pair in zip((part.start, part.stop), (lowest, highest)[:: 1 if step > 0 else -1], strict=True)
    )
    return range_of(start, larger(ceil_div((stop - start) * (1 if step > 0 else -1), abs(step)), 0), step)


@dataclass(frozen=True)
class Slice(Movement):
    """Keeps the indices in one range for each axis. A step may be negative."""

    ranges: tuple[Range, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        inside = len(self.ranges) == len(x.shape) and all(
            isinstance(r, OpenRange) or is_open(size) or not r or (0 <= r[0] < size and 0 <= r[-1] < size)
            for r, size in zip(self.ranges, x.shape, strict=True)
        )
        require(inside, f"the slice {self.ranges} does not lie within {x}")
        return TensorType(x.dtype, tuple(map(length_of, self.ranges)))

    def evaluate(self, *inputs: Array) -> Array:
        ranges = (range(r.start, r.start + length_of(r) * r.step, r.step) for r in self.ranges)
        slices = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges)
        return inputs[0][(*slices, ...)]

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        return inputs[0].at([i * r.step + r.start for i, r in zip(index, self.ranges, strict=True)])


@dataclass(frozen=True)
class Pad(Movement):
    """Surrounds the first input with the second, a scalar: (before, after) elements on each axis."""

    pads: tuple[tuple[int, int], ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        x, fill = inputs
        fits = len(self.pads) == len(x.shape) and all(amount >= 0 for pad in self.pads for amount in pad)
        require(fits, f"{x} cannot be padded by {self.pads}")
        require(fill == TensorType(x.dtype, ()), f"the padding value of {x} must be a scalar of its type, not {fill}")
        return TensorType(x.dtype, tuple(size + sum(pad) for size, pad in zip(x.shape, self.pads, strict=True)))

    def evaluate(self, *inputs: Array) -> Array:
        x, fill = inputs
        return np.pad(x, self.pads, constant_values=fill) if self.pads else x

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        x, fill = inputs
        inner = [i - before for i, (before, _) in zip(index, self.pads, strict=True)]
        guards = tuple(guard for i, size in zip(inner, x.shape, strict=True) for guard in within(i, size))
        return expr.where(expr.holds(guards), x.at(inner, guards), fill.at(()))


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        require(inputs and all(0 <= self.axis < len(x.shape) for x in inputs), f"cannot join along axis {self.axis}")
        (dtype, before, after), *others = dict.fromkeys(
            (x.dtype, x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in inputs
        )
        fits = all(other[0] == dtype and assume_shapes_equal(other[1] + other[2], before + after) for other in others)
        require(fits, f"{', '.join(map(str, inputs))} cannot be joined along axis {self.axis}")
        return TensorType(dtype, (*before, sum(x.shape[self.axis] for x in inputs), *after))

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        along = index[self.axis]

        def among(parts: tuple[Reader, ...], start: int) -> Expr:
            if len(parts) == 1:
                inner = (*index[: self.axis], along - start, *index[self.axis + 1 :])
                return parts[0].at(inner, within(along - start, parts[0].shape[self.axis]))
            first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            seam = start + sum(part.shape[self.axis] for part in first)
            if surely(along.high < seam) or surely(along.low >= seam):
                return among(first, start) if surely(along.high < seam) else among(second, seam)
            return expr.where(expr.holds((along - seam,)), among(second, seam), among(first, start))

        return among(tuple(x for x in inputs if x.type.size != 0), 0)
