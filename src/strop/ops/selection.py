"""Choosing elements by their values. Positions are int64."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir.op import Op
from strop.ir.types import DATA_DEPENDENT, I64, Array, TensorType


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


@dataclass(frozen=True)
class NonZero(Op):
    """The coordinates of the elements that are not zero, as [rank, count]."""

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(I64, (len(inputs[0].shape), DATA_DEPENDENT))

    def evaluate(self, *inputs: Array) -> Array:
        return np.argwhere(inputs[0]).T.astype(I64)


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
class Compress(Op):
    """The slices along `axis` for which a condition holds. It may be shorter or longer than the axis."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        x, condition = inputs
        require(0 <= self.axis < len(x.shape) and len(condition.shape) == 1, f"{condition} cannot choose from {x}")
        return TensorType(x.dtype, (*x.shape[: self.axis], DATA_DEPENDENT, *x.shape[self.axis + 1 :]))

    def evaluate(self, *inputs: Array) -> Array:
        x, condition = inputs
        return x.compress(condition[: x.shape[self.axis]], self.axis)
