"""Cuts an axis into tiles. A kernel has one loop, with its own copy of the body, for each size of tile."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from strop.backends.cpu.codegen.phase import Phase, Share
from strop.ir.index import Index
from strop.ir.size import bounds, ceil_div, is_open, smaller, terms_of


@dataclass(frozen=True)
class Tiles:
    """`count` tiles of `length` elements from `start`, on an axis of `size`.

    The last is moved back to end within it.
    """

    size: int
    length: int
    count: int
    start: int = 0

    @contextmanager
    def loop(self, phase: Phase, share: Share | None = None) -> Iterator[Index]:
        """Gives the first element of each tile."""
        with phase.loop_shared(self.count, share) as number:
            yield self.first(phase, number)

    def first(self, phase: Phase, number: Index) -> Index:
        if bounds(self.size)[1] <= self.length:
            return Index()
        if not is_open(self.size):
            return phase.tile_start(number, self.length, self.size - self.start) + self.start
        last = self.size - self.length
        position = phase.index(number * self.length)
        return phase.bounded(position.min(phase.index(last)) if self.length > 1 else position, last + 1)


def exact_tiles(size: int, length: int) -> list[Tiles]:
    """Whole tiles and then a shorter one. An open size gets overlapping tiles."""
    if is_open(size):
        return overlapping_tiles(size, length)
    count, rest = divmod(size, length)
    return [Tiles(size, length, count)] * bool(count) + [Tiles(size, rest, 1, count * length)] * bool(rest)


def overlapping_tiles(size: int, length: int, middle: int = 1) -> list[Tiles]:
    """Tiles of one length, the last of which overlaps the one before.

    An axis that is too short for one has tiles of the `middle` length, or else goes by ones.
    """
    if not is_open(size):
        return [Tiles(size, length, ceil_div(size, length))]
    kinds, longer_fits = [], 0
    for each in sorted({length, middle, 1}, reverse=True):
        fits = 1 if least_filled(size) >= each else smaller(size // each, 1)
        kinds.append(Tiles(size, each, (fits - longer_fits) * ceil_div(size, each)))
        longer_fits = fits
    return [tiles for tiles in kinds if tiles.count != 0]


def least_filled(size: int) -> int:
    """The least that a size can be if it is not zero."""
    (coefficient, *others) = terms_of(size).values()
    return max(bounds(size)[0], 1 if others else coefficient)
