"""The product of two float tensors that both arrive at run time, as in attention."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from strop.artifact.schedule import Schedule, Space
from strop.backends.cpu.codegen.dot import Dot
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.codegen.tiles import AUTO, Product, Tile, accumulate_run, pixels_to_plan_for, tile_names
from strop.backends.cpu.codegen.tiling import Tiles, exact_tiles, overlapping_tiles
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.formula import formula_phase
from strop.backends.cpu.stages.convolution import strided
from strop.ir import expr
from strop.ir.graph import Value
from strop.ir.index import Index, Var, unflatten
from strop.ir.size import ceil_div, is_open, smaller, typical
from strop.ir.types import F32
from strop.kernel.fusion import Group
from strop.ops.contraction import MatMul

_FEWEST = 4
"""Fewer rows or columns do not repay the copy of a panel."""
_PANELS_BYTES = 128 << 10
_MOST_UNROLLED_NODES = 10
"""A longer epilogue is written once, in a loop over a tile's rows, since it would take long to compile."""


@dataclass(frozen=True)
class MatMulSchedule(Schedule):
    tile: str
    threads: int


class MatMulFamily(CpuFamily):
    """A matrix product.

    Copies panels of the right operand into scratch, then takes every tile of the left one's rows through them.
    """

    name = "matmul"

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        anchor = group.anchor
        if not (anchor and isinstance(anchor.op, MatMul) and anchor.output.dtype == F32):
            return "it is not a product of float32 matrices"
        return None if min(map(typical, anchor.output.shape[-2:])) >= _FEWEST else "its result is too narrow for a tile"

    @cached_property
    def _product(self) -> Product:
        (rows, columns), depth = self.anchor.output.shape[-2:], self.anchor.inputs[0].shape[-1]
        planned = pixels_to_plan_for(rows), 2 * self.machine.target.lanes if is_open(columns) else columns
        stride = 1 if is_open(depth) else depth
        return Product(Dot(self.machine.target, "fma"), *planned, typical(depth), stride, folds=False)

    @cached_property
    def cycles(self) -> int:
        return self.anchor.macs // (2 * self.machine.target.lanes)

    def space(self) -> Space[MatMulSchedule]:
        default = MatMulSchedule(AUTO, self.default_threads)
        return Space(default, {"tile": tile_names(self._product), "threads": self.thread_options})

    def emit(self, schedule: MatMulSchedule) -> list[Phase]:
        """A run whose result is too small for a tile, which only open sizes allow, takes a second, plain phase."""
        rows, columns = self.anchor.output.shape[-2:]
        tile = self._product.tile(schedule.tile)
        fits = smaller(columns - tile.columns if is_open(columns) else 0, rows - _FEWEST if is_open(rows) else 0) + 1
        tiled = self._tiled(Phase(self.machine, only_if=fits), tile)
        if not is_open(fits):
            return [tiled]
        return [tiled, formula_phase(Phase(self.machine, only_if=1 - fits), self.groups[0], 4)]

    def _tiled(self, phase: Phase, tile: Tile) -> Phase:
        (*batches, _, columns), depth = self.anchor.output.shape, self.anchor.inputs[0].shape[-1]
        count, per_matrix = math.prod(batches), phase.index(ceil_div(columns, tile.columns))
        together = 1 if is_open(depth) else max(_PANELS_BYTES // (4 * depth * tile.columns), 1)
        panels = phase.scratch(F32, together * depth * tile.columns)
        first, stop = phase.range_of(count * ceil_div(columns, tile.columns), phase.share)
        with phase.loop_between(first // per_matrix, (stop - 1) // per_matrix + 1, count) as flat:
            for kind in exact_tiles(columns, tile.columns)[: 1 if is_open(columns) else 2]:
                before = phase.index(flat) * per_matrix + kind.start // tile.columns
                low, high = (first - before).max(0), (stop - before).min(phase.index(kind.count))
                with phase.loop_between(0, (high - low + (together - 1)) // together, kind.count) as number:
                    start = low + phase.index(number * together)
                    self._through(phase, tile, flat, kind, (start, (start + together).min(high)), panels)
        return phase

    def _through(
        self, phase: Phase, tile: Tile, flat: Index, kind: Tiles, numbers: tuple[Vec, Vec], panels: Pointer
    ) -> None:
        """Copy some panels of one right operand, and take all the rows of the left one through them."""
        (*batches, rows, _), depth = self.anchor.output.shape, self.anchor.inputs[0].shape[-1]
        batch, vectors = unflatten(flat, tuple(batches)), ceil_div(kind.length, tile.dot.lanes)

        def panel(number: Index) -> Pointer:
            return (
                panels + phase.bounded(phase.index(number) - numbers[0], kind.count) * (depth * tile.columns)
            ).pinned()

        with phase.loop_between(*numbers, kind.count) as number:
            corner = Index(), kind.first(phase, number)
            self._copy(phase, 1, batch, corner, (depth, kind.length), panel(number), vectors * tile.dot.lanes)
        for tiles in overlapping_tiles(rows, tile.pixels):
            with tiles.loop(phase) as top:
                starts = self._rows(phase, batch, top, tiles.length)
                with phase.loop_between(*numbers, kind.count) as number:
                    sums = [phase.constant(0, F32, tile.dot.lanes)] * (tiles.length * vectors)
                    accumulate_run(phase, tile.dot, sums, starts, panel(number), depth)
                    self._finish(
                        phase, tile.dot, sums, flat, (top, kind.first(phase, number)), (tiles.length, kind.length)
                    )

    def _finish(
        self, phase: Phase, dot: Dot, sums: list[Vec], flat: Index, corner: tuple[Index, Index], shape: tuple[int, int]
    ) -> None:
        """Apply the epilogue to a tile of this shape in the matrix of number `flat`, and store it."""
        (group,), (*batches, rows, columns), (top, left) = self.groups, self.anchor.output.shape, corner
        i, j, total = Var("row", rows), Var("column", columns), expr.argument("sum", F32)
        result = group.epilogue((*unflatten(flat, tuple(batches)), Index.of(i), Index.of(j)), total)
        output = phase.pointer(group.output) + (flat * rows + top) * columns + left
        chunks = [(start, min(dot.lanes, shape[1] - start)) for start in range(0, shape[1], dot.lanes)]

        def finish(row: Index | int, start: int, sum_: Vec) -> None:
            value = Lowering(phase, {i: top + row, j: left + start + lane(sum_.width)}, {total: sum_}).value(result)
            (output + row * columns + start).store(value.splat(sum_.width))

        if len(group.nodes) <= _MOST_UNROLLED_NODES:
            for (start, count), row in itertools.product(chunks, range(shape[0])):
                finish(row, start, dot.total(sums, shape[0], row, start, count))
            return
        waiting = phase.scratch(F32, shape[0] * shape[1])
        for (start, count), row in itertools.product(chunks, range(shape[0])):
            (waiting + row * shape[1] + start).store(dot.total(sums, shape[0], row, start, count))
        with phase.loop(shape[0]) as each:
            for start, count in chunks:
                finish(each, start, (waiting + each * shape[1] + start).load(count))

    def _rows(self, phase: Phase, batch: Sequence[Index], row: Index, pixels: int) -> list[Pointer]:
        """Where a tile's rows of the left operand start."""
        left, stride = self.anchor.inputs[0], self.anchor.inputs[0].shape[-1]
        if stored := strided(self.groups[0], left, left.shape):
            at = zip((*_leading(left, batch), row), stored.strides[:-1], strict=True)
            start, stride = phase.pointer(stored.tensor) + sum((i * s for i, s in at), Index()), stored.strides[-2]
            start = (start + stored.offset).pinned()
        else:
            start = phase.scratch(F32, pixels * stride)
            self._copy(phase, 0, batch, (row, Index()), (pixels, stride), start, stride)
        return [start + pixel * stride for pixel in range(pixels)]

    def _copy(
        self,
        phase: Phase,
        operand: int,
        batch: Sequence[Index],
        corner: tuple[Index, Index],
        shape: tuple[int, int],
        into: Pointer,
        stride: int,
    ) -> None:
        value, group = self.anchor.inputs[operand], self.groups[0]
        leading = _leading(value, batch)
        sweep(
            phase, shape, lambda i: group.read(value, (*leading, corner[0] + i[0], corner[1] + i[1])), into, (stride, 1)
        )


def _leading(operand: Value, batch: Sequence[Index]) -> list[Index]:
    """The operand's batch index, with broadcasting undone."""
    sizes = operand.shape[:-2]
    return [i if size != 1 else Index() for i, size in zip(batch[len(batch) - len(sizes) :], sizes, strict=True)]
