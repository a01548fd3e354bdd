"""What every kernel family provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Generic

from strop.artifact.schedule import Problem, S, Space
from strop.backends.gpu.render.frame import Draft, Storage
from strop.backends.gpu.target import Target
from strop.ir.graph import Value
from strop.kernel.fusion import Group
from strop.plan.backend import CodeCache
from strop.plan.reuse import Identity

GENERATOR = "backends/gpu"


class Family(ABC, Generic[S]):
    """One group of nodes, seen as a problem of this family. `fp16` lets constant weights be rounded to float16."""

    name: ClassVar[str]
    version: ClassVar[int]

    def __init__(self, group: Group, target: Target, storage: Storage, fp16: bool, cache: CodeCache) -> None:
        self.group, self.target, self.storage, self.fp16, self.cache = group, target, storage, fp16, cache

    @cached_property
    def identity(self) -> Identity:
        return Identity(GENERATOR, [self.group])

    @property
    def circumstances(self) -> object:
        """All that the family's results depend on, besides its identity and a schedule."""
        storage = [(value in self.storage.halves, value in self.storage.watched) for value in self.identity.values]
        return self.name, self.target, self.fp16, storage

    @staticmethod
    @abstractmethod
    def declines(group: Group) -> str | None:
        """Why the family does not apply, or None."""

    @abstractmethod
    def space(self) -> Space[S]: ...

    def pack(self, schedule: S) -> Sequence[Value]:
        """Large weights in the layout that `emit` reads. Unlike the tables that it derives, they are not cached."""
        return ()

    @abstractmethod
    def emit(self, schedule: S, packed: Sequence[Value]) -> Draft: ...

    def problem(self) -> Problem:
        # Described without the model's views, so that the step on its own is the same problem.
        alone, views = Group(self.group.nodes, self.group.anchor, {}), self.group.storage
        halves = "".join("h" if views.get(v, v) in self.storage.halves else "-" for v in (*alone.inputs, alone.output))
        precision = f" fp16:{halves}{'w' * self.fp16}" if self.fp16 or "h" in halves else ""
        return Problem(self.name, self.version, alone.description + precision)


def best_first(first: int, others: Sequence[int]) -> tuple[int, ...]:
    """`first`, then `others` by how near they are to it."""
    return tuple(sorted({first, *others}, key=lambda n: (max(n / first, first / n), n)))
