"""The general kernel: any group, from its formula."""

import math
from dataclasses import dataclass
from functools import cached_property

from strop.artifact.schedule import Schedule, Space
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.sweep import row_major, sweep
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ir.graph import Node
from strop.ir.size import is_open, typical
from strop.kernel.fusion import Group
from strop.ops.affine import RoundToInteger
from strop.ops.base import Formula
from strop.ops.functions import Exp, Sigmoid
from strop.ops.gather import Gather, GatherNd
from strop.ops.reduction import Pool


@dataclass(frozen=True)
class FormulaSchedule(Schedule):
    vectors: int
    threads: int


class FormulaFamily(CpuFamily):
    name = "formula"

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        return None if all(isinstance(node.op, Formula) for node in group.nodes) else "it has no formula"

    @cached_property
    def cycles(self) -> int:
        (group,) = self.groups
        anchor, elements = group.anchor, group.output.type.size
        if anchor and isinstance(anchor.op, Pool):
            elements *= math.prod(anchor.op.window.size)
        elif anchor:
            elements = max(anchor.macs, anchor.inputs[0].type.size, key=typical)
        return elements * (len(group.nodes) + 1) // self.machine.target.lanes

    def space(self) -> Space[FormulaSchedule]:
        (group,) = self.groups
        is_wide = group.anchor or any(map(_gathers_rows, group.nodes)) or _repays_vectors(group, self.machine)
        vectors = (4, 2, 1) if is_wide else (1, 2, 4)
        options = {"vectors": vectors, "threads": self.thread_options}
        return Space(FormulaSchedule(vectors[0], self.default_threads), options)

    def emit(self, schedule: FormulaSchedule) -> list[Phase]:
        return [formula_phase(Phase(self.machine), self.groups[0], schedule.vectors)]


def _repays_vectors(group: Group, machine: Machine) -> bool:
    """Whether one vector would wait for its own results, or fill little of a register, enough to repay more code."""
    is_large = not is_open(size := group.output.type.size) and size >= 1 << 15
    are_bytes = all(value.dtype.itemsize == 1 for node in group.nodes for value in node.outputs)
    waits = any(isinstance(node.op, RoundToInteger | Exp | Sigmoid) for node in group.nodes)
    return is_large and (waits or (are_bytes and "avx512vbmi" in machine.target.features))


def _gathers_rows(node: Node) -> bool:
    """Whether several vectors in a row can share one index that has to be read and checked."""
    if not isinstance(node.op, Gather | GatherNd) or node.inputs[1].data is not None:
        return False
    x, indices = node.inputs
    return typical(math.prod(x.shape[node.op.axis + 1 if isinstance(node.op, Gather) else indices.shape[-1] :])) >= 32


def formula_phase(phase: Phase, group: Group, vectors: int) -> Phase:
    shape = group.output.shape
    sweep(phase, shape, group.element, phase.pointer(group.output), row_major(shape), vectors, phase.share)
    return phase
