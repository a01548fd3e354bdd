"""Folds a Pad into the padding of the convolution or pool that follows it."""

from dataclasses import replace

from strop.ir import expr
from strop.ir.graph import Graph, Node, Value
from strop.ops.contraction import Conv
from strop.ops.movement import Pad
from strop.ops.reduction import Pool
from strop.passes.rewriter import Rewriter, rewritten


def fold_padding(graph: Graph) -> Graph:
    return rewritten(graph, _fold)


def _fold(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    op = node.op
    if not isinstance(op, Conv | Pool) or not (pad := b.source(inputs[0])) or not isinstance(pad.op, Pad):
        return None
    (x, fill), (batch, *spatial, channels) = pad.inputs, pad.op.pads
    neutral = op.zero_point if isinstance(op, Conv) else expr.identity(op.combine, x.dtype).attribute
    if fill.data is None or fill.data != neutral or batch + channels != (0, 0, 0, 0) or x.type.size == 0:
        return None
    pads = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(op.window.pads, spatial, strict=True))
    result = b.add(replace(op, window=replace(op.window, pads=pads)), x, *inputs[1:])
    b.credit(result, node.layers + pad.layers)
    return result
