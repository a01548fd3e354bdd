"""Compiles the body of each loop, so that only the counting is left to Python."""

from collections.abc import Callable
from dataclasses import replace

from strop.ir.graph import Graph, Node
from strop.ops.scan import Run, Scan
from strop.passes import simplify


def with_compiled_loops(graph: Graph, compile_body: Callable[[Graph], Run]) -> Graph:
    def compiled(node: Node) -> Node:
        if not isinstance(node.op, Scan):
            return node
        return replace(node, op=replace(node.op, compiled_step=compile_body(simplify(node.op.step))))

    return Graph(graph.inputs, graph.outputs, [*map(compiled, graph.nodes)])
