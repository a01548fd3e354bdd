"""Decomposes each composite operator that its backend would not take whole."""

from collections.abc import Sequence

from strop.ir.graph import Graph, Node, Value
from strop.ir.op import Op
from strop.ops.base import Formula, Movement
from strop.ops.composite import Composite
from strop.ops.detection import SelectDetections
from strop.ops.recipes.suppression import fits_in_rounds, select_detections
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
    if all(backends[0].declines(node) is None for node in graph.nodes if _has_parts(node)):
        return graph
    b = _Decomposer(graph)
    for node in graph.nodes:
        b.begin(node)
        inputs = [b[value] for value in node.inputs]
        parts = _in_parts(b, node, inputs, backends)
        b.replaced.update(zip(node.outputs, parts or b.copy(node, inputs), strict=True))
    return tidy(b.finish(b[value] for value in graph.outputs))


def _has_parts(node: Node) -> bool:
    if isinstance(node.op, SelectDetections):
        return fits_in_rounds(node.op, node.inputs[-1].type.size)
    return isinstance(node.op, Composite)


def _parts(b: Rewriter, op: Op, inputs: Sequence[Value]) -> Sequence[Value]:
    if isinstance(op, SelectDetections):
        return select_detections(b, op, *inputs)
    assert isinstance(op, Composite)
    return [op.decompose(b, *inputs)]


def _in_parts(b: Rewriter, node: Node, inputs: Sequence[Value], backends: Sequence[Backend]) -> Sequence[Value] | None:
    if not _has_parts(node) or backends[0].declines(node) is None:
        return None
    first = len(b.nodes)
    result = _parts(b, node.op, inputs)
    parts = [part for part in b.nodes[first:] if not isinstance(part.op, Movement)]
    for backend in backends:
        if backend.declines(node) is None:
            return None  # nothing reads the parts, so they are dropped
        if any(backend.declines(part) is None for part in parts):
            break
    return result
