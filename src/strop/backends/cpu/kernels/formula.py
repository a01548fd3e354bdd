"""The general kernel: any group, from its formula."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from strop.backends.cpu.kernels.base import Context, Kernel
from strop.backends.cpu.phase import Phase
from strop.backends.cpu.sweep import row_major, sweep
from strop.kernel.fusion import Group
from strop.kernel.space import Schedule, Space
from strop.ops.reduction import Pool

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class FormulaSchedule(Schedule):
    vectors: int
    threads: int


class FormulaKernel(Kernel):
    family = "formula"

    @classmethod
    def claim(cls, group: Group, context: Context) -> "Self":
        return cls([group], context.machine)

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
