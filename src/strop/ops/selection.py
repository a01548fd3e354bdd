"""Choosing elements by their values. Positions are int64."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.size import smaller
from strop.ir.types import BOOL, DATA_DEPENDENT, I32, I64, Array, TensorType
from strop.ops.arithmetic import Div, Remainder
from strop.ops.builder import Builder
from strop.ops.counted import Counted, leading
from strop.ops.gather import Gather
from strop.ops.movement import Concat


@dataclass(frozen=True)
class TopK(Op):
    """The `count` greatest or least elements along `axis`, best first, and their positions. Ties keep their order."""

    count: int
    axis: int
    largest: bool = True

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        (x,) = inputs
        fits = 0 <= self.axis < len(x.shape) and 0 <= self.count <= x.shape[self.axis]
        require(fits, f"{x} has no {self.count} best elements along axis {self.axis}")
        shape = (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :])
        return TensorType(x.dtype, shape), TensorType(I64, shape)

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        (x,) = inputs
        keys = x if not self.largest else -x if x.dtype.kind == "f" else ~x
        best = np.argsort(keys, self.axis, kind="stable").take(np.arange(self.count), self.axis)
        return np.take_along_axis(x, best, self.axis), best.astype(I64)


class Positions(Op):
    """How many bools are true, as int64 [1], and their int32 row-major positions.

    Those begin a tensor of the input's shape, the rest of which is unspecified.
    """

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        (x,) = inputs
        require(x.dtype == BOOL, f"a condition must be bool, not {x.dtype}")
        return TensorType(I64, (1,)), TensorType(I32, x.shape)

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        found, positions = np.flatnonzero(inputs[0]), np.zeros(inputs[0].shape, I32)
        positions.ravel()[: found.size] = found
        return np.array([found.size], I64), positions


class NonZero(Counted):
    """The coordinates of the elements that are not zero, as [rank, count]."""

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(I64, (len(inputs[0].shape), DATA_DEPENDENT))

    def evaluate(self, *inputs: Array) -> Array:
        return np.argwhere(inputs[0]).T.astype(I64)

    def search(self, b: Builder, *inputs: Value) -> Sequence[Value]:
        return b.add_many(Positions(), b.cast(inputs[0], BOOL))

    def result(self, b: Builder, count: int, *found: Value) -> Value:
        (positions,) = found
        flat, rows = b.reshape(leading(b, b.reshape(positions, (positions.type.size,)), count), (1, count)), []
        for axis, size in enumerate(positions.shape):
            steps = b.add(Div(), flat, math.prod(positions.shape[axis + 1 :]))
            rows.append(b.cast(b.add(Remainder(floored=False), steps, size) if axis else steps, I64))
        return b.add(Concat(0), *rows)


@dataclass(frozen=True)
class Unique(Op):
    """The distinct slices along `axis`, where each first occurs, which of them each slice is, and their counts."""

    axis: int
    ascending: bool
    """Otherwise they are in order of first occurrence."""

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        (x,) = inputs
        require(0 <= self.axis < len(x.shape), f"{x} has no axis {self.axis}")
        distinct = TensorType(x.dtype, (*x.shape[: self.axis], DATA_DEPENDENT, *x.shape[self.axis + 1 :]))
        each = TensorType(I64, (DATA_DEPENDENT,))
        return distinct, each, TensorType(I64, (x.shape[self.axis],)), each

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        (x,) = inputs
        _, first, which, counts = np.unique(x, True, True, True, self.axis if x.ndim > 1 else None)
        order = np.arange(first.size) if self.ascending else np.argsort(first)
        found = (first[order], np.argsort(order)[which.ravel()], counts[order])
        return [x.take(first[order], self.axis), *(array.astype(I64) for array in found)]


@dataclass(frozen=True)
class Compress(Counted):
    """The slices along `axis` for which a condition holds. It may be shorter or longer than the axis."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        x, condition = inputs
        require(0 <= self.axis < len(x.shape) and len(condition.shape) == 1, f"{condition} cannot choose from {x}")
        return TensorType(x.dtype, (*x.shape[: self.axis], DATA_DEPENDENT, *x.shape[self.axis + 1 :]))

    def evaluate(self, *inputs: Array) -> Array:
        x, condition = inputs
        return x.compress(condition[: x.shape[self.axis]], self.axis)

    def search(self, b: Builder, *inputs: Value) -> Sequence[Value]:
        x, condition = inputs
        used = leading(b, condition, smaller(condition.shape[0], x.shape[self.axis]))
        return *b.add_many(Positions(), b.cast(used, BOOL)), x

    def result(self, b: Builder, count: int, *found: Value) -> Value:
        positions, x = found
        return b.add(Gather(self.axis), x, leading(b, positions, count))
