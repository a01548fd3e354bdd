"""Applies a rewrite to the bodies of loops and branches."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from strop.ir.graph import Graph, Node, Value
from strop.ops.control import Control
from strop.passes.rewriter import Rewriter, rewritten


def with_bodies(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    if not any(node.op.bodies for node in graph.nodes):
        return graph

    def rule(b: Rewriter, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, Control):
            return None
        return b.copy(replace(node, op=replace(node.op, graphs=tuple(map(rewrite, node.op.graphs)))), inputs)

    return rewritten(graph, rule)
