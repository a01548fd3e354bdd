"""Splits a large 2-D pool into two 1-D pools, which read k + k elements for each output in place of k * k."""

import math

from strop.ir.graph import Graph, Node, Value
from strop.ir.size import typical
from strop.ops.reduction import Pool
from strop.ops.window import Window
from strop.passes.rewriter import Rewriter, rewritten


def separate_pools(graph: Graph) -> Graph:
    return rewritten(graph, _separate)


def _separate(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    if not isinstance(node.op, Pool) or len(node.op.window.size) != 2:
        return None
    window, (x,), (height, width) = node.op.window, inputs, map(typical, node.output.shape[1:3])
    apart = typical(x.shape[1]) * width * (window.size[1] + 1) + height * width * window.size[0]
    if 2 * apart > height * width * math.prod(window.size):
        return None
    across = Window((1, window.size[1]), (1, window.strides[1]), (1, window.dilations[1]), ((0, 0), window.pads[1]))
    down = Window((window.size[0], 1), (window.strides[0], 1), (window.dilations[0], 1), (window.pads[0], (0, 0)))
    return b.add(Pool(node.op.combine, down), b.add(Pool(node.op.combine, across), x))
