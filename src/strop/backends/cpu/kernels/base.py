"""What a kernel family declares."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from strop.backends.cpu.phase import Machine, Phase
from strop.ir.graph import Graph, Node, Value
from strop.kernel.fusion import Fusion, Group
from strop.kernel.space import Problem, Space

if TYPE_CHECKING:
    from typing_extensions import Self

_CYCLES_PER_THREAD = 1500
"""Less work than this does not repay a barrier and the move of its data to another core."""


class Context:
    """The graph that kernels are being chosen for."""

    def __init__(self, graph: Graph, fusion: Fusion, machine: Machine) -> None:
        self.machine = machine
        self.taken: set[Group] = set()
        self.makers = {group.output: group for group in fusion.groups}
        self.outputs = {fusion.stored(value) for value in graph.outputs}
        self.readers: defaultdict[Value, list[Group]] = defaultdict(list)
        for group in fusion.groups:
            for value in group.inputs:
                self.readers[value].append(group)


class Kernel(ABC):
    """Computes some groups, and stores the last one's output. Raise `version` when tuned schedules go stale."""

    family: ClassVar[str]
    version: ClassVar[int] = 1

    def __init__(self, groups: Sequence[Group], machine: Machine) -> None:
        self.groups, self.machine = groups, machine

    @classmethod
    @abstractmethod
    def claim(cls, group: Group, context: Context) -> "Self | None":
        """A kernel for `group` and any neighbours that it fuses with, or None if the family does not apply."""

    @abstractmethod
    def space(self) -> Space[Any]: ...

    @abstractmethod
    def emit(self, schedule: Any) -> list[Phase]: ...

    @property
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(node for group in self.groups for node in group.nodes))

    @property
    def problem(self) -> Problem:
        return Problem(self.family, self.version, " > ".join(group.description for group in self.groups))

    @property
    def only_packed(self) -> Collection[Value]:
        """Constants whose values reach neither the code nor its tables."""
        return ()

    def threads_for(self, cycles: float) -> int:
        """How many threads work of this size is worth."""
        return max(1, min(self.machine.threads, int(cycles // _CYCLES_PER_THREAD)))

    def thread_options(self, default: int) -> tuple[int, ...]:
        most = self.machine.threads
        return tuple(dict.fromkeys((default, most, max(most // 2, 1), 1)))
