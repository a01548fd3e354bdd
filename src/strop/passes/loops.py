"""Applies a rewrite to the body of each loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from strop.ir.graph import Graph, Node, Value
from strop.ops.scan import Repeat, Scan
from strop.passes.rewriter import Rewriter, rewritten


def with_bodies(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    if not any(node.op.bodies for node in graph.nodes):
        return graph

    def rule(b: Rewriter, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, Scan | Repeat):
            return None
        return b.copy(replace(node, op=replace(node.op, step=rewrite(node.op.step))), inputs)

    return rewritten(graph, rule)
