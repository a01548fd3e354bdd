"""Lets state that grows along one axis, such as a cache of keys and values, live in a buffer with room to spare."""

from collections.abc import Iterable

from strop.artifact.program import GrowingState
from strop.ir.graph import Graph, Value
from strop.ir.size import ceil_div, is_open, larger
from strop.ir.types import TensorType
from strop.ops.append import Append, rows_of
from strop.ops.movement import Concat
from strop.ops.sequence import AppendToCache
from strop.passes.rewriter import Rewriter

_ROOM = 256
"""A buffer has a multiple of so many rows, so it is copied once for each so many that are added."""


def with_growing_state(graph: Graph, pairs: Iterable[tuple[int, int]]) -> tuple[Graph, list[GrowingState]]:
    """`pairs` are the positions of an input and of the output that gives its next value.

    Where that output is the input with more rows, both become the whole buffer.
    """
    b, users, grown, states = Rewriter(graph), graph.users(), {}, []
    for position, output in pairs:
        past, present = graph.inputs[position], graph.outputs[output]
        node = present.producer
        if not (node and isinstance(node.op, Concat | AppendToCache) and node.inputs[0] is past):
            continue
        axis = node.op.axis
        # A row that `AppendToCache` writes again must have no other reader.
        is_safe = isinstance(node.op, Concat) or users[past] == [node]
        if is_safe and is_open(past.shape[axis]) and graph.outputs.count(present) == 1:
            rows = larger(present.shape[axis], past.shape[axis])
            shape = (*past.shape[:axis], ceil_div(rows, _ROOM) * _ROOM, *past.shape[axis + 1 :])
            buffer = b.inputs[position] = Value(TensorType(past.dtype, shape), name=past.name)
            b.replaced[past] = rows_of(b, buffer, axis, 0, past.shape[axis])
            grown[node] = buffer, Append(node.op, past.shape[axis])
            states.append(GrowingState(position, output, buffer.type))
    if not states:
        return graph, []
    buffers = {}
    for node in graph.nodes:
        inputs = [b[value] for value in node.inputs]
        b.begin(node)
        if node in grown:
            buffer, op = grown[node]
            buffers[node.output] = b.add(op, buffer, *inputs[1:])
            b.replaced[node.output] = rows_of(b, buffers[node.output], op.axis, 0, node.output.shape[op.axis])
        else:
            b.replaced.update(zip(node.outputs, b.copy(node, inputs), strict=True))
    return b.finish(buffers.get(value) or b[value] for value in graph.outputs), states
