"""Finds attention in the products, masks and softmax that exporters spell it out as."""

from strop.ir.graph import Graph, Node, Value
from strop.ops.normalization import Softmax
from strop.passes.attention.matching import Match, Mismatch, matched
from strop.passes.attention.rebuilding import rebuilt
from strop.passes.rewriter import Rewriter, rewritten


def find_attention(graph: Graph) -> Graph:
    ending_at = {found.last: found for found in matches(graph).values() if isinstance(found, Match)}

    def replace(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
        return rebuilt(b, ending_at[node]) if node in ending_at else None

    return rewritten(graph, replace) if ending_at else graph


def matches(graph: Graph) -> dict[Node, Match | str]:
    """For each softmax, the attention that it is part of, or why it is not part of any."""
    softmaxes = [node for node in graph.nodes if isinstance(node.op, Softmax)]
    users, boundary = graph.users() if softmaxes else {}, {*graph.inputs, *graph.outputs}
    found: dict[Node, Match | str] = {}
    for node in softmaxes:
        try:
            found[node] = matched(node, lambda value: [] if value in boundary else users[value])
        except Mismatch as mismatch:
            found[node] = str(mismatch)
    return found
