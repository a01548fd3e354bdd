"""Moves transposes down through the graph until they cancel.

Each tensor is held with its axes in whatever order it came in. Operators that can work in any order are rewritten to
work in that one, so a real transpose is made only for an operator that cannot. The transposes that ONNX's NCHW
convolutions are wrapped in thus meet and vanish.
"""

from dataclasses import dataclass, replace

from strop.ir.graph import Graph, Node, Value
from strop.ir.size import typical
from strop.ir.verify import MAX_RANK
from strop.ops.base import Elementwise
from strop.ops.gather import Gather
from strop.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from strop.ops.normalization import AlongAxis
from strop.ops.reduction import Pool, Reduce
from strop.passes.axes import Order, inverse, permuted, refinement, same_memory
from strop.passes.rewriter import Rewriter

_IN_ANY_ORDER = (Elementwise, Concat, Slice, Pad, Broadcast, Reduce, Gather, AlongAxis)
_SHORTEST_POOLED_ROW = 8
"""Vectors along the channels are better than along rows that are shorter than this."""


@dataclass(frozen=True)
class Permuted:
    """How the new graph holds a value of the old one: as `value`, which is its transpose by `order`."""

    value: Value
    order: Order


def sink_transposes(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Transpose) for node in graph.nodes):
        return graph
    sinker = _Sinker(graph)
    for node in graph.nodes:
        sinker.visit(node)
    return sinker.b.finish([sinker.in_order(value, _natural(value)) for value in graph.outputs])


def _natural(value: Value) -> Order:
    return tuple(range(value.rank))


def _wanted_orders(graph: Graph) -> dict[Value, Order]:
    """For each value, an order in which an operator further on could use it without a transpose, if there is one."""
    wanted: dict[Value, Order] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.op, Transpose):
            wanted[node.inputs[0]] = permuted(node.op.axes, wanted.get(node.output, _natural(node.output)))
        elif isinstance(node.op, _IN_ANY_ORDER) and node.output in wanted:
            wanted.update((value, wanted[node.output]) for value in node.inputs if value.rank == node.output.rank)
    return wanted


