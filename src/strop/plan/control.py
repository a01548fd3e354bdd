"""Loops and branches that the preferred backends cannot run whole. Python drives their compiled bodies."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from strop.artifact.deferred import Deferred
from strop.artifact.schedule import Chooser
from strop.artifact.step import Step
from strop.ir.graph import Graph, Node, Value
from strop.ir.size import typical
from strop.ops.base import Movement
from strop.ops.control import Control
from strop.ops.stand_in import StandIn
from strop.plan.backend import Backend
from strop.runtime.control import ControlExecutable
from strop.runtime.program import Program

_MACS_WORTH_A_ROUND_TRIP = 1 << 24
"""A body with less work than this runs faster in a later backend's own loop than on a GPU that Python drives."""


class PythonControl:
    """A backend for one such node at a time."""

    name = identity = "Python"

    def __init__(self, backends: Sequence[Backend], compile_body: Callable[[Graph], Program]) -> None:
        self._backends, self._compile_body = backends, compile_body

    def declines(self, node: Node) -> str | None:
        if not isinstance(node.op, Control):
            return "it has no body"
        takes_a_part = False
        for backend in self._backends:
            if backend.declines(node) is None:
                gains = backend.name == "CpuRef" or typical(node.op.macs_per_pass) >= _MACS_WORTH_A_ROUND_TRIP
                return None if takes_a_part and gains else f"{backend.name} runs it whole"
            takes_a_part = takes_a_part or any(backend.declines(inner) is None for inner in _arithmetic_in(node))
        return None

    def compile(self, graph: Graph, choose: Chooser) -> ControlExecutable:
        (node,) = graph.nodes
        assert isinstance(node.op, Control)
        bodies = [*map(self._compile_body, node.op.graphs)]
        op, outputs = replace(node.op, graphs=tuple(map(_outline, node.op.graphs))), node.outputs
        copies = {value: Value(value.type) for value in (*graph.inputs, *outputs)}
        outline = Node(op, tuple(copies.get(v, v) for v in node.inputs), tuple(copies[v] for v in outputs))
        inputs, results = ([copies[value] for value in side] for side in (graph.inputs, graph.outputs))
        executable = ControlExecutable(Deferred(Graph(inputs, results, [outline])), bodies)
        busiest = Counter(step.backend for body in bodies for step in body.steps).most_common(1)
        executable.steps = [Step(busiest[0][0] if busiest else self._backends[0].name, node.op.name, [node])]
        return executable


def _outline(body: Graph) -> Graph:
    """A body without its weights: the types of its results, and a stand-in for its nodes if they are not pure."""
    results = [Value(value.type) for value in body.outputs]
    is_pure = all(node.op.pure for node in body.nodes)
    return Graph([], results, [] if is_pure else [Node(StandIn("body", ()), (), ())])


def _arithmetic_in(node: Node) -> Iterator[Node]:
    for inner in (inner for body in node.op.bodies for inner in body.nodes):
        yield from _arithmetic_in(inner) if inner.op.bodies else [] if isinstance(inner.op, Movement) else [inner]
