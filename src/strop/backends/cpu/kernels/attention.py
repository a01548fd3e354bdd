"""Attention, in one phase for many queries and another for few. A run takes the one that suits its size."""

from dataclasses import dataclass
from functools import cached_property

from strop.artifact.schedule import Schedule, Space
from strop.backends.cpu.attention.few_queries import emit_few_queries
from strop.backends.cpu.attention.many_queries import emit_many_queries
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ir.size import is_open, maybe
from strop.ir.types import F32
from strop.kernel.fusion import Group
from strop.ops.attention import Attention

_DEEPEST = 512
"""The product of one query and one key is written out in full."""


@dataclass(frozen=True)
class AttentionSchedule(Schedule):
    """How attention is tiled. `vectors` of queries meet `keys` keys at a time."""

    vectors: int
    keys: int
    threads: int


class AttentionFamily(CpuFamily):
    name = "attention"
    operators = (Attention,)

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        anchor = group.anchor
        if not (anchor and isinstance(anchor.op, Attention) and anchor.output.dtype == F32):
            return "it is not attention in float32"
        (_, heads, _, depth), (_, groups, _, width) = anchor.inputs[0].shape, anchor.inputs[2].shape
        if is_open(heads, depth, groups, width):
            return "the number or the size of its heads is open"
        return None if depth <= _DEEPEST else f"its heads are deeper than {_DEEPEST}"

    @cached_property
    def cycles(self) -> int:
        return self.anchor.macs // self.machine.target.lanes

    def space(self) -> Space[AttentionSchedule]:
        target, queries = self.machine.target, self.anchor.output.shape[2]
        fitting: tuple[int, ...] = (3, 2, 4) if target.registers > 16 else (2, 3)
        if target.lanes == 16:
            fitting = (
                (2, 3, 1)
                if is_open(queries)
                else tuple(sorted((3, 2, 1), key=lambda n: (-queries % (16 * n) + queries) * (1 + 0.3 / n)))
            )
        default = AttentionSchedule(fitting[0], 96, self.default_threads)
        return Space(default, {"vectors": fitting, "keys": (96, 48, 192), "threads": self.thread_options})

    def emit(self, schedule: AttentionSchedule) -> list[Phase]:
        (group,), queries = self.groups, self.anchor.output.shape[2]
        many = max(schedule.vectors * self.machine.target.lanes // 3, 2)
        phases = []
        if maybe(queries >= many):
            phase = Phase(self.machine, only_if=queries - many + 1)
            phases.append(emit_many_queries(phase, group, schedule.vectors, schedule.keys))
        if maybe(queries < many):
            phases.append(emit_few_queries(Phase(self.machine, only_if=many - queries), group))
        return phases
