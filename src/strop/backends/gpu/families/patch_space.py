"""The schedules of a convolution that shares its kernel with a window, ranked by an estimate of their time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from strop.artifact.gpu import WARP, GpuTarget
from strop.artifact.schedule import Choice, Space
from strop.backends.gpu.families.family import best_first
from strop.backends.gpu.families.matrix_cost import UNIT, estimate, registers
from strop.backends.gpu.families.matrix_space import MODEST_REGISTERS, algorithms, possible
from strop.backends.gpu.families.patch_tile import PatchSchedule, PatchTiling
from strop.backends.gpu.families.product import Product
from strop.backends.gpu.families.tile import MatrixSchedule, Tiling
from strop.ir.graph import Node
from strop.ir.size import ceil_div
from strop.ir.types import Array
from strop.ops.contraction import Conv

Ranking: TypeAlias = list[tuple[float, PatchSchedule]]

_SEEDS = 12
_MOST_PRODUCTS = 300
"""Of a thread's windows. This bounds the code's size."""
_WIDTHS = (2, 4, 8, 16, 32)
_SCALAR = {
    "rows": (1, 2, 3, 4, 8),
    "columns": (2, 4),
    "row_workers": (8, 16, 32, 64),
    "column_workers": (1, 2, 4, 8),
    "split": (1, 2, 4),
    "unroll": (1, 2, 4, 8),
}
_TENSOR = {
    "rows": (1, 2, 3, 4, 6),
    "columns": (1, 2),
    "row_workers": (2, 3, 4, 6, 7, 8, 12, 16),
    "column_workers": (1, 2),
    "split": (1, 2, 4),
    "unroll": (1, 2, 4, 8),
}
_TILES = {"registers": _SCALAR, "local": _SCALAR, "tensor": _TENSOR}


class Patches:
    """The ways to tile `product`, whose output `follower` slides a window over."""

    def __init__(self, product: Product, follower: Node, target: GpuTarget) -> None:
        self.product, self.follower, self.target = product, follower, target
        self.algorithms = ["tensor"] if "tensor" in algorithms(product, target) else ["registers", "local"]
        _, _, width, depth = follower.output.shape
        self.options = {
            **_TILES[self.algorithms[0]],
            "width": tuple(dict.fromkeys(ceil_div(width, ceil_div(width, most)) for most in _WIDTHS)),
            "channels": tuple(count for count in (1, 2, 4) if depth % count == 0)[-2:],
        }

    def tiling(self, schedule: PatchSchedule) -> PatchTiling:
        return PatchTiling(self.product, schedule, self.follower)

    def _registers(self, tiling: PatchTiling) -> Any:
        """A depthwise convolution's weights wait in registers while the product runs."""
        weights = math.prod(tiling.window.size) * isinstance(self.follower.op, Conv)
        return registers(tiling) + weights * tiling.schedule.channels

    def _possible(self, tiling: PatchTiling) -> Any:
        lanes = tiling.schedule.channels
        return (
            (tiling.most_lines > 0)
            & (tiling.most_strips > 0)
            & (tiling.columns % lanes == 0)
            & (tiling.rows < 2 * tiling.inputs[0] * tiling.inputs[1])
            & (tiling.strip * lanes * math.prod(tiling.window.size) <= _MOST_PRODUCTS)
            & (self._registers(tiling) <= 255)
            & (self._registers(tiling) * tiling.threads <= UNIT.registers)
            & possible(tiling, self.target)
        )

    def _estimate(self, tiling: PatchTiling) -> Array:
        window, lanes = tiling.window, tiling.schedule.channels
        loads = ((tiling.strip - 1) * min(window.strides[0], window.size[0]) + window.size[0]) * window.size[1]
        epilogue = 8 if self.product.dtype.kind == "f" else 22
        instructions = 30 + loads + tiling.strip * lanes * (math.prod(window.size) + epilogue)
        lines = loads * ceil_div(lanes * self.follower.inputs[0].dtype.itemsize, 4)
        return estimate(tiling, self.target, after=(instructions, lines))

    def ranked(self, count: int = _SEEDS) -> Ranking:
        """The schedules with the least estimated times. There are none if no tile holds a whole window."""
        found: Ranking = []
        for algorithm in self.algorithms:
            tiles = _crossed({}, _TILES[algorithm])
            tiles = _kept(tiles, possible(Tiling(self.product, MatrixSchedule(algorithm, **tiles)), self.target))
            grid = _crossed(tiles, {name: self.options[name] for name in ("width", "channels")})
            tiling = self.tiling(PatchSchedule(algorithm, **grid))
            # Other makers' GPUs are not known to give a thread as many registers as NVIDIA's.
            modest = (self._registers(tiling) <= MODEST_REGISTERS) | bool(self.target.capability)
            grid = _kept(grid, self._possible(tiling) & modest & (tiling.threads % WARP == 0))
            times = self._estimate(self.tiling(PatchSchedule(algorithm, **grid)))
            for i in np.argsort(times, kind="stable")[:count]:
                fields: dict[str, Any] = {name: int(values[i]) for name, values in grid.items()}
                found.append((float(times[i]), PatchSchedule(algorithm, **fields)))
        return sorted(found, key=lambda pair: pair[0])[:count]

    def space(self, ranking: Ranking) -> Space[PatchSchedule]:
        default, *seeds = (schedule for _, schedule in ranking)
        options: dict[str, tuple[Choice, ...]] = {
            name: best_first(getattr(default, name), values) for name, values in self.options.items()
        }
        options["algorithm"] = tuple(dict.fromkeys([default.algorithm, *self.algorithms]))
        return Space(default, options, lambda schedule: bool(self._possible(self.tiling(schedule))), tuple(seeds))


def _crossed(grid: Mapping[str, Array], options: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Each schedule of `grid`, with each combination of further `options`."""
    count = len(next(iter(grid.values()), [0]))
    rows, *more = (axis.ravel() for axis in np.meshgrid(np.arange(count), *options.values()))
    return _kept(grid, rows) | dict(zip(options, more, strict=True))


def _kept(grid: Mapping[str, Array], which: Array) -> dict[str, Any]:
    return {name: values[which] for name, values in grid.items()}
