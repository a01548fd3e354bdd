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
from strop.backends.cpu.codegen.tiles import AUTO, Product, accumulate_run, pixels_to_plan_for, tile_names
from strop.backends.cpu.codegen.tiling import exact_tiles, overlapping_tiles
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.formula import formula_phase
from strop.backends.cpu.stages.convolution import strided
from strop.ir import expr
from strop.ir.graph import Value
from strop.ir.index import Index, Var, unflatten
from strop.ir.size import ceil_div, is_open, typical
from strop.ir.types import F32
from strop.kernel.fusion import Group
from strop.ops.contraction import MatMul


@dataclass(frozen=True)
class MatMulSchedule(Schedule):
    tile: str
    threads: int


class MatMulFamily(CpuFamily):
    """Copies a panel of the right operand into scratch, then takes every tile of the left one's rows through it."""

    name = "matmul"

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        anchor = group.anchor
        if not (anchor and isinstance(anchor.op, MatMul) and anchor.output.dtype == F32):
            return "it is not a product of float32 matrices"
        return None if min(map(typical, anchor.output.shape[-2:])) >= 4 else "its result is too narrow for a tile"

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
        (*batches, rows, columns), depth = self.anchor.output.shape, self.anchor.inputs[0].shape[-1]
        tile, count = self._product.tile(schedule.tile), math.prod(batches)
        # An open result that is narrower than a panel is left to a second phase.
        phase = Phase(self.machine, only_if=columns - tile.columns + 1 if is_open(columns) else 1)
        panel, panels = phase.scratch(F32, depth * tile.columns), ceil_div(columns, tile.columns)
        first, stop = phase.range_of(count * panels, phase.share)
        with phase.loop_between(first // phase.index(panels), (stop - 1) // phase.index(panels) + 1, count) as flat:
            batch, before = unflatten(flat, tuple(batches)), phase.index(flat) * phase.index(panels)
            for kind in exact_tiles(columns, tile.columns)[: 1 if is_open(columns) else 2]:
                low, high = (end - before - kind.start // tile.columns for end in (first, stop))
                with phase.loop_between(low.max(0), high.min(phase.index(kind.count)), kind.count) as number:
                    left, vectors = kind.first(phase, number), ceil_div(kind.length, tile.dot.lanes)
                    self._copy(phase, 1, batch, (Index(), left), (depth, kind.length), panel, vectors * tile.dot.lanes)
                    for tiles in overlapping_tiles(rows, tile.pixels):
                        with tiles.loop(phase) as top:
                            sums = [phase.constant(0, F32, tile.dot.lanes)] * (tiles.length * vectors)
                            accumulate_run(
                                phase, tile.dot, sums, self._rows(phase, batch, top, tiles.length), panel, depth
                            )
                            self._finish(phase, tile.dot, sums, flat, (top, left), (tiles.length, kind.length))
        if not is_open(columns):
            return [phase]
        return [phase, formula_phase(Phase(self.machine, only_if=tile.columns - columns), self.groups[0], 1)]

    def _finish(
        self, phase: Phase, dot: Dot, sums: list[Vec], flat: Index, corner: tuple[Index, Index], shape: tuple[int, int]
    ) -> None:
        """Apply the epilogue to a tile of this shape in the matrix of number `flat`, and store it."""
        (group,), (*batches, rows, columns), (top, left) = self.groups, self.anchor.output.shape, corner
        i, j, total = Var("row", rows), Var("column", columns), expr.argument("sum", F32)
        result = group.epilogue((*unflatten(flat, tuple(batches)), Index.of(i), Index.of(j)), total)
        output = phase.pointer(group.output) + (flat * rows + top) * columns + left
        for start, pixel in itertools.product(range(0, shape[1], dot.lanes), range(shape[0])):
            count = min(dot.lanes, shape[1] - start)
            given = {total: dot.total(sums, shape[0], pixel, start, count)}
            value = Lowering(phase, {i: top + pixel, j: left + start + lane(count)}, given).value(result)
            (output + pixel * columns + start).store(value.splat(count))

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
