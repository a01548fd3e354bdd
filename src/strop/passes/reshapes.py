"""Merges runs of reshapes, transposes and slices."""

from strop.ir.graph import Graph, Node, Value
from strop.ops.movement import Reshape, Slice, Transpose, length_of, range_of
from strop.passes.axes import Order, permuted, same_memory
from strop.passes.rewriter import Rewriter, rewritten


def merge_reshapes(graph: Graph) -> Graph:
    return rewritten(graph, _merge)


def _merge(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    match node.op:
        case Reshape(shape):
            return _reshape(b, inputs[0], shape)
        case Transpose(axes):
            return _transpose(b, inputs[0], axes)
        case Slice(ranges) if (
            (first := b.source(inputs[0])) and isinstance(first.op, Slice) and 0 not in node.output.shape
        ):
            both = (
                range_of(outer.start + inner.start * outer.step, length_of(inner), outer.step * inner.step)
                for outer, inner in zip(first.op.ranges, ranges, strict=True)
            )
            return _instead_of(b, first, b.add(Slice(tuple(both)), *first.inputs))
    return None


def _instead_of(b: Rewriter, skipped: Node, result: Value) -> Value:
    b.credit(result, skipped.layers)
    return result


def _reshape(b: Rewriter, x: Value, shape: tuple[int, ...]) -> Value:
    if (first := b.source(x)) and isinstance(first.op, Reshape):
        return _instead_of(b, first, b.reshape(first.inputs[0], shape))
    return b.reshape(x, shape)


def _transpose(b: Rewriter, x: Value, axes: Order) -> Value:
    shape = permuted(x.shape, axes)
    if same_memory(x.shape, axes, range(x.rank)):
        return _reshape(b, x, shape)
    if (first := b.source(x)) and isinstance(first.op, Transpose):
        return _instead_of(b, first, _transpose(b, first.inputs[0], permuted(first.op.axes, axes)))
    return b.transpose(x, axes)
