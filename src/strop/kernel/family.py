"""Kernel families: the one protocol by which the CPU and GPU backends turn fused groups into kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from strop.artifact.schedule import Problem, Space
from strop.ir.graph import Graph, Node, Value
from strop.kernel.fusion import Fusion, Group

Settings = TypeVar("Settings")
"""What a backend's code depends on besides the graph and the schedule: its target, precision and so on."""
F = TypeVar("F", bound="Family[Any]")


class Context(Generic[Settings]):
    """The fused graph that kernels are being chosen for. `taken` holds the groups that have been claimed."""

    def __init__(self, graph: Graph, fusion: Fusion, settings: Settings) -> None:
        self.settings = settings
        self.taken: set[Group] = set()
        self.makers = {value: group for group in fusion.groups for value in group.outputs}
        self.outputs = {fusion.stored(value) for value in graph.outputs}
        self.readers: defaultdict[Value, list[Group]] = defaultdict(list)
        for group in fusion.groups:
            for value in group.inputs:
                self.readers[value].append(group)


class Family(ABC, Generic[Settings]):
    """A way to write kernels. An instance is one kernel: it computes `groups`, and stores the last one's output.

    Raise `version` when the generated code changes enough to make tuned schedules stale.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1

    def __init__(self, groups: Sequence[Group], settings: Settings) -> None:
        self.groups, self.settings = groups, settings

    @classmethod
    def why_not(cls, group: Group, settings: Settings) -> str | None:
        """Why the family does not apply to `group`, or None if it does."""
        return None

    @classmethod
    def claim(cls: type[F], group: Group, context: Context[Settings]) -> F | None:
        """The kernel for a group that the family applies to. It may take in neighbours that are not yet taken.

        None leaves the group to a later family, as when it lacks the neighbours that this one needs.
        """
        return cls([group], context.settings)

    @abstractmethod
    def space(self) -> Space[Any]:
        """The default schedule, and the options that the tuner tries."""

    @abstractmethod
    def emit(self, schedule: Any) -> object:
        """The kernel's source, with the packing that it wants for its weights, in the backend's own form."""

    @property
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(node for group in self.groups for node in group.nodes))

    @property
    def problem(self) -> Problem:
        return Problem(self.name, self.version, " > ".join(group.description for group in self.groups))


def select_kernels(
    families: Iterable[type[F]], graph: Graph, fusion: Fusion, settings: object, needless: Iterable[Group] = ()
) -> list[F]:
    """The kernels of a graph, in execution order. Each family takes what it can of what the earlier ones left.

    The `needless` groups get no kernel.
    """
    context, kernels = Context(graph, fusion, settings), []
    context.taken.update(needless)
    for family in families:
        for group in fusion.groups:
            applies = group not in context.taken and family.why_not(group, settings) is None
            if applies and (kernel := family.claim(group, context)):
                kernels.append(kernel)
                context.taken.update(kernel.groups)
    order = {group: i for i, group in enumerate(fusion.groups)}
    return sorted(kernels, key=lambda kernel: order[kernel.groups[-1]])
