"""Runs a partition on CpuRef: one node at a time, by its meaning in NumPy."""

import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from strop.artifact.deferred import Deferred
from strop.artifact.program import GraphCode
from strop.ir.concrete import Concrete
from strop.ir.graph import Graph, Node
from strop.ir.size import Sizes
from strop.ir.types import Array
from strop.ops.interpreter import evaluate
from strop.runtime.executable import NO_SIZES, StoredExecutable


def runs_of_nodes(graph: Graph) -> list[list[Node]]:
    """CpuRef's steps: each is a run of nodes that came from one layer of the model."""
    return [list(nodes) for _, nodes in itertools.groupby(graph.nodes, lambda node: node.layers or node)]


class Interpreter(StoredExecutable):
    """`code` is None if an operator holds a part of the model itself, to bind anew in each run."""

    def __init__(self, graph: Deferred[Graph], is_storable: bool = True) -> None:
        self.code = GraphCode(graph) if is_storable else None
        self._source = graph
        self._latest: tuple[Sizes, Graph] | None = None

    def _graph(self, sizes: Sizes) -> Graph:
        if not sizes:
            return self._source.get()
        if (latest := self._latest) is None or latest[0] != sizes:
            latest = self._latest = sizes, Concrete(sizes)(self._source.get())
        return latest[1]

    def run(
        self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES, after: Callable[[Node], None] | None = None
    ) -> list[Array]:
        return [np.array(array, order="C") for array in evaluate(self._graph(sizes), inputs, after)]

    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], list[tuple[int, int]]]:
        began = time.perf_counter_ns()
        ends: list[int] = []
        outputs = self.run(inputs, sizes, lambda _: ends.append(time.perf_counter_ns() - began))
        counts = itertools.accumulate(map(len, runs_of_nodes(self._source.get())))
        return outputs, list(itertools.pairwise([0, *(ends[count - 1] for count in counts)]))

    def planned_bytes(self, sizes: Sizes) -> tuple[int, int]:
        """The second is that of the tensors alive at one time. NumPy's temporaries come on top."""
        graph = self._graph(sizes)
        constants = {value for node in graph.nodes for value in node.inputs if value.data is not None}
        alive = set(graph.outputs)
        held = peak = sum(max(value.type.nbytes, 0) for value in alive)
        for node in reversed(graph.nodes):
            born = {value for value in node.inputs if value.data is None} - alive
            held += sum(value.type.nbytes for value in born)
            alive |= born
            peak = max(peak, held)
            held -= sum(max(value.type.nbytes, 0) for value in node.outputs if value in alive)
        return sum(value.type.nbytes for value in constants), peak
