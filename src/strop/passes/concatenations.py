"""Splits very wide concatenations, since the time to generate one grows with the square of its inputs."""

from strop.ir.graph import Graph, Node, Value
from strop.ops.movement import Concat
from strop.passes.rewriter import Rewriter, rewritten

_MOST_INPUTS = 64


def narrow_concatenations(graph: Graph) -> Graph:
    return rewritten(graph, _narrow) if any(len(node.inputs) > _MOST_INPUTS for node in graph.nodes) else graph


def _narrow(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    if not isinstance(node.op, Concat) or len(inputs) <= _MOST_INPUTS:
        return None
    while len(inputs) > _MOST_INPUTS:
        inputs = [b.add(node.op, *inputs[at : at + _MOST_INPUTS]) for at in range(0, len(inputs), _MOST_INPUTS)]
    return b.add(node.op, *inputs)
