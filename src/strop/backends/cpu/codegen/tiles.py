"""Register tiles for matrix products: which fit, what each costs, and the loop that fills one."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import itemgetter

from strop.backends.cpu.codegen.dot import Dot
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.tiling import least_filled
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.target import L2_BYTES
from strop.ir.index import Index
from strop.ir.size import ceil_div, is_open, surely, typical
from strop.ir.types import F16

AUTO = "auto"
LONGEST_SUM = 2048
"""The most floats that are added one after another. Equal terms, the worst case, then lose up to 6e-5 of their sum."""
LONGEST_FLOAT16_SUM = 32
"""The same in half precision. Such a sum typically loses 1e-3 of the largest among its neighbours."""
PREFETCH_BYTES = 2048
"""How far ahead weights that are read once are asked for."""
_STREAMS, _PAGE = 4, 4096
"""A processor follows one stream of reads in each page."""
_HELD_LENGTH = 24
"""A narrow panel of byte weights that is no longer than this can stay in Arm's registers."""
_LATENCY = 4
_PER_CYCLE = 2
"""Dot products, and loads, that a core starts in a cycle."""


@dataclass(frozen=True)
class Tile:
    """A register tile. The sums of `pixels` pixels and `vectors` vectors of output channels."""

    dot: Dot
    pixels: int
    vectors: int

    @property
    def columns(self) -> int:
        return self.vectors * self.dot.lanes

    def __str__(self) -> str:
        return f"{self.pixels}x{self.vectors}" + (f"/{self.dot.fold}" if self.dot.fold > 1 else "")


@dataclass(frozen=True)
class Product:
    """A matrix product: for each of `pixels` and `outputs`, `runs` sums over `length` contiguous inputs.

    One pixel's inputs are `stride` elements from the next one's.
    """

    dot: Dot
    pixels: int
    outputs: int
    length: int
    stride: int
    runs: int = 1
    folds: bool = True

    def cycles(self, tile: Tile) -> float:
        """An estimate, good for ranking tiles."""
        dot = tile.dot
        rows, steps = dot.rows(tile.pixels), self.runs * ceil_div(self.length, dot.depth)
        finish = (1 if dot.instruction.sums.kind == "f" else 3) + (dot.fold > 1)

        def panel(columns: int) -> float:
            widths = dot.widths(columns)
            vectors = (len(widths) + sum(widths) / dot.width) / 2
            step = max(
                rows * vectors * dot.instruction.cost / _PER_CYCLE,
                (rows / dot.steps_per_load + vectors) / _PER_CYCLE,
                _LATENCY,
            )
            if dot.name == "paired":  # each row's inputs are permuted by the pipes that multiply
                step += rows if steps % 4 == 0 else 1.5 * rows
                step += vectors * (dot.target.architecture == "arm")  # whose small cores do not load meanwhile
            if "neon" in dot.target.features and dot.instruction.sums.kind != "f":
                step += rows * (columns % 8 > 0) * 4 / steps  # bytes are narrowed eight at a time
                if self.length > _HELD_LENGTH:
                    step += rows * (columns % 16 > 0) / steps  # and stored sixteen at a time
            return steps * (step + 0.08 * rows + 0.2 * vectors) + rows * vectors * finish + 10

        whole, rest = divmod(self.outputs, tile.columns)
        return ceil_div(self.pixels, tile.pixels) * (whole * panel(tile.columns) + (panel(rest) if rest else 0))

    def tiles(self) -> Sequence[Tile]:
        """The best tile for each number of vectors, and some near it, the cheapest first."""
        return _ranked(self)

    def can_use(self, dot: Dot) -> bool:
        """Floats cannot read past a run: what lies there may be NaN, which a weight of zero does not cancel."""
        return dot.instruction.sums.kind != "f" or self.length % dot.depth == 0

    def allows(self, name: str) -> bool:
        return self.can_use(self.tile(name).dot)

    def tile(self, name: str) -> Tile:
        """The tile that `name` spells, no larger than the product."""
        if name == AUTO:
            return self.tiles()[0]
        shape, _, fold = name.partition("/")
        pixels, vectors = map(int, shape.split("x"))
        dot = replace(self.dot, fold=int(fold or 1))
        return Tile(dot, min(pixels, self.pixels), min(vectors, ceil_div(self.outputs, dot.lanes)))


