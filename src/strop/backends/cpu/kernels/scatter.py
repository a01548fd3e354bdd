"""A scatter: the threads copy the data, and then one applies the updates in order."""

import math

from strop.backends.cpu.codegen.lines import applied, runs, value_at
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.sweep import row_major, sweep
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, flatten
from strop.ir.types import BOOL
from strop.ops.scatter import ScatterNd

_FOR_BOOL = {"add": "or", "max": "or", "mul": "and", "min": "and"}


class ScatterFamily(StandaloneFamily[ScatterNd]):
    name = "scatter"
    operators = (ScatterNd,)
    reads_in_place = True

    @property
    def cycles(self) -> int:
        return self.anchor.output.type.size // self.machine.target.lanes

    @property
    def tasks(self) -> int:
        return self.anchor.output.type.size

    def phases(self) -> list[Phase]:
        copy, output = Phase(self.machine), self.anchor.output
        strides = row_major(output.shape)
        sweep(copy, output.shape, lambda index: self.read(0, *index), copy.pointer(output), strides, 2, copy.share)
        update = Phase(self.machine)
        with update.loop_shared(1, update.share), update.loops(self.anchor.inputs[1].shape[:-1]) as index:
            self._update(update, index)
        return [copy, update]

    def _update(self, phase: Phase, index: list[Index]) -> None:
        _, indices, updates = self.anchor.inputs
        output, depth, lanes = self.anchor.output, indices.shape[-1], phase.target.lanes
        leading, length = output.shape[:depth], math.prod(output.shape[depth:])
        given = (self.read(1, *index, axis) for axis in range(depth))
        checked = [expr.checked(expr.where(i < 0, i + size, i), size) for i, size in zip(given, leading, strict=True)]
        row = Lowering(phase).value(expr.position(flatten(checked, leading)))
        into = phase.pointer(output) + phase.bounded(row, math.prod(leading)) * length
        start = flatten(index, updates.shape[: len(index)]) * length
        for run in runs(length, 4 * lanes, lanes):
            with run.loop(phase) as first:
                value = value_at(phase, lambda i: self.read_flat(2, start + i), first, run.width)
                if self.op.combine:
                    value = applied(phase, self._combined, (into + first).load(run.width), value)
                (into + first).store(value)

    def _combined(self, old: Expr, new: Expr) -> Expr:
        assert self.op.combine
        return expr.apply(_FOR_BOOL[self.op.combine] if old.dtype == BOOL else self.op.combine, old, new)
