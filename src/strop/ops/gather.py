"""Reading elements at indices that are themselves a tensor. A negative index counts from the end."""

import functools
from dataclasses import dataclass

import numpy as np

from strop.errors import INDEX_OUT_OF_RANGE, Error, require
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.size import exact_quotient, is_open, larger, surely
from strop.ir.types import I32, I64, Array, Shape, TensorType
from strop.ops.base import Movement, Reader, Reduction, broadcast


def _in_range(indices: Array, size: int) -> Array:
    if indices.size and not -size <= int(indices.min()) <= int(indices.max()) < size:
        raise Error(f"{INDEX_OUT_OF_RANGE} (it must lie in [{-size}, {size}))")
    return indices


def _index(indices: Reader, at: tuple[Index, ...], size: int) -> Index:
    value, known = indices.at(at), indices.data
    if known is not None and known.min() >= 0 and surely(int(known.max()) < size):
        return expr.trusted(value, size)
    return expr.checked(expr.where(value < 0, value + size, value), size)


def _check_indices(indices: TensorType) -> None:
    require(indices.dtype in (I32, I64), f"indices must be int32 or int64, not {indices.dtype}")


def _check_not_empty(sizes: Shape, indices: TensorType) -> None:
    """A kernel moves a wrong index into its axis before it reports it, so that axis must have an element."""
    for size in filter(is_open, sizes):
        is_empty_with_it = exact_quotient(indices.size, size) is not None
        require(is_empty_with_it or larger(size, 1 - indices.size) >= 1, "an index cannot point into an empty axis")


@dataclass(frozen=True)
class Gather(Movement):
    """NumPy's `take` along `axis`."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices = inputs
        _check_indices(indices)
        require(0 <= self.axis < len(x.shape), f"{x} has no axis {self.axis}")
        _check_not_empty(x.shape[self.axis : self.axis + 1], indices)
        return TensorType(x.dtype, (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def evaluate(self, *inputs: Array) -> Array:
        x, indices = inputs
        return np.asarray(np.take(x, _in_range(indices, x.shape[self.axis]), self.axis))

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        x, indices = inputs
        end = self.axis + len(indices.shape)
        return x.at((*index[: self.axis], _index(indices, index[self.axis : end], x.shape[self.axis]), *index[end:]))


class GatherNd(Movement):
    """The last axis of the indices holds coordinates for the leading axes of the data."""

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices = inputs
        _check_indices(indices)
        require(indices.shape and 0 < indices.shape[-1] <= len(x.shape), f"{indices} does not hold coordinates in {x}")
        _check_not_empty(x.shape[: indices.shape[-1]], indices)
        return TensorType(x.dtype, indices.shape[:-1] + x.shape[indices.shape[-1] :])

    def evaluate(self, *inputs: Array) -> Array:
        x, indices = inputs
        return np.asarray(x[tuple(_in_range(indices[..., i], x.shape[i]) for i in range(indices.shape[-1]))])

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        x, indices = inputs
        outer = len(indices.shape) - 1
        leading = [_index(indices, (*index[:outer], Index((), i)), x.shape[i]) for i in range(indices.shape[-1])]
        return x.at((*leading, *index[outer:]))


class BlendRows(Reduction):
    """A weighted sum of rows of a matrix, as in interpolation.

    The further inputs are the int32 row numbers of each term, and then the weights of each. They broadcast to the
    output's shape less its last axis. A number outside the matrix is moved to its edge.
    """

    def infer(self, *inputs: TensorType) -> TensorType:
        rows, *terms = inputs
        dtypes = [I32] * (len(terms) // 2) + [rows.dtype] * (len(terms) // 2)
        fits = terms and len(rows.shape) == 2 and [term.dtype for term in terms] == dtypes
        require(fits, f"it takes a matrix, and row numbers with a weight each, not {', '.join(map(str, inputs))}")
        places = TensorType(I32, broadcast(*(term.shape for term in terms)))
        require(rows.shape[0] != 0 or places.size == 0, "it cannot sample an empty tensor")
        _check_not_empty(rows.shape[:1], places)
        return TensorType(rows.dtype, (*places.shape, rows.shape[1]))

    def evaluate(self, *inputs: Array) -> Array:
        rows, count = inputs[0], len(inputs) // 2
        pairs = zip(inputs[1 : 1 + count], inputs[1 + count :], strict=True)
        return functools.reduce(np.add, (rows.take(at, 0, mode="clip") * weight[..., None] for at, weight in pairs))

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        rows, count, size = inputs[0], len(inputs) // 2, inputs[0].shape[0]
        given = [reader.broadcast_at(index[:-1]) for reader in inputs[1:]]
        seen = (rows.at((expr.trusted(expr.clamp(at, 0, size - 1), size), index[-1])) for at in given[:count])
        return functools.reduce(Expr.__add__, map(Expr.__mul__, seen, given[count:]))
