"""What every kernel family provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic

from strop.backends.gpu.render.frame import Source, Storage
from strop.backends.gpu.target import Target
from strop.kernel.fusion import Group
from strop.kernel.space import Problem, S, Space


class Family(ABC, Generic[S]):
    """One group of nodes, seen as a problem of this family. `fp16` lets constant weights be rounded to float16."""

    name: ClassVar[str]
    version: ClassVar[int]

    def __init__(self, group: Group, target: Target, storage: Storage, fp16: bool) -> None:
        self.group, self.target, self.storage, self.fp16 = group, target, storage, fp16

    @staticmethod
    @abstractmethod
    def declines(group: Group) -> str | None:
        """Why the family does not apply, or None."""

    @abstractmethod
    def space(self) -> Space[S]: ...

    @abstractmethod
    def emit(self, schedule: S) -> Source: ...

    def problem(self) -> Problem:
        # Described without the model's views, so that the step on its own is the same problem.
        alone, views = Group(self.group.nodes, self.group.anchor, {}), self.group.storage
        halves = "".join("h" if views.get(v, v) in self.storage.halves else "-" for v in (*alone.inputs, alone.output))
        precision = f" fp16:{halves}{'w' * self.fp16}" if self.fp16 or "h" in halves else ""
        return Problem(self.name, self.version, alone.description + precision)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def best_first(first: int, others: Sequence[int]) -> tuple[int, ...]:
    """`first`, then `others` by how near they are to it."""
    return tuple(sorted({first, *others}, key=lambda n: (max(n / first, first / n), n)))
