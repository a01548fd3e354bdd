"""Finds layer and RMS normalisation in the arithmetic that exporters spell them out as."""

import math
from dataclasses import dataclass, replace

from strop.ir.graph import Graph, Node, Value, layers_of
from strop.ops.arithmetic import Add, Div, Mul, Sub
from strop.ops.functions import Pow, Rsqrt, Sqrt
from strop.ops.normalization import Norm
from strop.ops.reduction import Reduce
from strop.passes.patterns import number, scaling, unreshaped, with_number
from strop.passes.rewriter import Rewriter, rewritten


@dataclass(frozen=True)
class _Found:
    """`nodes` compute `Norm(x)`, which is then multiplied by `gain` and added to `shift`, where there are those."""

    op: Norm
    x: Value
    deviations: Value
    nodes: tuple[Node, ...]
    gain: Value | None = None
    shift: Value | None = None
    centre: Value | None = None


@dataclass(frozen=True)
class _Root:
    """`nodes` compute `sqrt(mean(deviations ** 2) + epsilon)` along `axis`, or its inverse."""

    deviations: Value
    axis: int
    epsilon: float
    nodes: tuple[Node, ...]


def find_norms(graph: Graph) -> Graph:
    candidates, inside = ((node, _norm(node) or _norm_with_folded_mean(node)) for node in graph.nodes), {*graph.nodes}
    matches = {node: found for node, found in candidates if found and inside.issuperset(found.nodes)}

    def replace_norm(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
        if (found := matches.get(node)) is None:
            return None
        with b.layer(*layers_of(found.nodes)):
            y = b.add(found.op, b[found.x])
        y = b.add(Mul(), y, b[found.gain]) if found.gain else y
        y = b.add(Add(), y, b[found.shift]) if found.shift and number(found.shift) != 0 else y
        return b.reshape(y, node.output.shape)

    return rewritten(graph, replace_norm) if matches else graph


def _norm(node: Node) -> _Found | None:
    """`deviations / root`, or `deviations * (gain / root)` with or without a gain."""
    if isinstance(node.op, Div) and (root := _root(node.inputs[1], inverse=False)):
        return _of_root(node, node.inputs[1], root, None) if root.deviations is node.inputs[0] else None
    for deviations, factor in (node.inputs, node.inputs[::-1]) if isinstance(node.op, Mul) else ():
        if (found := _of_factor(node, factor)) and found.deviations is deviations:
            return found
    return None


def _with_gains(factor: Value) -> list[tuple[Value, Value | None]]:
    """The ways to read `factor` as an inverse root times a constant, if any."""
    node = factor.producer
    pairs = (node.inputs, node.inputs[::-1]) if node and isinstance(node.op, Mul) else ()
    return [(factor, None), *((inverse, gain) for inverse, gain in pairs if gain.data is not None)]


def _of_root(node: Node, statistic: Value, root: _Root, gain: Value | None) -> _Found | None:
    deviations, op = root.deviations, Norm(root.axis, root.epsilon, centred=False)
    if not _lines_up(statistic, deviations, root.axis):
        return None
    found = _Found(op, deviations, deviations, (*root.nodes, node), gain)
    match deviations.producer:
        case Node(Sub(), (x, centre)) as sub if (mean := _mean(centre)) and _lines_up(centre, x, root.axis):
            if mean[0] is x and mean[1] == root.axis and x.shape == deviations.shape:
                nodes = (*mean[2], sub, *found.nodes)
                return replace(found, op=replace(op, centred=True), x=x, centre=centre, nodes=nodes)
    return found


def _norm_with_folded_mean(node: Node) -> _Found | None:
    """`x * factor + (shift - mean * factor)`, as the converters of TensorFlow and LiteRT write it."""
    for scaled, offset in (node.inputs, node.inputs[::-1]) if isinstance(node.op, Add) else ():
        match scaled.producer, unreshaped(offset).producer:
            case Node(Mul(), operands) as first, Node(Sub(), (shift, product)) as second if product.producer:
                for x, factor in (operands, operands[::-1]):
                    found = _of_factor(node, factor)
                    if found and found.x is x and _is_folded_mean(found, factor, product.producer, shift, offset):
                        return replace(found, shift=shift, nodes=(*found.nodes, first, product.producer, second))
    return None


def _of_factor(node: Node, factor: Value) -> _Found | None:
    """The norm that would multiply its deviations by `factor`."""
    for inverse, gain in _with_gains(factor):
        if root := _root(inverse, inverse=True):
            return _of_root(node, inverse, root, gain)
    return None


def _is_folded_mean(found: _Found, factor: Value, product: Node, shift: Value, offset: Value) -> bool:
    """Whether `product` is the norm's mean times `factor`, and `offset`, which is `shift` less that, lines up."""
    if found.centre is None or not isinstance(product.op, Mul):
        return False
    if found.gain or number(shift) is None:
        return {*product.inputs} == {found.centre, factor} and offset is unreshaped(offset)
    same = {*map(unreshaped, product.inputs)} == {unreshaped(found.centre), unreshaped(factor)}
    return same and product.output.type.size == factor.type.size and _lines_up(offset, found.x, found.op.axis)


def _lines_up(statistic: Value, x: Value, axis: int) -> bool:
    """Whether broadcasting gives each line of `x` along `axis` its own element of `statistic`."""
    return (1,) * (x.rank - statistic.rank) + statistic.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :])


def _root(value: Value, inverse: bool) -> _Root | None:
    match node := unreshaped(value).producer:
        case Node(Div(), (one, divisor)) if inverse and number(one) == 1 and (root := _root(divisor, inverse=False)):
            return replace(root, nodes=(*root.nodes, node))
        case Node(Pow(), (x, exponent)) if number(exponent) == (-0.5 if inverse else 0.5):
            pass
        case Node(Rsqrt() | Sqrt() as op, (x,)) if isinstance(op, Rsqrt) == inverse:
            pass
        case _:
            return None
    nodes, epsilon = [node], 0.0
    if (add := unreshaped(x).producer) and isinstance(add.op, Add) and (operands := with_number(add)):
        (x, epsilon), nodes = operands, [add, node]
    if (mean := _mean(x)) is None:
        return None
    squares, axis, averaging = mean
    match square := squares.producer:
        case Node(Mul() | Pow(), (a, b)) if a.shape == squares.shape and (
            a is b if isinstance(square.op, Mul) else number(b) == 2
        ):
            return _Root(a, axis, epsilon, (square, *averaging, *nodes))
    return None


def _mean(value: Value) -> tuple[Value, int, tuple[Node, ...]] | None:
    """The tensor that `value` is the mean of, the axis, and the nodes that compute it."""
    last = unreshaped(value).producer
    if last is None or (scaled := scaling(last)) is None:
        return None
    match total := unreshaped(scaled[0]).producer:
        case Node(Reduce("add", (*others, axis)), (x,)) if all(x.shape[other] == 1 for other in others):
            if isinstance(count := x.shape[axis], int) and math.isclose(scaled[1] * count, 1, rel_tol=1e-6):
                return x, axis, (total, last)
    return None
