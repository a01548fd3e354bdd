"""Positions that only a run can tell, such as where a loop's pass slices a tensor. Their differences may be known."""

import math

from strop.ir.graph import Value
from strop.ir.size import Dim, Size, dims_of, size_array, terms_of
from strop.ir.types import I32, I64, Array
from strop.ops.arithmetic import Add, Cast, Mul, Sub
from strop.ops.base import Movement
from strop.ops.builder import Builder
from strop.ops.gather import Gather
from strop.ops.recipes.parts import row_of
from strop.ops.sequence import Iota
from strop.ops.sizes import MOST_SIZES, applied

_DEEPEST = 24


class Offsets:
    """Reads small tensors of integers as polynomials, with a symbol for each number that only a run can tell."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._read: dict[Value, Array] = {}
        self._symbols: dict[Dim, Value] = {}

    def of(self, value: Value) -> list[int]:
        return list(self._array(value, _DEEPEST).flat)

    def _array(self, value: Value, depth: int) -> Array:
        if value not in self._read:
            numbers = self._b.numbers_in(value)
            array = self._computed(value, depth) if numbers is None else size_array(numbers, value.shape)
            self._read[value] = self._unknown(value) if array is None else array
        return self._read[value]

    def _computed(self, value: Value, depth: int) -> Array | None:
        node = value.producer
        if not (node and depth and isinstance(node.op, Add | Sub | Mul | Cast | Movement)):
            return None
        sizes = [each.type.size for each in node.inputs]
        if any(each.dtype not in (I32, I64) for each in node.inputs) or dims_of(*sizes) or max(sizes) > MOST_SIZES:
            return None
        arrays = [self._array(each, depth - 1) for each in node.inputs]
        return applied(node.op, [each.type for each in node.inputs], arrays)

    def _unknown(self, value: Value) -> Array:
        symbols = [Dim(f"run-time number {len(self._symbols) + i}") for i in range(value.type.size)]
        self._symbols.update(dict.fromkeys(symbols, value))
        return size_array((Size({(symbol,): 1}) for symbol in symbols), value.shape)

    def is_known(self, *numbers: int) -> bool:
        """Whether these are integers or open sizes, with no symbol."""
        return self._symbols.keys().isdisjoint(dims_of(*numbers))

    def length_within(self, start: int, end: int, size: int) -> int | None:
        """`end - start`, if in every pass that is the same and the range lies within an axis of `size`."""
        length, last = end - start, 0
        if not self.is_known(length):
            return None
        for monomial, coefficient in terms_of(start).items():
            factors = [Size({(factor,): 1}) for factor in monomial]
            term = coefficient * math.prod(factor for factor in factors if self.is_known(factor))
            unknown = [self._symbols[dim] for dim in dims_of(*factors) if dim in self._symbols]
            if sum(not self.is_known(factor) for factor in factors) > 1 or not term >= 0:
                return None
            if unknown and unknown[0] not in self._b.counters:
                return None
            last += term * (self._b.counters[unknown[0]] - 1) if unknown else term
        return length if length >= 0 and last + length <= size else None


def element_of(b: Builder, numbers: Value, position: int) -> Value:
    return row_of(b, b.reshape(numbers, (-1,)), position)


def run_from(b: Builder, start: Value, length: int) -> Value:
    """`length` numbers in a row."""
    return b.add(Add(), b.cast(b.add(Iota(length)), start.dtype), start)


def part_at(b: Builder, x: Value, axis: int, start: Value, length: int) -> Value:
    """Elements along `axis`, from a position that arrives at run time."""
    return b.add(Gather(axis), x, run_from(b, start, length))
