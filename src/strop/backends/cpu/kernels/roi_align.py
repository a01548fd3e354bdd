"""RoiAlign. A box's taps along each axis are listed once, and each cell then sums vectors of channels."""

import math
from dataclasses import dataclass

from strop.artifact.native import Status
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lines import applied, runs, value_at
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir import expr
from strop.ir.index import Index, flatten
from strop.ir.types import F32, F64, I32, I64
from strop.ops.regions import MAX_SAMPLES, RoiAlign


@dataclass(frozen=True)
class _Taps:
    """Along one axis of `size`: a pixel and a weight for each tap, `count` taps to a cell."""

    pixels: Pointer
    weights: Pointer
    count: Vec
    size: int

    def of(self, phase: Phase, cell: Index, tap: Index) -> tuple[Index, Vec]:
        place = phase.index(cell) * self.count + phase.index(tap)
        return phase.bounded(self.pixels.at(place).load(), self.size), self.weights.at(place).load()


class RoiAlignFamily(StandaloneFamily[RoiAlign]):
    name = "roi_align"
    operators = (RoiAlign,)
    dtypes = frozenset({F32, F64, I32, I64})

    @property
    def cycles(self) -> int:
        return self.anchor.output.type.size * 16 // self.machine.target.lanes

    @property
    def tasks(self) -> int:
        return self.anchor.output.shape[0]

    def phases(self) -> list[Phase]:
        phase, x, output = Phase(self.machine), self.anchor.inputs[0], self.anchor.output
        with phase.loop_shared(self.tasks, phase.share) as box:
            number = Lowering(phase).value(expr.position(expr.checked(self.read(2, box), x.shape[0])))
            image, down, across = (
                phase.bounded(number, x.shape[0]),
                self._taps(phase, box, 0),
                self._taps(phase, box, 1),
            )
            with phase.loops(self.op.size) as cell:
                for run in runs(x.shape[3], 8 * phase.target.lanes, phase.target.lanes):
                    with run.loop(phase) as channel:
                        pooled = self._pooled(phase, image, cell, down, across, channel, run.width)
                        (phase.pointer(output) + flatten((box, *cell, channel), output.shape)).store(pooled)
        return [phase]

    def _pooled(
        self, phase: Phase, image: Index, cell: list[Index], down: _Taps, across: _Taps, channel: Index, width: int
    ) -> Vec:
        dtype, greatest = self.anchor.output.dtype, self.op.greatest
        total = [phase.constant(-math.inf if greatest else 0, dtype, width)]
        with phase.loop_between(0, down.count, 2 * MAX_SAMPLES, total) as i:
            row, row_weight = down.of(phase, cell[0], i)
            with phase.loop_between(0, across.count, 2 * MAX_SAMPLES, total) as j:
                column, column_weight = across.of(phase, cell[1], j)
                pixel = value_at(phase, lambda c: self.read(0, image, row, column, c), channel, width)
                weight = (row_weight * column_weight).cast(dtype)
                total[0] = (
                    applied(phase, expr.maximum, total[0], pixel * weight)
                    if greatest
                    else pixel.multiply_add(weight, total[0])
                )
        taps = down.count * across.count
        result = total[0] if greatest else total[0] * (phase.constant(4, dtype) // taps.cast(dtype))
        return taps.equals(0).select(phase.constant(0, dtype), result)

    def _taps(self, phase: Phase, box: Index, axis: int) -> _Taps:
        """As `RoiAlign._taps`."""
        op, size, cells = self.op, self.anchor.inputs[0].shape[1 + axis], self.op.size[axis]
        start, end, lowering = self.read(1, box, 1 - axis), self.read(1, box, 3 - axis), Lowering(phase)
        side = expr.maximum(end - start, op.least_side) / cells
        fits = (abs(side) * cells < MAX_SAMPLES) & (abs(start) < math.inf) & (op.samples * cells < MAX_SAMPLES)
        with phase.when(lowering.value(~fits)):
            phase.report(Status.BOX_TOO_LARGE)
        wanted = op.samples if op.samples > 0 else expr.maximum(expr.apply("ceil", side), 0).cast(I64)
        samples = lowering.value(expr.where(fits, wanted, expr.const(0, I64)))
        room = 2 * (min(op.samples * cells, MAX_SAMPLES) if op.samples > 0 else MAX_SAMPLES + 2 * cells)
        taps = _Taps(phase.scratch(I32, room), phase.scratch(F32, room), samples * 2, size)
        first, step, last = lowering.value(start.cast(F64)), lowering.value(side.cast(F64)), phase.index(size - 1)
        with phase.loop(cells) as cell, phase.loop_between(0, samples, MAX_SAMPLES) as sample:
            within = (phase.index(sample).cast(F64) + 0.5) // samples.cast(F64)
            at = first + (phase.index(cell).cast(F64) + within) * step
            inside = ((at >= -1) & (at <= (last + 1).cast(F64))).cast(F64)
            at = at.max(0).min(last.cast(F64))
            low, place = at.cast(I64), phase.index(cell) * taps.count + phase.index(sample * 2)
            fraction = at - low.cast(F64)
            for tap, (pixel, weight) in enumerate([(low, fraction * -1 + 1), ((low + 1).min(last), fraction)]):
                (taps.pixels.at(place) + tap).store(pixel.cast(I32))
                (taps.weights.at(place) + tap).store((weight * inside).cast(F32))
        return taps
