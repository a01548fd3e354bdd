"""Keeps float Winograd within the numeric contract, whatever the input.

Winograd's rounding error in every output of a tile is in proportion to the largest values anywhere in that tile. A
mask of -1e9 would so spoil outputs whose own window never sees it. Each tile is therefore checked as it is finished,
and one that fails is computed again, directly.
"""

from functools import cached_property, reduce

from strop.backends.cpu.codegen.transforms import Transform
from strop.backends.cpu.codegen.vector import Vec

_SMALLEST_SHARE = 2.0**-8
"""Of a tile's level, that each of its pixels must reach in some channel.

The error of an output stays under about 2e-7 of the level, and so under 5e-5 of such a pixel.
`tests/cpu/test_wide_ranges.py` sweeps masks across this threshold.
"""


class TileCheck:
    """Finds whether a Winograd tile is accurate enough.

    Is shown one tile's products, and then its pixels, for a vector of output channels.

    The tile's level is the root of the sum of the squares of the terms that its outputs are summed from.
    """

    def __init__(self, transform: Transform) -> None:
        self._gains = [max(map(abs, column)) for column in zip(*transform.outputs, strict=True)]
        self._squares: dict[float, Vec] = {}
        self._failures: list[Vec] = []

    def note_product(self, row: int, column: int, product: Vec) -> None:
        gain = self._gains[row] * self._gains[column]
        earlier = self._squares.get(gain)
        self._squares[gain] = product * product if earlier is None else product.multiply_add(product, earlier)

    @cached_property
    def _least(self) -> Vec:
        """The square that a pixel must reach. It is NaN, which nothing reaches, if anything overflowed."""
        scaled = (total * (gain * _SMALLEST_SHARE) ** 2 for gain, total in self._squares.items())
        least = reduce(Vec.__add__, scaled).across(Vec.__add__)
        return least + (least - least)

    def note_pixel(self, sums: Vec, inside_image: Vec) -> None:
        self._failures.append(inside_image & ((sums * sums >= self._least).any() ^ True))

    @property
    def failed(self) -> Vec:
        return reduce(Vec.__or__, self._failures)
