"""The backend that runs everything, one node at a time."""

import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from strop.artifact.schedule import Chooser
from strop.artifact.step import Step
from strop.ir.graph import Graph, Node
from strop.ir.types import Array
from strop.ops.interpreter import evaluate
from strop.ops.stand_in import StandIn
from strop.plan.backend import Options


class CpuRef:
    name = "CpuRef"
    identity = "NumPy"

    def __init__(self, options: Options) -> None:
        pass

    def declines(self, node: Node) -> str | None:
        return "it is a stand-in" if isinstance(node.op, StandIn) else None

    def compile(self, graph: Graph, choose: Chooser) -> "Interpreted":
        return Interpreted(graph)


class Interpreted:
    """A step is a run of nodes that came from one layer of the model."""

    arena_bytes = 0

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        runs = (list(nodes) for _, nodes in itertools.groupby(graph.nodes, lambda node: node.layers or node))
        self.steps = [Step(CpuRef.name, "+".join(dict.fromkeys(n.op.name for n in nodes)), nodes) for nodes in runs]

    def run(self, inputs: Sequence[Array], after: Callable[[Node], None] | None = None) -> list[Array]:
        return [np.array(array, order="C") for array in evaluate(self._graph, inputs, after)]

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[tuple[int, int]]]:
        began = time.perf_counter_ns()
        ends: dict[Node, int] = {}
        outputs = self.run(inputs, lambda node: ends.update({node: time.perf_counter_ns() - began}))
        return outputs, list(itertools.pairwise([0, *(ends[step.nodes[-1]] for step in self.steps)]))

    def close(self) -> None:
        pass
