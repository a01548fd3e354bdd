"""Decides which nodes share a kernel, and gives each kernel's output as one formula."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from strop.artifact.schedule import OPEN
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Graph, Node, Value
from strop.ir.index import Guards, Index, flatten, unflatten
from strop.ir.size import is_open, typical
from strop.ops.arithmetic import Add, Cast, Mul, Sub
from strop.ops.attention import Attention
from strop.ops.base import Elementwise, Formula, Movement, Reader, Reduction
from strop.ops.composite import Composite
from strop.ops.contraction import Conv, MatMul
from strop.ops.gather import BlendRows, Gather, GatherNd
from strop.ops.movement import Broadcast, Concat, Pad, Reshape
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.reduction import Pool

_PRODUCTS = Conv | MatMul | Attention | QuantizedDense
MAX_NODES = 40
"""Bounds a kernel's code size, and the depth of its formula."""
_MAX_READS = 48
"""Of one absorbed node's inputs. Without it, a formula could double with each node."""


@dataclass(eq=False)
class Group:
    """Nodes that run as one kernel, in execution order. Only the last node's output is stored.

    `anchor` is the group's one reduction or composite, if any. The nodes that depend on it are its epilogue: they keep
    each element at the same row-major position. A cheap node may be in several groups.
    `storage` maps each reshaped view in the graph to the tensor whose memory it shares; loads name the latter.
    `opaque` has the constants whose values its formulas do not depend on, so that like layers can share their code.
    """

    nodes: list[Node]
    anchor: Node | None
    storage: Mapping[Value, Value]
    opaque: Collection[Value] = ()

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    @property
    def outputs(self) -> tuple[Value, ...]:
        """Only an operator that is a group by itself, such as TopK, has more than one."""
        return self.nodes[-1].outputs

    @cached_property
    def inputs(self) -> list[Value]:
        """The stored tensors that the kernel reads, constants aside."""
        made = {value for node in self.nodes for value in node.outputs}
        read = (v for node in self.nodes for v in node.inputs if v not in made and v.data is None)
        return list(dict.fromkeys(self.storage.get(v, v) for v in read))

    def computes(self, value: Value) -> bool:
        return any(value in node.outputs for node in self.nodes)

    def element(self, index: Sequence[Index]) -> Expr:
        """The output element at `index`, the anchor's reduction included."""
        return self.read(self.output, index)

    def epilogue(self, index: Sequence[Index], accumulator: Expr) -> Expr:
        """The output element at the same position as the anchor's element at `index`, given that element."""
        assert self.anchor is not None
        at = unflatten(flatten(index, self.anchor.output.shape), self.output.shape)
        return self.read(self.output, at, given={self.anchor.output: accumulator})

    def read(
        self, value: Value, index: Sequence[Index], guards: Guards = (), given: Mapping[Value, Expr] | None = None
    ) -> Expr:
        """An element of any value that the group reads or computes; unspecified unless `guards` hold."""
        producers = {node.outputs[0]: node for node in self.nodes}
        known: dict[tuple[Value, tuple[Index, ...], Guards], Expr] = {}

        def at(value: Value, outer: Guards, index: tuple[Index, ...], guards: Guards) -> Expr:
            if given and value in given:
                return given[value]
            guards = outer + guards
            if (node := producers.get(value)) is None:
                return expr.load(
                    self.storage.get(value, value), flatten(index, value.shape), guards, value in self.opaque
                )
            if (key := (value, index, guards)) not in known:
                assert isinstance(node.op, Formula)
                known[key] = node.op.element(
                    index, *(Reader(v.type, v.data, partial(at, v, guards)) for v in node.inputs)
                )
            return known[key]

        return at(value, (), tuple(index), guards)

    @property
    def description(self) -> str:
        """The group's shapes and operators, for a tuning key."""
        operators = "+".join(dict.fromkeys(n.op.name for n in self.nodes if not isinstance(n.op, Reshape)))
        text = f"{' '.join(map(_spelt, self.inputs[:4]))} {operators} {_spelt(self.outputs[0])}"
        match self.anchor:
            case Node(Conv(window, groups), (x, w)):
                geometry = _window(window.strides, window.dilations, window.pads)
                return f"{text} of {_spelt(x)} by {_spelt(w)} {geometry} g{groups}"
            case Node(Pool(_, window)):
                return f"{text} {window.size} {_window(window.strides, window.dilations, window.pads)}"
            case Node(_, inputs):
                return f"{text} of {' by '.join(map(_spelt, inputs))}"
        return text


def _listed(numbers: Sequence[int]) -> str:
    return ",".join(OPEN if is_open(number) else str(number) for number in numbers)


def _spelt(value: Value) -> str:
    return f"{value.dtype}[{_listed(value.shape)}]"


def _window(strides: tuple[int, ...], dilations: tuple[int, ...], pads: tuple[tuple[int, int], ...]) -> str:
    parts = {"s": strides, "d": dilations, "p": [n for pad in pads for n in pad]}
    return " ".join(letter + _listed(numbers) for letter, numbers in parts.items())


@dataclass(frozen=True)
class Fusion:
    """The result of fusing.

    A graph as kernels in execution order. A reshape of a stored tensor needs none: it is in `storage`.
    """

    groups: list[Group]
    storage: Mapping[Value, Value]

    def stored(self, value: Value) -> Value:
        """The tensor whose memory holds `value`."""
        return self.storage.get(value, value)


