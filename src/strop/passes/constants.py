"""Constant folding: a node whose inputs are all constant or empty is computed while compiling."""

from collections.abc import Sequence

import numpy as np

from strop.ir.graph import Graph, Node, Value
from strop.ir.size import is_open
from strop.ir.types import DATA_DEPENDENT
from strop.ops.builder import constant
from strop.passes.rewriter import Rewriter, rewritten


def fold_constants(graph: Graph) -> Graph:
    return rewritten(graph, _fold)


def _fold(b: Rewriter, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    if not node.op.pure or any(DATA_DEPENDENT in value.shape for value in node.outputs):
        return None
    if any(is_open(*value.shape) for value in (*inputs, *node.outputs)):
        return None
    if all(value.type.size == 0 for value in node.outputs):
        return [_empty(value) for value in node.outputs]
    inputs = [value if value.type.size else _empty(value) for value in inputs]
    return b.add_many(node.op, *inputs) if all(value.data is not None for value in inputs) else None


def _empty(like: Value) -> Value:
    return constant(np.empty(like.shape, like.dtype))
