"""Decomposes each composite operator that its backend would not take whole."""

from collections.abc import Sequence

from strop.ir.graph import Graph, Node, Value
from strop.ir.op import Op
from strop.ops.base import Formula, Movement
from strop.ops.composite import Composite
from strop.ops.sharing import share
from strop.passes import tidy
from strop.passes.loops import with_bodies
from strop.passes.rewriter import Rewriter
from strop.plan.backend import Backend


class _Decomposer(Rewriter):
    """Programs for different shapes share the weights that it unpacks."""

    def add_many(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        outputs = super().add_many(op, *inputs)
        if isinstance(op, Formula):
            share(op, inputs, *outputs)
        return outputs


def decomposed(graph: Graph, backends: Sequence[Backend]) -> Graph:
    """A composite stays whole unless a backend that declines it, and takes some of its parts, comes first."""
    graph = with_bodies(graph, lambda body: decomposed(body, backends))
    if all(backends[0].declines(node) is None for node in graph.nodes if isinstance(node.op, Composite)):
        return graph
    b = _Decomposer(graph)
    for node in graph.nodes:
        b.begin(node)
        inputs = [b[value] for value in node.inputs]
        parts = _in_parts(b, node, inputs, backends)
        b.replaced.update(zip(node.outputs, [parts] if parts else b.copy(node, inputs), strict=True))
    return tidy(b.finish(b[value] for value in graph.outputs))


def _in_parts(b: Rewriter, node: Node, inputs: Sequence[Value], backends: Sequence[Backend]) -> Value | None:
    if not isinstance(node.op, Composite) or backends[0].declines(node) is None:
        return None
    first = len(b.nodes)
    result = node.op.decompose(b, *inputs)
    parts = [part for part in b.nodes[first:] if not isinstance(part.op, Movement)]
    for backend in backends:
        if backend.declines(node) is None:
            return None  # nothing reads the parts, so they are dropped
        if any(backend.declines(part) is None for part in parts):
            break
    return result
