"""Folds constant scales and shifts after a float convolution, such as batch norm, into its weights and one bias."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from strop.ir.graph import Graph, Node, Value, layers_of
from strop.ir.types import F32, F64, Array
from strop.ops.arithmetic import Add, Div, Mul, Sub
from strop.ops.builder import constant
from strop.ops.contraction import Conv
from strop.ops.movement import Reshape
from strop.passes.rewriter import Rewriter, rewritten, sole_users


@dataclass(frozen=True)
class _Folded:
    """A convolution and the nodes after it, with the `weights` and `bias` of one convolution that equals them all."""

    nodes: list[Node]
    weights: Array
    bias: Array


def fold_channel_scales(graph: Graph) -> Graph:
    followers = sole_users(graph)
    runs = (_folded(node, followers) for node in graph.nodes if isinstance(node.op, Conv))
    ending_at = {run.nodes[-1]: run for run in runs if run}

    def fold(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
        if (run := ending_at.get(node)) is None:
            return None
        conv = run.nodes[0]
        with b.layer(*layers_of(run.nodes)):
            y = b.add(conv.op, b[conv.inputs[0]], constant(run.weights))
            return b.reshape(b.add(Add(), y, constant(run.bias)) if run.bias.any() else y, node.output.shape)

    return rewritten(graph, fold) if ending_at else graph


def _folded(conv: Node, followers: Mapping[Value, Node]) -> _Folded | None:
    weights, channels = conv.inputs[1].data, conv.output.shape[-1]
    if weights is None or weights.dtype not in (F32, F64):
        return None
    nodes, end, steps = [conv], 0, 0
    scale, bias = np.ones(channels), np.zeros(channels)
    with np.errstate(all="ignore"):
        while node := followers.get(nodes[-1].output):
            if not isinstance(node.op, Reshape):
                if (step := _affine(node, nodes[-1].output, channels)) is None:
                    break
                scale, bias, end, steps = scale * step[0], bias * step[0] + step[1], len(nodes), steps + 1
            nodes.append(node)
        scaled = bool((scale != 1).any())
        if steps < 2 and not scaled:
            return None
        weights = weights * scale.astype(weights.dtype).reshape(-1, 1, 1, 1) if scaled else weights
        bias = bias.astype(weights.dtype)
    return _Folded(nodes[: end + 1], weights, bias) if np.isfinite(weights).all() and np.isfinite(bias).all() else None


def _affine(node: Node, x: Value, channels: int) -> tuple[Array | float, Array | float] | None:
    """The scale and shift, for each channel or for all, that `node` applies to `x`."""
    if not isinstance(node.op, Add | Sub | Mul | Div) or node.output.type.size != x.type.size:
        return None
    first = node.inputs[0] is x
    other = node.inputs[first].data
    if other is None or not (other.size == 1 or other.shape[-1:] == x.shape[-1:] == (channels,) == (other.size,)):
        return None
    values = other.astype(F64).ravel()
    match node.op:
        case Add():
            return 1, values
        case Sub():
            return (1, -values) if first else (-1, values)
        case Mul():
            return values, 0
    return (1 / values, 0) if first else None
