"""Adds rows to a buffer, and copies the rest of it only if the output is another array."""

import math
from functools import cached_property, partial

from strop.artifact.schedule import Space
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.sweep import row_major, sweep
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.standalone import DTYPES, ThreadsSchedule
from strop.ir.index import Index, unflatten
from strop.ir.types import I64
from strop.kernel.fusion import Group
from strop.ops.append import Append
from strop.ops.base import Reader
from strop.ops.sequence import AppendToCache


class AppendFamily(CpuFamily):
    name = "append"
    operators = (Append,)

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        fits = group.anchor and isinstance(group.anchor.op, Append) and group.output.dtype in DTYPES
        return None if fits else "it does not add rows to a buffer of a type that kernels have"

    @cached_property
    def cycles(self) -> int:
        return self.anchor.inputs[1].type.size * len(self.nodes) // self.machine.target.lanes

    def space(self) -> Space[ThreadsSchedule]:
        return Space(ThreadsSchedule(self.default_threads), {"threads": self.thread_options})

    def emit(self, schedule: ThreadsSchedule) -> list[Phase]:
        return [self._copying(Phase(self.machine)), self._adding(Phase(self.machine))]

    def _copying(self, phase: Phase) -> Phase:
        (group,), buffer = self.groups, self.anchor.inputs[0]
        into = phase.pointer(self.anchor.output)
        with phase.when(into.differs_from(phase.pointer(buffer))):
            sweep(phase, buffer.shape, partial(group.read, buffer), into, row_major(buffer.shape), share=phase.share)
        return phase

    def _adding(self, phase: Phase) -> Phase:
        (group,), op, (buffer, *others) = self.groups, self.anchor.op, self.anchor.inputs
        assert isinstance(op, Append)
        held = Reader(op.held(buffer.type), None, partial(group.read, buffer))
        readers = [held, *(Reader(value.type, value.data, partial(group.read, value)) for value in others)]
        length = op.joining.infer(*(reader.type for reader in readers)).shape[op.axis]
        outer, inner = buffer.shape[: op.axis], buffer.shape[op.axis + 1 :]
        with phase.loop_shared(math.prod(outer), phase.share) as number:
            before, first = unflatten(number, outer), phase.index(Index() + op.rows)
            if isinstance(op.joining, AppendToCache):  # a batch entry's rows may start before the end
                start = Lowering(phase).value(readers[2].at(before[:1])).cast(I64)
                first = start.min(first).max(0)
            with phase.loop_between(first, length, length) as row:
                into = phase.pointer(self.anchor.output) + (number * buffer.shape[op.axis] + row) * math.prod(inner)
                sweep(phase, inner, lambda i: op.joining.element((*before, row, *i), *readers), into, row_major(inner))
        return phase
