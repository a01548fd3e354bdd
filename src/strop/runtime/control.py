"""Runs a loop or a branch from Python, with a program for each of its bodies."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from strop.artifact.deferred import Deferred
from strop.artifact.program import ControlCode
from strop.ir.concrete import Concrete
from strop.ir.graph import Graph
from strop.ir.size import Sizes
from strop.ir.types import Array
from strop.ops.control import Control
from strop.runtime.executable import NO_SIZES, StoredExecutable

if TYPE_CHECKING:
    from strop.runtime.program import Program


class ControlExecutable(StoredExecutable):
    def __init__(self, graph: Deferred[Graph], bodies: Sequence["Program"]) -> None:
        is_storable = all(body.data.is_storable for body in bodies)
        self.code = ControlCode(graph, [body.data for body in bodies]) if is_storable else None
        self.graph, self.bodies = graph, bodies

    def run(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> list[Array]:
        graph = Concrete(sizes)(self.graph.get()) if sizes else self.graph.get()
        (node,), given = graph.nodes, dict(zip(graph.inputs, inputs, strict=True))
        assert isinstance(node.op, Control)
        arrays = [given[v] if v.data is None else np.require(v.data, requirements=("C", "A")) for v in node.inputs]
        results = node.op.run([partial(body.run, sizes=sizes) for body in self.bodies], arrays)
        return [np.array(results[node.outputs.index(value)], order="C") for value in graph.outputs]

    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], list[tuple[int, int]]]:
        began = time.perf_counter_ns()
        outputs = self.run(inputs, sizes)
        return outputs, [(0, time.perf_counter_ns() - began)]

    def planned_bytes(self, sizes: Sizes) -> tuple[int, int]:
        return sum(body.planned_bytes(sizes) for body in self.bodies), 0

    def close(self) -> None:
        for body in self.bodies:
            body.close()
