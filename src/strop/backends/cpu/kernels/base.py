"""What the CPU's kernel families share."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.ir.graph import Node, Value
from strop.ir.op import Op
from strop.ir.size import larger, smaller, typical
from strop.kernel.family import Family

_CYCLES_PER_THREAD = 1500
"""Less work than this does not repay a barrier and the move of its data to another core."""


class CpuFamily(Family[Machine]):
    """A kernel on the CPU is one or more phases. Each of its schedules has a field `threads`."""

    operators: ClassVar[tuple[type[Op], ...]] = ()
    """The operators without a formula that the family is for. CpuAcc accepts such a node if `why_not` is None."""
    reads_in_place: ClassVar[bool] = False
    """Whether fusion may put the formulas ahead of those operators into the kernel, as it does for a composite."""

    @property
    def machine(self) -> Machine:
        return self.settings

    @property
    def anchor(self) -> Node:
        """That of the first group, for a family that takes only groups with one."""
        assert self.groups[0].anchor is not None
        return self.groups[0].anchor

    @abstractmethod
    def emit(self, schedule: Any) -> list[Phase]: ...

    @property
    def only_packed(self) -> Collection[Value]:
        """Constants whose values reach neither the code nor its tables."""
        return ()

    @property
    def opaque(self) -> set[Value]:
        """The constants that all its groups' formulas take as opaque, less any that the family puts in a table."""
        opaque = {value for group in self.groups for value in group.opaque}
        return opaque - {
            v for group in self.groups for node in group.nodes for v in node.inputs if v not in group.opaque
        }

    @property
    def packing_facts(self) -> object:
        """What the code does depend on, of the constants that are `only_packed`."""
        return None

    @property
    @abstractmethod
    def cycles(self) -> int:
        """An estimate of the time on one thread. It is open if the kernel's sizes are."""

    @property
    def default_threads(self) -> int:
        """How many of the machine's threads the work is worth."""
        return max(1, min(self.machine.threads, typical(self.cycles) // _CYCLES_PER_THREAD))

    def worth(self, schedule: Any) -> int:
        """How many threads a run may use, on any machine, with this schedule. Zero if there is no work."""
        threads, by_work = schedule.threads, self.cycles // _CYCLES_PER_THREAD
        if threads != self.default_threads:
            by_work = larger(by_work, threads) if threads == self.machine.threads else threads
        return larger(by_work, 1) * smaller(sum(value.type.size for value in self.groups[-1].outputs), 1)

    @property
    def thread_options(self) -> tuple[int, ...]:
        most = self.machine.threads
        return tuple(dict.fromkeys((self.default_threads, most, max(most // 2, 1), 1)))
