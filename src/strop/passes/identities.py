"""Algebraic simplification: drops operators that change nothing, and swaps others for cheaper, exact equals."""

import numpy as np

from strop.ir.expr import limits
from strop.ir.graph import Graph, Node, Value
from strop.ops.arithmetic import Add, Cast, Clamp, Div, Mul, Select, Sub
from strop.ops.builder import constant
from strop.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, range_of
from strop.ops.reduction import Reduce
from strop.passes.rewriter import Rewriter, rewritten


def drop_identities(graph: Graph) -> Graph:
    return rewritten(graph, _cheaper)


def _cheaper(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    match node.op, inputs:
        case Reshape() | Broadcast() | Pad() | Cast() | Reduce(), [x, *_] if x.type == node.output.type:
            return x
        case Broadcast(shape), [x] if x.type.size == node.output.type.size:
            return b.reshape(x, shape)
        case Slice(ranges), [x] if ranges == tuple(range_of(0, size) for size in x.shape):
            return x
        case Concat(), _ if node.output.type.size != 0 and (len(inputs) == 1 or any(v.type.size == 0 for v in inputs)):
            parts = [value for value in inputs if value.type.size != 0]
            return parts[0] if len(parts) == 1 else b.add(node.op, *parts)
        case Reduce("min" | "max" as combine, axes), [x] if len(axes) == x.rank and (whole := _unmoved(b, x)) is not x:
            return b.reshape(b.add(Reduce(combine, tuple(range(whole.rank))), whole), node.output.shape)
        case Clamp(low, high), [x]:
            return _clamp(b, x, low, high)
        case Select(), [condition, then, otherwise] if condition.data is not None:
            kept = then if condition.data.all() else None if condition.data.any() else otherwise
            return kept if kept and kept.type == node.output.type else None
        case Add() | Sub() | Mul() | Div(), _:
            return _arithmetic(b, node, *inputs)
    return None


def _unmoved(b: Rewriter, x: Value) -> Value:
    """The tensor that `x` is a transpose of, with any reshapes between; otherwise `x`."""
    found = source = x
    while (node := b.source(source)) and isinstance(node.op, Reshape | Transpose):
        source = node.inputs[0]
        found = source if isinstance(node.op, Transpose) else found
    return found


def _clamp(b: Rewriter, x: Value, low: float, high: float) -> Value | None:
    least, greatest = limits(x.dtype)
    if low <= least and high >= greatest:
        return x
    match b.source(x):
        case Node(Clamp(first_low, first_high), (inner,), _, layers) if max(low, first_low) <= min(high, first_high):
            merged = b.add(Clamp(max(low, first_low), min(high, first_high)), inner)
            b.credit(merged, layers)
            return merged
    return None


def _arithmetic(b: Rewriter, node: Node, x: Value, y: Value) -> Value | None:
    if x.data is not None and isinstance(node.op, Add | Mul):
        x, y = y, x
    if y.data is None or x.data is not None or x.type != node.output.type:
        return None
    # x + 0.0 turns -0 into +0; the two are equal, so it goes as well.
    if (y.data == isinstance(node.op, Mul | Div)).all():
        return x
    if isinstance(node.op, Div) and y.dtype.kind == "f":
        fraction, exponent = np.frexp(y.data)
        if (np.abs(fraction) == 0.5).all() and (np.abs(exponent) < np.finfo(y.dtype).maxexp - 2).all():
            return b.add(Mul(), x, constant(1 / y.data, y.dtype))
    return None