@functools.lru_cache(1024)
def _ranked(product: Product) -> tuple[Tile, ...]:
    found: list[tuple[float, Tile]] = []
    for dot in product.dot.variants() if product.folds and product.dot.instruction.sums != F16 else [product.dot]:
        if not product.can_use(dot):
            continue
        # Pixels that lie a multiple of 4 KiB apart compete for one set of the first-level cache.
        sets = 4096 // math.gcd(product.stride * dot.instruction.activations.itemsize, 4096)
        for vectors in range(1, min(ceil_div(product.outputs, dot.lanes), 8) + 1):
            most = next((p for p in range(min(product.pixels, 16, 8 * sets), 0, -1) if dot.fits(p, vectors)), 0)
            even = {ceil_div(product.pixels, ceil_div(product.pixels, p)) for p in range(max(most - 3, 1), most + 1)}
            tiles = (Tile(dot, pixels, vectors) for pixels in even)
            found += sorted(
                ((product.cycles(tile) * _refetching(product, tile), tile) for tile in tiles), key=itemgetter(0)
            )[:2]
    return tuple(tile for _, tile in sorted(found, key=itemgetter(0)))


def _refetching(product: Product, tile: Tile) -> float:
    """A factor on the time, for a panel of weights too large to stay in the cache from one tile to the next."""
    if product.pixels <= tile.pixels:
        return 1
    panel = tile.columns * product.runs * product.length * tile.dot.instruction.weights.itemsize
    return 1 + max(panel / L2_BYTES - 0.5, 0) / (2 * tile.pixels)


def pixels_to_plan_for(pixels: int) -> int:
    """The count to choose a tile for. One that is open and may well be large is taken as one that most tiles divide."""
    if not is_open(pixels):
        return pixels
    return typical(pixels) if 16 <= typical(pixels) == least_filled(pixels) else 240


def tile_names(*products: Product, count: int = 6) -> tuple[str, ...]:
    """The options of a schedule, for a layer that may run as any of `products`."""
    ranks = itertools.zip_longest(*(product.tiles() for product in products))
    names = dict.fromkeys(str(tile) for rank in ranks for tile in rank if tile)
    return (AUTO, *list(names)[: count + len(products) - 1])


