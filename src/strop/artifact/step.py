"""A step of a plan: one kernel, and what it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from strop.artifact.schedule import Problem, Schedule, Space, StoredSchedule
from strop.ir.graph import Graph, Node, layers_of, subgraph


@dataclass(frozen=True)
class Tunable:
    """A step's problem, the schedules that it allows, and the one that was compiled."""

    problem: Problem
    space: Space[Any]
    schedule: Schedule


@dataclass(frozen=True)
class Step:
    """`reasons` says why each backend that was preferred to this one did not take the step.

    `launch` is a GPU kernel's number of work-groups, and their size. A step in a loop runs `repeats` times.
    """

    backend: str
    kernel: str
    nodes: Sequence[Node] = field(repr=False)
    tunable: Tunable | None = field(default=None, repr=False)
    reasons: tuple[str, ...] = ()
    tuned: bool = False
    launch: tuple[int, int] | None = field(default=None, repr=False)
    repeats: int = field(default=1, repr=False)

    def for_storing(self) -> "Step":
        """Without the classes of the compiler that its schedules are of."""
        if (tunable := self.tunable) is None:
            return self
        default, chosen = (StoredSchedule(each.choices()) for each in (tunable.space.default, tunable.schedule))
        return replace(self, tunable=Tunable(tunable.problem, Space(default, tunable.space.options), chosen))

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the model's own layers that this step covers, wholly or in part."""
        return tuple(dict.fromkeys(layer.name for layer in layers_of(self.nodes)))

    @property
    def graph(self) -> Graph:
        """The step alone, as a graph that its backend compiles to the same kernel."""
        return subgraph(self.nodes, self.nodes[-1].outputs)

    @property
    def macs(self) -> int:
        return self.repeats * sum(node.macs for node in self.nodes)

    @property
    def bytes_moved(self) -> int:
        """The least traffic: inputs, constants and outputs, once each."""
        constants = {value for node in self.nodes for value in node.inputs if value.data is not None}
        return sum(max(value.type.nbytes, 0) for value in (*self.graph.inputs, *constants, *self.graph.outputs))


def tuning_label(backend: str, problem: Problem) -> str:
    """The name under which an artifact notes what a tuning file gave for a kernel."""
    return f"{backend} {problem.family} {problem.version} {problem.description}"
