"""A stable sort of positions by their elements, and the choice of the best few."""

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lines import Line, clear, loop_where, value_at
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec, constant
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.size import ceil_div, is_open, larger, maybe, surely
from strop.ir.types import I32, I64, U32, U64, DType, TensorType

_FEW = 80
"""Up to this many keys are sorted by comparing each with every other."""
_DIGITS = 256


def sort_key(x: Expr, descending: bool) -> Expr:
    """An unsigned integer that is less for the element that comes first. Zeros are equal, and NaN comes last."""
    bits = 8 * x.dtype.itemsize
    signed, unsigned = (I64, U64) if bits == 64 else (I32, U32)
    if x.dtype.kind == "f":
        raw, middle = x.bitcast(signed), expr.const(2 ** (bits - 1), unsigned)
        size, infinity = (raw & 2 ** (bits - 1) - 1).bitcast(unsigned), expr.const(np.inf, x.dtype).bitcast(unsigned)
        ordered = expr.where(raw >= 0 if descending else raw < 0, middle - size, middle + size)
        return expr.where(size.bitcast(signed) > infinity.bitcast(signed), 2**bits - 1, ordered)
    low, high = expr.limits(x.dtype)
    above_least = x.cast(unsigned) + int(-low)
    return int(high - low) - above_least if descending else above_least


class Ranking:
    """A list in scratch of up to `capacity` positions, each with the `sort_key` of an element of `dtype`."""

    def __init__(self, phase: Phase, dtype: DType, capacity: int) -> None:
        self._phase, self._capacity, self._bytes = phase, capacity, dtype.itemsize
        self._half = capacity + phase.target.lanes  # a sort moves the list between two halves
        self._keys = phase.scratch(U64 if self._bytes == 8 else U32, 2 * self._half)
        self._positions = phase.scratch(I32, 2 * self._half)
        self._last_key = int(expr.limits(self._keys.dtype)[1])

    def put(self, place: Vec, key: Vec, position: Vec) -> None:
        self._keys.at(place).store(key)
        self._positions.at(place).store(position.cast(I32))

    def collect(self, size: int, key: Line, wanted: Line) -> Vec:
        """List the wanted positions of a line. Returns how many there are."""
        phase, count = self._phase, [self._phase.constant(0)]
        with loop_where(phase, size, wanted, count) as position:
            self.put(count[0], value_at(phase, key, position), phase.index(position))
            count[0] += 1
        return count[0]

    def best(self, size: int, key: Line, count: int) -> Pointer:
        """The positions of the `count` least keys of a line, in order. Others may follow."""
        bound = self._phase.scratch_tensor(TensorType(self._keys.dtype, (1,)))
        self._phase.pointer(bound).store(self._bound(size, key, count))
        return self.sorted(self.collect(size, key, lambda i: key(i) <= expr.load(bound, Index())))

    def _bound(self, size: int, key: Line, count: int) -> Vec:
        """A key that at least `count` do not exceed: the greatest among the least keys of that many separate groups.

        Each lane of each stretch of the line is a group.
        """
        phase, lanes = self._phase, self._phase.target.lanes
        stretches = larger(ceil_div(count, lanes), 1)
        vectors, last = size // (stretches * lanes), phase.constant(self._last_key, self._keys.dtype)
        if surely(vectors < 2):
            return last
        greatest = [phase.constant(0, last.dtype)]
        with phase.loop(stretches, greatest) as stretch:
            least = [last.splat(lanes)]
            with phase.loop(vectors, least) as vector:
                first = phase.bounded(phase.index((stretch * vectors + vector) * lanes), size - lanes + 1)
                least[0] = least[0].min(value_at(phase, key, first, lanes))
            groups = least[0]
            while not is_open(count) and (half := groups.width // 2) >= count:
                groups = groups.lanes(0, half).min(groups.lanes(half, half))
            greatest[0] = greatest[0].max(groups.across(Vec.max))
        return greatest[0]

    def sorted(self, count: Vec) -> Pointer:
        """The first `count` positions of the list, in the order of their keys."""
        phase, second = self._phase, self._positions + self._half
        with phase.when(count <= _FEW):
            self._sort_few(count, second)
        if not maybe(self._capacity > _FEW):
            return second
        with phase.when(count >= _FEW + 1):
            self._sort_by_digits(count)
        return second if self._bytes % 2 else second.or_else(count <= _FEW, self._positions)

    def _sort_few(self, count: Vec, into: Pointer) -> None:
        """A position's place is the number of keys that come before its own."""
        phase, lanes = self._phase, self._phase.target.lanes
        self._keys.at(count).store(phase.constant(self._last_key, self._keys.dtype, lanes))
        with phase.loop_between(0, count, _FEW) as own:
            key, before = (self._keys + own).load(), [phase.constant(0, I32, lanes)]
            with phase.loop_between(0, (count + (lanes - 1)) // lanes, _FEW, before) as vector:
                others = (self._keys + vector * lanes).load(lanes)
                earlier = constant(phase, np.arange(lanes), I32) < phase.index(own - vector * lanes).cast(I32)
                before[0] += ((others < key) | others.equals(key) & earlier).cast(I32)
            into.at(before[0].across(Vec.__add__)).store((self._positions + own).load())

    def _sort_by_digits(self, count: Vec) -> None:
        """A radix sort, from the lowest byte up."""
        phase, keys = self._phase, self._keys
        starts = phase.scratch(I32, self._bytes * _DIGITS)
        clear(phase, starts, self._bytes * _DIGITS)
        with phase.loop_between(0, count, self._capacity) as i:
            key = (keys + i).load()
            for number in range(self._bytes):
                tally = (starts + number * _DIGITS).at(key >> 8 * number & 255)
                tally.store(tally.load() + 1)
        with phase.loop(self._bytes) as byte:
            own, total = starts + byte * _DIGITS, [phase.constant(0, I32)]
            with phase.loop(_DIGITS, total) as digit:
                equal = (own + digit).load()
                (own + digit).store(total[0])
                total[0] += equal
            source, target = byte % 2 * self._half, phase.index((byte + 1) % 2 * self._half)
            shift = phase.index(byte * 8).cast(keys.dtype)
            from_keys, from_positions = (keys + source).pinned(), (self._positions + source).pinned()
            with phase.loop_between(0, count, self._capacity) as i:
                key = (from_keys + i).load()
                next_place = own.at(key >> shift & 255)
                place = next_place.load()
                next_place.store(place + 1)
                self.put(target + place.cast(I64), key, (from_positions + i).load())