@dataclass(frozen=True)
class Lookahead:
    """Weights to fetch for later, `per_step` elements with each step."""

    start: Pointer
    per_step: int

    @staticmethod
    def of(phase: Phase, dot: Dot, panel: Pointer, vectors: int, steps: int, turn: Vec, turns: int) -> "Lookahead":
        """The share of the next panel that falls to tile `turn` of the `turns` that go through this one."""
        size, each = dot.lanes * dot.depth, ceil_div(vectors, turns)
        last = ceil_div(vectors, each) - 1
        share = phase.bounded(turn.min(last), last + 1)
        return Lookahead((panel + (share * each + vectors) * (steps * size)).pinned(), each * size)

    def after(self, steps: Index) -> "Lookahead":
        return Lookahead((self.start + steps * self.per_step).pinned(), self.per_step)

    def fetch(self, steps: int) -> None:
        for offset in range(0, steps * self.per_step, 64 // self.start.dtype.itemsize):
            (self.start + offset).prefetch()


def _longest(sums: Sequence[Vec]) -> int:
    return LONGEST_FLOAT16_SUM if sums[0].dtype == F16 else LONGEST_SUM


def _partial_sum_steps(steps: int, longest: int) -> int:
    """The length of the partial sums that a long one is made of. One that divides it spares the code for a rest."""
    if longest == LONGEST_FLOAT16_SUM:
        if steps > 2 * longest**2:  # each partial sum is itself made of partial sums
            return longest * _partial_sum_steps(ceil_div(steps, longest), longest)
        return next((size for size in range(longest, 8, -8) if steps % size == 0), longest)
    if steps > LONGEST_SUM**2 // 8:
        return LONGEST_SUM**2 // 16
    return next((size for size in range(LONGEST_SUM // 2, 255, -4) if steps % size == 0), LONGEST_SUM // 2)


@contextmanager
def summing_loop(phase: Phase, count: int, terms: int, sums: list[Vec]) -> Iterator[Index]:
    """A loop each pass of which adds `terms` terms to `sums`.

    Where that makes a float sum too long, each pass starts from zero while the totals wait in scratch.
    """
    if count == 1 or surely(count * terms <= _longest(sums)) or sums[0].dtype.kind != "f":
        with phase.loop(count, sums) as i:
            yield i
        return
    lanes = phase.target.lanes_of(sums[0].dtype)
    waiting = phase.scratch(sums[0].dtype, len(sums) * lanes)
    totals = [waiting + number * lanes for number in range(len(sums))]
    for total, value in zip(totals, sums, strict=True):
        total.store(value)
    with phase.loop(count) as i:
        sums[:] = [phase.constant(0, value.dtype, value.width) for value in sums]
        yield i
        for total, value in zip(totals, sums, strict=True):
            total.store(total.load(value.width) + value)
    sums[:] = [total.load(value.width) for total, value in zip(totals, sums, strict=True)]


def accumulate_narrow_run(
    phase: Phase, dot: Dot, sums: list[Vec], pixels: Sequence[Pointer], weights: Pointer, steps: int
) -> None:
    """As `accumulate_run`, for a tile with too few sums to hide their latency. Several sets of them take turns.

    Such a tile reads each weight once. Memory is faster for several streams than for one, so a long run is cut up.
    """
    sets = _LATENCY * _PER_CYCLE // len(sums)
    sets = sets if dot.unrolls else 1  # a sum that ends in a plain addition has no latency to hide
    count, line = len(sums), 64 // weights.dtype.itemsize
    step_size = count // dot.rows(len(pixels)) * dot.lanes * dot.depth
    streams = max(n for n in (1, 2, _STREAMS) if n == 1 or steps * step_size * weights.dtype.itemsize >= n * _PAGE)
    abreast, each = ceil_div(sets, streams), max(dot.steps_per_load, line // step_size)
    if not sets or not 8 * streams * abreast * each <= steps <= _longest(sums) * sets:
        accumulate_run(phase, dot, sums, pixels, weights, steps)
        return
    carried = sums + [phase.constant(0, total.dtype, total.width) for total in sums] * (sets - 1)
    passes, rest = divmod(steps, streams * abreast * each)
    with phase.loop(passes, carried) as i:
        for turn, (stream, place) in enumerate(itertools.product(range(streams), range(abreast))):
            step = ((stream * passes + i) * abreast + place) * each
            own = slice(turn % sets * count, (turn % sets + 1) * count)
            start, totals = weights + step * step_size, carried[own]
            for offset in range(0, each * step_size, line):
                (start + (offset + PREFETCH_BYTES // streams // weights.dtype.itemsize)).prefetch(nearest=True)
            dot.accumulate(totals, [pixel + step * dot.depth for pixel in pixels], start, each)
            carried[own] = totals
    sums[:] = [functools.reduce(Vec.__add__, carried[number::count]) for number in range(count)]
    done = steps - rest
    dot.accumulate(sums, [pixel + done * dot.depth for pixel in pixels], weights + done * step_size, rest)


def accumulate_run(
    phase: Phase,
    dot: Dot,
    sums: list[Vec],
    pixels: Sequence[Pointer],
    weights: Pointer,
    steps: int,
    ahead: Lookahead | None = None,
) -> None:
    """Take `steps` steps."""
    vectors = len(sums) // dot.rows(len(pixels))
    step_size, unroll = vectors * dot.lanes * dot.depth, dot.steps_per_load
    if is_open(steps):
        with summing_loop(phase, ceil_div(steps, LONGEST_SUM // 2), LONGEST_SUM, sums) as block:
            first = phase.index(block * (LONGEST_SUM // 2))
            with phase.loop_between(first, (first + LONGEST_SUM // 2).min(phase.index(steps)), steps, sums) as i:
                dot.accumulate(sums, [pixel + i * dot.depth for pixel in pixels], weights + i * step_size, 1)
        return
    if steps > _longest(sums) and sums[0].dtype.kind == "f":

        def take(first: Index, count: int) -> None:
            at, later = [(pixel + first * dot.depth).pinned() for pixel in pixels], ahead and ahead.after(first)
            accumulate_run(phase, dot, sums, at, (weights + first * step_size).pinned(), count, later)

        size = _partial_sum_steps(steps, _longest(sums))
        if rest := steps % size:  # first, while the sums are still small
            take(Index((), steps - rest), rest)
        with summing_loop(phase, steps // size, LONGEST_SUM, sums) as block:
            take(block * size, size)
        return
    if dot.unrolls and steps * len(sums) <= 128:
        unroll = steps
    elif dot.unrolls and dot.fits(len(pixels), vectors, spare=1):
        unroll *= ceil_div(24, len(sums) * unroll)
    passes, rest = divmod(steps, unroll)
    if passes:
        with phase.loop(passes, sums) as i:
            if ahead:  # first, since LLVM moves no load across a prefetch and would hold them all in registers
                ahead.after(i * unroll).fetch(unroll)
            at = [pixel + i * (unroll * dot.depth) for pixel in pixels]
            dot.accumulate(sums, at, weights + i * (unroll * step_size), unroll)
    done = passes * unroll
    dot.accumulate(sums, [pixel + done * dot.depth for pixel in pixels], weights + done * step_size, rest)
