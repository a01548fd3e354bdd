"""Positions along a sequence, and a cache that is written at one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from strop.errors import Error, require
from strop.ir import expr
from strop.ir.equating import assume_shapes_equal
from strop.ir.expr import Expr
from strop.ir.index import Index, within
from strop.ir.types import I32, Array, TensorType
from strop.ops.base import Formula, Reader


@dataclass(frozen=True)
class Iota(Formula):
    """The int32 numbers from 0 up to `count`."""

    count: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(I32, (self.count,))

    def evaluate(self, *inputs: Array) -> Array:
        return np.arange(self.count, dtype=I32)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        return expr.position(index[0])


@dataclass(frozen=True)
class AppendToCache(Formula):
    """A key or value cache of `length` rows, from the past cache, the new rows and the int32 `starts` [batch].

    Caches and rows are [batch, heads, rows, depth]. Each batch entry holds its past rows up to its start, then the new
    rows, then zeros. The new rows must fit.
    """

    length: int
    axis: ClassVar[int] = 2

    def infer(self, *inputs: TensorType) -> TensorType:
        past, new, starts = inputs
        fits = len(past.shape) == len(new.shape) == 4 and past.dtype == new.dtype
        fits = fits and assume_shapes_equal(past.shape, (*new.shape[:2], past.shape[2], new.shape[3]))
        require(fits, f"{new} cannot follow {past}")
        fits = starts.dtype == I32 and assume_shapes_equal(starts.shape, new.shape[:1])
        require(fits, f"{starts} is not an int32 start for each entry of {new}")
        return TensorType(new.dtype, (*new.shape[:2], self.length, new.shape[3]))

    def evaluate(self, *inputs: Array) -> Array:
        past, new, starts = inputs
        cache, count = np.zeros((*new.shape[:2], self.length, new.shape[3]), new.dtype), new.shape[2]
        for entry, start in enumerate(starts.tolist()):
            if not 0 <= start <= self.length - count:
                raise Error(f"{count} rows at {start} do not fit a cache of {self.length}; check the sequence lengths")
            kept = past[entry, :, :start]
            cache[entry, :, : kept.shape[1]], cache[entry, :, start : start + count] = kept, new[entry]
        return cache

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        past, new, starts = inputs
        entry, head, row, depth = index
        count = new.shape[2]
        offset = expr.position(row) - expr.position(expr.checked(starts.at((entry,)), self.length - count + 1))
        fresh = new.at((entry, head, expr.trusted(expr.clamp(offset, 0, count - 1), count), depth))
        guards = within(row, past.shape[2])
        old = expr.where(expr.holds(guards), past.at(index, guards), 0) if past.shape[2] != 0 else 0
        return expr.where(offset < 0, old, expr.where(offset < count, fresh, 0))
