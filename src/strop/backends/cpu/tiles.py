"""Register tiles for matrix products: which fit, what each costs, and the loop that fills one."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from strop.backends.cpu.dot import Dot
from strop.backends.cpu.function import Pointer
from strop.backends.cpu.phase import Phase
from strop.backends.cpu.vector import Vec

AUTO = "auto"
_LATENCY = 4
_PER_CYCLE = 2
"""Dot products, and loads, that a core starts in a cycle."""


@dataclass(frozen=True)
class Tile:
    """The sums of `pixels` pixels and `vectors` vectors of output channels."""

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
    """A matrix product: for each of `pixels` and `outputs`, `runs` sums over `length` contiguous inputs."""

    dot: Dot
    pixels: int
    outputs: int
    length: int
    runs: int = 1
    folds: bool = True

    def cycles(self, tile: Tile) -> float:
        """An estimate, good for ranking tiles."""
        dot = tile.dot
        rows, steps = dot.rows(tile.pixels), self.runs * -(-self.length // dot.depth)
        finish = (1 if dot.instruction.sums.kind == "f" else 3) + (dot.fold > 1)

        def panel(vectors: int) -> float:
            step = max(rows * vectors / _PER_CYCLE, (rows / dot.steps_per_load + vectors) / _PER_CYCLE, _LATENCY)
            return steps * (step + 0.08 * rows + 0.2 * vectors) + rows * vectors * finish + 10

        whole, rest = divmod(self.outputs, tile.columns)
        return -(-self.pixels // tile.pixels) * (
            whole * panel(tile.vectors) + bool(rest) * panel(-(-rest // dot.lanes))
        )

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
        return Tile(dot, min(pixels, self.pixels), min(vectors, -(-self.outputs // dot.lanes)))


@functools.lru_cache(1024)
def _ranked(product: Product) -> tuple[Tile, ...]:
    found: list[Tile] = []
    for dot in product.dot.variants() if product.folds else [product.dot]:
        if not product.can_use(dot):
            continue
        for vectors in range(1, min(-(-product.outputs // dot.lanes), 8) + 1):
            most = next((p for p in range(min(product.pixels, 16), 0, -1) if dot.fits(p, vectors)), 0)
            even = {-(-product.pixels // -(-product.pixels // p)) for p in range(max(most - 3, 1), most + 1)}
            found += sorted((Tile(dot, p, vectors) for p in even), key=product.cycles)[:2]
    return tuple(sorted(found, key=product.cycles))


def tile_names(*products: Product, count: int = 6) -> tuple[str, ...]:
    """The options of a schedule, for a layer that may run as any of `products`."""
    best = zip(*([str(tile) for tile in [*p.tiles(), *p.tiles() * count][:count]] for p in products), strict=True)
    return (AUTO, *list(dict.fromkeys(name for rank in best for name in rank))[: count + len(products) - 1])


def accumulate_run(
    phase: Phase,
    dot: Dot,
    sums: list[Vec],
    pixels: Sequence[Pointer],
    weights: Pointer,
    steps: int,
    ahead: Pointer | None = None,
) -> None:
    """Take `steps` steps. Each fetches one more cache line from `ahead`, for use later."""
    step_size = len(sums) // dot.rows(len(pixels)) * dot.lanes * dot.depth
    unroll = steps if steps * len(sums) <= 128 else dot.steps_per_load * -(-24 // (len(sums) * dot.steps_per_load))
    passes, rest = divmod(steps, unroll)
    if passes:
        with phase.loop(passes, sums) as i:
            at = [pixel + i * (unroll * dot.depth) for pixel in pixels]
            dot.accumulate(sums, at, weights + i * (unroll * step_size), unroll)
            if ahead:
                for step in range(unroll):
                    (ahead + (i * unroll + step) * (dot.lanes * dot.depth)).prefetch()
    done = passes * unroll
    dot.accumulate(sums, [pixel + done * dot.depth for pixel in pixels], weights + done * step_size, rest)
