"""A ready-made Executable for plug-in backends that run one node at a time."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from strop.artifact.step import Step
from strop.errors import Error
from strop.ir.graph import Graph, Node
from strop.ir.types import Array, TensorType


class Stepwise:
    """Runs `graph` by calling `compute(node, inputs)`, which returns the node's outputs, for each node in turn.

    Their types are checked, since generated code may read them next.
    """

    arena_bytes = 0

    def __init__(self, backend: str, graph: Graph, compute: Callable[[Node, list[Array]], Sequence[Array]]) -> None:
        self._backend, self._graph, self._compute = backend, graph, compute
        self.steps = [Step(backend, getattr(node.op, "operator", node.op.name), [node]) for node in graph.nodes]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.run_timed(inputs)[0]

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[tuple[int, int]]]:
        began = time.perf_counter_ns()
        arrays, spans = dict(zip(self._graph.inputs, inputs, strict=True)), []
        for node in self._graph.nodes:
            start = time.perf_counter_ns() - began
            outputs = self._checked(node, [arrays[v] if v.data is None else v.data for v in node.inputs])
            arrays.update(zip(node.outputs, outputs, strict=True))
            spans.append((start, time.perf_counter_ns() - began))
        return [np.array(arrays[value], order="C") for value in self._graph.outputs], spans

    def _checked(self, node: Node, inputs: list[Array]) -> list[Array]:
        outputs = [np.asarray(array) for array in self._compute(node, inputs)]
        given, declared = [TensorType.of(array) for array in outputs], [value.type for value in node.outputs]
        if given != declared:
            got, wanted = (", ".join(map(str, types)) or "nothing" for types in (given, declared))
            raise Error(f"the backend {self._backend} gave {got} for {node.op}, which makes {wanted}")
        return outputs

    def close(self) -> None:
        pass