def fuse(graph: Graph, reads_in_place: Callable[[Node, Value], bool] = lambda node, value: False) -> Fusion:
    """Group the nodes of a graph. An operator that is neither a formula nor a composite has no epilogue.

    Those, convolutions and matrix products read stored tensors, unless `reads_in_place(node, value)` says that the
    backend's kernel reads that input through `Group.read`, so that data movement ahead of it can be absorbed.
    """
    users, outputs = graph.users(), set(graph.outputs)
    order = {node: i for i, node in enumerate(graph.nodes)}
    storage: dict[Value, Value] = {}
    homes: defaultdict[Node, list[Group]] = defaultdict(list)
    groups: list[Group] = []

    def start(nodes: list[Node], anchor: Node | None) -> None:
        groups.append(Group(nodes, anchor, storage))
        for node in nodes:
            homes[node].append(groups[-1])

    # Later reductions choose first, so that a sum of two branches joins the one that is computed last.
    for node in reversed(graph.nodes):
        if isinstance(node.op, Reduction | Composite):
            start(_with_epilogue(node, users, outputs, order, homes.keys()), node)
        elif not isinstance(node.op, Formula):
            start([node], node)
    views: list[Node] = []
    copies: dict[Node, int] = {}  # how often an absorbed node's formula is written out
    repeated: set[Node] = set()  # absorbed nodes whose elements are computed more than once
    for node in reversed(graph.nodes):
        if node in homes:
            continue
        value, readers = node.output, users[node.output]
        hosts = list(dict.fromkeys(group for reader in readers for group in homes.get(reader, ())))
        # A reader with no home is a reshape that became a view, and a view needs memory to look at.
        stored = value in outputs or any(
            reader not in homes or (_wants_stored(reader) and not reads_in_place(reader, value)) for reader in readers
        )
        # Would absorbing the node compute its elements more than once? Element-wise readers in one group read the same
        # index, and so share one expression. Other readers each read their own.
        repeats = len(hosts) > 1 or any(reader in repeated or _rereads(reader, value) for reader in readers)
        repeats |= len(readers) > 1 and not all(isinstance(reader.op, Elementwise) for reader in readers)
        # How often its formula would be written out, which bounds the size of the code.
        count = sum(copies.get(r, 1) * (1 if isinstance(r.op, Elementwise) else r.inputs.count(value)) for r in readers)
        count = count if repeats or len(readers) == 1 else max((copies.get(r, 1) for r in readers), default=1)
        has_room = count * len(node.inputs) <= _MAX_READS and all(len(group.nodes) < MAX_NODES for group in hosts)
        if not stored and has_room and _absorbable(node, readers, repeats):
            homes[node], copies[node] = hosts, count
            repeated.update([node] if repeats else [])
            for group in hosts:
                group.nodes.append(node)
        elif isinstance(node.op, Reshape):
            views.append(node)
        else:
            start([node], None)
    for node in reversed(views):
        storage[node.output] = storage.get(node.inputs[0], node.inputs[0])
    for group in groups:
        group.nodes.sort(key=order.__getitem__)
    return Fusion(sorted(groups, key=lambda group: order[group.nodes[-1]]), storage)


def _wants_stored(node: Node) -> bool:
    return isinstance(node.op, Conv | MatMul | BlendRows) or not isinstance(node.op, Formula | Composite)


def _with_epilogue(
    anchor: Node,
    users: Mapping[Value, list[Node]],
    outputs: set[Value],
    order: Mapping[Node, int],
    taken: Collection[Node],
) -> list[Node]:
    """The anchor and the longest run of element-wise followers that leaves just one tensor to store."""
    nodes, best, waiting = [anchor], 1, set(users[anchor.output])
    while waiting and len(nodes) < MAX_NODES // 2 and nodes[-1].output not in outputs:
        node = min(waiting, key=order.__getitem__)
        aligned = isinstance(node.op, Elementwise | Reshape) and node.output.type.size == anchor.output.type.size
        if node in taken or not aligned:
            break
        waiting.remove(node)
        nodes.append(node)
        if not waiting and not isinstance(node.op, Reshape):
            best = len(nodes)
        waiting.update(users[node.output])
    return nodes[:best]


def _rereads(reader: Node, value: Value) -> bool:
    """Whether `reader` reads each element of `value` more than once."""
    if isinstance(reader.op, Pool):
        return any(size > stride for size, stride in zip(reader.op.window.size, reader.op.window.strides, strict=True))
    if isinstance(reader.op, Elementwise | Broadcast | Gather | GatherNd):
        return typical(reader.output.type.size) > typical(value.type.size)
    return isinstance(reader.op, _PRODUCTS)


def _absorbable(node: Node, readers: Sequence[Node], repeats: bool) -> bool:
    """Whether computing `node` inside its readers beats storing it."""
    if isinstance(node.op, Gather | GatherNd) and node.inputs[1].data is None:
        # Checked indices are read only where they are needed: never under another operator's guards.
        return False
    if isinstance(node.op, Concat | Pad):
        return not repeats and not any(isinstance(reader.op, Reduction | Composite) for reader in readers)
    if isinstance(node.op, Movement) or not repeats:
        return True
    widens = isinstance(node.op, Cast) and node.output.dtype.itemsize >= node.inputs[0].dtype.itemsize
    small = sum(v.type.size == node.output.type.size for v in node.inputs) == 1
    in_matrix = any(isinstance(reader.op, _PRODUCTS) for reader in readers)
    same_size = all(typical(reader.output.type.size) <= typical(node.output.type.size) for reader in readers)
    return not in_matrix and (widens or (isinstance(node.op, Add | Sub | Mul) and small and same_size))
