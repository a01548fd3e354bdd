"""Softmax and the norms along the last axis: each row is read once, and stays in the cache until it is written."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from strop.artifact.schedule import Schedule, Space
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, unflatten, variable
from strop.ir.size import bounds, is_open, typical
from strop.ir.types import F32, TensorType
from strop.kernel.approximations import exp_of_negative
from strop.kernel.fusion import Group
from strop.ops.normalization import AlongAxis, Norm, Softmax

_Line = Callable[[Index], Expr]
"""An element of a row, given its position."""
_SHORTEST = 16
"""Shorter rows are faster by their decomposition, whose vectors span several rows."""


@dataclass(frozen=True)
class RowsSchedule(Schedule):
    vectors: int
    threads: int


class RowsFamily(CpuFamily):
    name = "rows"
    operators = (Softmax, Norm)

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        anchor = group.anchor
        if not (anchor and isinstance(anchor.op, AlongAxis) and anchor.output.dtype == F32):
            return "it is not a softmax or a norm of float32"
        shape = anchor.output.shape
        if any(size != 1 for size in shape[anchor.op.axis + 1 :]):
            return "it does not go along the last axis"
        return None if typical(shape[anchor.op.axis]) >= _SHORTEST else "its rows are too short"

    @cached_property
    def cycles(self) -> int:
        return self.anchor.output.type.size * (len(self.nodes) + 8) // self.machine.target.lanes

    def space(self) -> Space[RowsSchedule]:
        return Space(RowsSchedule(4, self.default_threads), {"vectors": (4, 2, 1), "threads": self.thread_options})

    def emit(self, schedule: RowsSchedule) -> list[Phase]:
        (group,), op, shape, phase = self.groups, self.anchor.op, self.anchor.output.shape, Phase(self.machine)
        assert isinstance(op, AlongAxis)
        length, after = shape[op.axis], (Index(),) * (len(shape) - op.axis - 1)
        row = _Row(phase, length, 1 if is_open(length) else schedule.vectors)
        with phase.loop_shared(math.prod(shape[: op.axis]), phase.share) as number:
            before = unflatten(number, shape[: op.axis])

            def given(i: Index) -> Expr:
                return group.read(self.anchor.inputs[0], (*before, i, *after))

            x = given if given(variable("along", length)).kind == "load" else row.kept(given)
            result = _normalised(row, x, op) if isinstance(op, Norm) else _softmax(row, x)
            into = phase.pointer(group.output) + number * length
            sweep(phase, (length,), lambda i: group.epilogue((*before, i[0], *after), result(i[0])), into, (1,))
        return [phase]


class _Row:
    """Writes passes over one row, at the present place in a phase."""

    def __init__(self, phase: Phase, length: int, vectors: int) -> None:
        self._phase, self.length, self._vectors = phase, length, vectors

    def kept(self, line: _Line) -> _Line:
        """The same elements, computed here into scratch."""
        tensor = self._phase.scratch_tensor(TensorType(F32, (self.length,)))
        sweep(self._phase, (self.length,), lambda i: line(i[0]), self._phase.pointer(tensor), (1,))
        return lambda i: expr.load(tensor, i)

    def number(self, formula: Expr) -> Expr:
        """A scalar, computed here into scratch."""
        phase = self._phase
        tensor = phase.scratch_tensor(TensorType(F32, (1,)))
        phase.pointer(tensor).store(Lowering(phase, along=self._vectors * phase.target.lanes).value(formula))
        return expr.load(tensor, Index())

    def reduced(self, combine: str, line: _Line) -> Expr:
        along = variable("along", self.length)
        return expr.reduce(combine, (along,), line(along))


def _softmax(row: _Row, x: _Line) -> _Line:
    greatest = row.number(row.reduced("max", x))
    powers = row.kept(lambda i: exp_of_negative(x(i) - greatest))
    factor = row.number(1 / row.reduced("add", powers))
    return lambda i: powers(i) * factor


def _normalised(row: _Row, x: _Line, op: Norm) -> _Line:
    count = expr.const(row.length, F32)
    share = 0.5 ** min(bounds(row.length)[1], 2**24).bit_length()  # as in `finite_mean`
    mean = row.number(row.reduced("add", lambda i: x(i) * share) / (count * share)) if op.centred else None

    def deviation(i: Index) -> Expr:
        return x(i) if mean is None else x(i) - mean

    variance = row.reduced("add", lambda i: deviation(i) * deviation(i)) / count
    factor = row.number(1 / expr.apply("sqrt", variance + op.epsilon))
    return lambda i: deviation(i) * factor
