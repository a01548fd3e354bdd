"""Common subexpression elimination: nodes with the same operator and inputs become one."""

from collections.abc import Hashable, Sequence

from strop.ir.graph import Graph, Node, Value
from strop.passes.rewriter import Rewriter, rewritten

SMALL_BYTES = 4096
"""Constants up to this size are compared by content; larger ones by identity."""


def merge_common(graph: Graph) -> Graph:
    seen: dict[Hashable, Sequence[Value]] = {}

    def once(b: Rewriter, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        if not node.op.pure or not _hashable(node):
            return None
        key = (node.op, *map(_identity, inputs))
        if key not in seen:
            seen[key] = b.copy(node, inputs)
        return seen[key]

    return rewritten(graph, once)


def _hashable(node: Node) -> bool:
    try:
        hash(node.op)
    except TypeError:
        return False
    return True


def _identity(value: Value) -> Hashable:
    return (value.type, value.data.tobytes()) if value.data is not None and value.data.nbytes <= SMALL_BYTES else value
