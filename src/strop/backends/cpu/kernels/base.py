"""What the CPU's kernel families share."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.ir.graph import Value
from strop.kernel.family import Family

_CYCLES_PER_THREAD = 1500
"""Less work than this does not repay a barrier and the move of its data to another core."""


class CpuFamily(Family[Machine]):
    """A kernel on the CPU is one or more phases."""

    @property
    def machine(self) -> Machine:
        return self.settings

    @abstractmethod
    def emit(self, schedule: Any) -> list[Phase]: ...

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
