"""The product of two float tensors that both arrive at run time, as in attention."""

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
from strop.backends.cpu.codegen.tiles import AUTO, Product, Tile, accumulate_run, tile_names
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.stages.base import panels_of
from strop.backends.cpu.stages.convolution import strided
from strop.ir import expr
from strop.ir.graph import Node, Value
from strop.ir.index import Index, Var, unflatten
from strop.ir.size import ceil_div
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
        return None if min(anchor.output.shape[-2:]) >= 4 else "its result is too narrow for a tile"

    @cached_property
    def _anchor(self) -> Node:
        assert self.groups[0].anchor is not None
        return self.groups[0].anchor

    @cached_property
    def _product(self) -> Product:
        (rows, columns), depth = self._anchor.output.shape[-2:], self._anchor.inputs[0].shape[-1]
        return Product(Dot(self.machine.target, "fma"), rows, columns, depth, depth, folds=False)

    def space(self) -> Space[MatMulSchedule]:
        threads = self.threads_for(self._anchor.macs / self.machine.target.lanes / 2)
        default = MatMulSchedule(AUTO, threads)
        return Space(default, {"tile": tile_names(self._product), "threads": self.thread_options(threads)})

    def emit(self, schedule: MatMulSchedule) -> list[Phase]:
        (group,), product, batches = self.groups, self._product, self._anchor.output.shape[:-2]
        phase, tile = Phase(self.machine, schedule.threads), product.tile(schedule.tile)
        panel = phase.scratch(F32, product.length * tile.columns)
        column_parts = schedule.threads // math.gcd(schedule.threads, math.prod(batches))
        with phase.loop_shared(math.prod(batches) * column_parts) as task:
            flat = phase.bounded(phase.index(task // column_parts), math.prod(batches))
            batch = unflatten(flat, batches)
            for columns in panels_of(phase, product.outputs, tile.columns, 1, task % column_parts, column_parts):
                stride = ceil_div(columns.count, tile.dot.lanes) * tile.dot.lanes
                self._copy(phase, 1, batch, (Index(), columns.start), (product.length, columns.count), panel, stride)
                with phase.loop(ceil_div(product.pixels, tile.pixels)) as number:
                    row = phase.tile_start(number, tile.pixels, product.pixels)
                    sums = [phase.constant(0, F32, tile.dot.lanes)] * (tile.pixels * stride // tile.dot.lanes)
                    accumulate_run(phase, tile.dot, sums, self._rows(phase, batch, row, tile), panel, product.length)
                    i, j, total = Var("row", product.pixels), Var("column", product.outputs), expr.argument("sum", F32)
                    result = group.epilogue((*batch, Index.of(i), Index.of(j)), total)
                    output = phase.pointer(group.output) + (flat * product.pixels + row) * product.outputs
                    for start in range(0, columns.count, tile.dot.lanes):
                        count, column = min(tile.dot.lanes, columns.count - start), columns.start + start
                        for pixel in range(tile.pixels):
                            given = {total: tile.dot.total(sums, tile.pixels, pixel, start, count)}
                            value = Lowering(phase, {i: row + pixel, j: column + lane(count)}, given).value(result)
                            (output + pixel * product.outputs + column).store(value.splat(count))
        return [phase]

    def _rows(self, phase: Phase, batch: Sequence[Index], row: Index, tile: Tile) -> list[Pointer]:
        """Where a tile's rows of the left operand start."""
        left, stride = self._anchor.inputs[0], self._product.length
        if stored := strided(self.groups[0], left, left.shape):
            at = zip((*_leading(left, batch), row), stored.strides[:-1], strict=True)
            start, stride = phase.pointer(stored.tensor) + sum((i * s for i, s in at), Index()), stored.strides[-2]
            start = (start + stored.offset).pinned()
        else:
            start = phase.scratch(F32, tile.pixels * stride)
            self._copy(phase, 0, batch, (row, Index()), (tile.pixels, stride), start, stride)
        return [start + pixel * stride for pixel in range(tile.pixels)]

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
        value, group = self._anchor.inputs[operand], self.groups[0]
        leading = _leading(value, batch)
        sweep(
            phase, shape, lambda i: group.read(value, (*leading, corner[0] + i[0], corner[1] + i[1])), into, (stride, 1)
        )


def _leading(operand: Value, batch: Sequence[Index]) -> list[Index]:
    """The operand's batch index, with broadcasting undone."""
    sizes = operand.shape[:-2]
    return [i if size > 1 else Index() for i, size in zip(batch[len(batch) - len(sizes) :], sizes, strict=True)]
