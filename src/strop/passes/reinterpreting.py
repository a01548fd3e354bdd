"""Drops complex numbers that are only moved between being made from pairs of floats and being taken apart again."""

from strop.ir.graph import Graph, Node, Value
from strop.ops.movement import Concat, Reshape, Slice, Transpose, range_of
from strop.ops.reinterpret import Reinterpret
from strop.passes.rewriter import Rewriter, rewritten


def cancel_reinterpreting(graph: Graph) -> Graph:
    return rewritten(graph, _on_parts) if any(isinstance(node.op, Reinterpret) for node in graph.nodes) else graph


def _on_parts(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """Moves the parts in place of the numbers, so that `Reinterpret` sinks until it meets its inverse."""
    sources = [b.source(value) for value in inputs]
    parts = [s.inputs[0] for s in sources if s and isinstance(s.op, Reinterpret) and s.inputs[0].rank > s.output.rank]
    if not parts or len(parts) < len(inputs) or len({part.dtype for part in parts}) > 1:
        return None
    count = parts[0].shape[-1]
    match node.op:
        case Reinterpret(to) if to == parts[0].dtype:
            b.credit(parts[0], sources[0].layers if sources[0] else ())
            return parts[0]
        case Reshape(shape):
            moved = b.reshape(parts[0], (*shape, count))
        case Transpose(axes):
            moved = b.transpose(parts[0], (*axes, len(axes)))
        case Slice(ranges):
            moved = b.add(Slice((*ranges, range_of(0, count))), parts[0])
        case Concat():
            moved = b.add(node.op, *parts)
        case _:
            return None
    return b.add(Reinterpret(node.output.dtype), moved)