class _Sinker:
    """Rewrites nodes one by one, and tracks the order of axes in which each value is held."""

    def __init__(self, graph: Graph) -> None:
        self.b = Rewriter(graph)
        self._wanted = _wanted_orders(graph)
        self._held: dict[Value, Permuted] = {}
        self._transposed: dict[tuple[Value, Order], Value] = {}

    def held(self, value: Value) -> Permuted:
        return self._held.get(value) or Permuted(value, _natural(value))

    def in_order(self, value: Value, order: Order) -> Value:
        """The transpose of `value` by `order`, after leading axes of size 1 bring it to that rank."""
        held, extra = self.held(value), len(order) - value.rank
        shape, present = (1,) * extra + value.shape, (*range(extra), *(axis + extra for axis in held.order))
        if same_memory(shape, present, order):
            return self.b.reshape(held.value, permuted(shape, order))
        if (value, order) not in self._transposed:
            ranked = self.b.reshape(held.value, permuted(shape, present))
            self._transposed[value, order] = self.b.transpose(ranked, permuted(inverse(present), order))
        return self._transposed[value, order]

    def visit(self, node: Node) -> None:
        self.b.begin(node)
        if held := self._sunk(node):
            self.b.credit(held.value, node.layers)
            self._held[node.output] = held
        else:
            outputs = self.b.copy(node, [self.in_order(value, _natural(value)) for value in node.inputs])
            self._held.update(
                (old, Permuted(new, _natural(old))) for old, new in zip(node.outputs, outputs, strict=True)
            )

    def _sunk(self, node: Node) -> Permuted | None:
        """The node's output, computed from its inputs as they are held; None if it needs them in natural order."""
        op = node.op
        if isinstance(op, Pool):
            return self._pooled_by_planes(node)
        if not isinstance(op, (Transpose, Reshape, *_IN_ANY_ORDER)):
            return None
        b, x, held = self.b, node.inputs[0], self.held(node.inputs[0])
        match op:
            case Transpose(axes):
                return Permuted(held.value, permuted(inverse(axes), held.order))
            case Reshape():
                return self._reshaped(x, node.output)
            case Elementwise() | Concat():
                if (order := self._cheapest_order(node)) == _natural(node.output):
                    return None
                parts = [self.held(v).value if v.rank == 0 else self.in_order(v, order) for v in node.inputs]
                return Permuted(b.add(Concat(order.index(op.axis)) if isinstance(op, Concat) else op, *parts), order)
            case Broadcast(shape):
                order = self._cheapest_order(node)
                return Permuted(b.add(Broadcast(permuted(shape, order)), self.in_order(x, order)), order)
        order = self._free_order(x)
        source = self.in_order(x, order)
        others = [self.in_order(value, _natural(value)) for value in node.inputs[1:]]
        match op:
            case Slice(ranges):
                op = Slice(tuple(ranges[axis] for axis in order))
            case Pad(pads):
                op = Pad(tuple(pads[axis] for axis in order))
            case Reduce(_, axes):
                op = replace(op, axes=tuple(sorted(map(order.index, axes))))
            case AlongAxis(axis):
                op = replace(op, axis=order.index(axis))
            case Gather(axis):
                op, at, count = Gather(order.index(axis)), order.index(axis), others[0].rank
                shifted = [a if a < axis else a + count - 1 for a in order]
                order = (*shifted[:at], *range(axis, axis + count), *shifted[at + 1 :])
        return Permuted(b.add(op, source, *others), order)

    def _pooled_by_planes(self, node: Node) -> Permuted | None:
        """A pool of a tensor that is held with its channels first takes each plane as an image of one channel."""
        (x,), shape = node.inputs, node.output.shape
        first = (0, x.rank - 1, *range(1, x.rank - 1))
        order = self.held(x).order
        if not same_memory(x.shape, order, first) or same_memory(x.shape, order, _natural(x)):
            return None
        if typical(shape[-2]) < _SHORTEST_POOLED_ROW:
            return None
        planes = self.b.reshape(self.in_order(x, first), (x.shape[0] * x.shape[-1], *x.shape[1:-1], 1))
        return Permuted(self.b.reshape(self.b.add(node.op, planes), permuted(shape, first)), first)

    def _free_order(self, value: Value) -> Order:
        """The order that `value` is held in, or the wanted one if only axes of size 1 differ."""
        order, wanted = self.held(value).order, self._wanted.get(value)
        return wanted if wanted and same_memory(value.shape, order, wanted) else order

    def _cheapest_order(self, node: Node) -> Order:
        """The order of the output that takes the fewest transposed elements, now or further on."""
        output = node.output
        wanted = self._wanted.get(output)
        varying = [value for value in node.inputs if value.data is None]
        orders = [self.held(value).order for value in varying if value.rank == output.rank]
        orders = list(dict.fromkeys([*orders, wanted or _natural(output)]))
        if len(orders) == 1:
            return orders[0]

        def cost(order: Order) -> tuple[int, bool]:
            now = sum(typical(value.type.size) for value in varying if not self._at_hand(value, order))
            later = typical(output.type.size) if wanted and not same_memory(output.shape, order, wanted) else 0
            return now + later, now > 0

        return min(orders, key=cost)

    def _at_hand(self, value: Value, order: Order) -> bool:
        extra = len(order) - value.rank
        trailing = [axis - extra for axis in order if axis >= extra]
        return (value, order) in self._transposed or same_memory(value.shape, self.held(value).order, trailing)

    def _reshaped(self, x: Value, output: Value) -> Permuted | None:
        held, natural = self.held(x), _natural(output)
        common = refinement(x.shape, output.shape)
        if common is None or len(common[0]) > MAX_RANK:
            return None
        fine, of_input, of_output = common
        stored = [part for axis in held.order for part in of_input[axis]]
        order = self._wanted.get(output, natural)
        if [part for axis in order for part in of_output[axis]] != stored:
            in_place = _storage_order(of_output, stored)
            if [part for axis in in_place for part in of_output[axis]] == stored:
                order = in_place
        parts = [part for axis in order for part in of_output[axis]]
        moved = held.value
        if parts != stored:
            moved = self.b.transpose(self.b.reshape(moved, permuted(fine, stored)), permuted(inverse(stored), parts))
        return Permuted(self.b.reshape(moved, permuted(output.shape, order)), order)


def _storage_order(axes: list[list[int]], stored: list[int]) -> Order:
    """Axes by where their fine axes lie in memory. One of size 1 stays behind the axis before it."""
    places = [-1]
    for parts in axes:
        places.append(stored.index(parts[0]) if parts else places[-1])
    return tuple(sorted(range(len(axes)), key=lambda axis: places[axis + 1]))
