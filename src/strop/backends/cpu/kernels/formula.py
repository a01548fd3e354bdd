"""The general kernel: any group, from its formula."""

import math
from dataclasses import dataclass

from strop.artifact.schedule import Schedule, Space
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.sweep import row_major, sweep
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ops.reduction import Pool


@dataclass(frozen=True)
class FormulaSchedule(Schedule):
    vectors: int
    threads: int


class FormulaFamily(CpuFamily):
    name = "formula"

    def space(self) -> Space[FormulaSchedule]:
        (group,) = self.groups
        anchor, elements = group.anchor, group.output.type.size
        if anchor and isinstance(anchor.op, Pool):
            elements *= math.prod(anchor.op.window.size)
        elif anchor:
            elements = max(anchor.macs, anchor.inputs[0].type.size)
        threads = self.threads_for(elements * (len(group.nodes) + 1) / self.machine.target.lanes)
        vectors = (4, 2, 1) if anchor else (1, 2, 4)
        options = {"vectors": vectors, "threads": self.thread_options(threads)}
        return Space(FormulaSchedule(vectors[0], threads), options)

    def emit(self, schedule: FormulaSchedule) -> list[Phase]:
        (group,) = self.groups
        phase, shape = Phase(self.machine, schedule.threads), group.output.shape
        sweep(phase, shape, group.element, phase.pointer(group.output), row_major(shape), schedule.vectors, shared=True)
        return [phase]
