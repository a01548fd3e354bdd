"""A scatter: the threads copy the data, and then one applies the updates in order."""

import math
from collections.abc import Sequence

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lines import applied, runs, value_at
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.sweep import row_major, sweep
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, flatten
from strop.ir.types import BOOL, Shape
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
        with update.loop_shared(1, update.share):
            if self._length == 1:
                self._update_elements(update)
            else:
                with update.loops(self.anchor.inputs[1].shape[:-1]) as index:
                    self._update_slice(update, index)
        return [copy, update]

    @property
    def _leading(self) -> Shape:
        """The axes of the output that an index addresses."""
        return self.anchor.output.shape[: self.anchor.inputs[1].shape[-1]]

    @property
    def _length(self) -> int:
        """The elements in one update."""
        return math.prod(self.anchor.output.shape[len(self._leading) :])

    def _row(self, index: Sequence[Index]) -> Expr:
        """Which slice of the output the update at `index` goes to."""
        given = ((self.read(1, *index, axis), size) for axis, size in enumerate(self._leading))
        checked = [expr.checked(expr.where(i < 0, i + size, i), size) for i, size in given]
        return expr.position(flatten(checked, self._leading))

    def _update_elements(self, phase: Phase) -> None:
        """The positions are worked out and checked a vector at a time."""
        output, shape = self.anchor.output, self.anchor.inputs[1].shape[:-1]
        outer, inner = shape[:-1], math.prod(shape[-1:])
        with phase.loops(outer) as index:
            start = flatten(index, outer) * inner
            for run in runs(inner, min(phase.target.lanes, 8)):
                with run.loop(phase) as first:
                    rows = value_at(phase, lambda i: self._row([*index, i][: len(shape)]), first, run.width)
                    for i in range(run.width):
                        value = value_at(phase, lambda i: self.read_flat(2, start + i), first + i)
                        self._store(phase, phase.pointer(output).at(rows.lanes(i, 1)), value)

    def _update_slice(self, phase: Phase, index: list[Index]) -> None:
        length, lanes, row = self._length, phase.target.lanes, Lowering(phase).value(self._row(index))
        into = phase.pointer(self.anchor.output) + phase.bounded(row, math.prod(self._leading)) * length
        start = flatten(index, self.anchor.inputs[2].shape[: len(index)]) * length
        for run in runs(length, 4 * lanes, lanes):
            with run.loop(phase) as first:
                value = value_at(phase, lambda i: self.read_flat(2, start + i), first, run.width)
                self._store(phase, into + first, value)

    def _store(self, phase: Phase, place: Pointer, value: Vec) -> None:
        place.store(applied(phase, self._combined, place.load(value.width), value) if self.op.combine else value)

    def _combined(self, old: Expr, new: Expr) -> Expr:
        assert self.op.combine
        return expr.apply(_FOR_BOOL[self.op.combine] if old.dtype == BOOL else self.op.combine, old, new)
