"""The loop that every pass uses: copy a graph node by node, and let a rule replace any node."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from strop.ir.graph import Graph, Layer, Node, Value
from strop.ops.builder import Builder, blame


class Rewriter(Builder):
    """The builder of the rewritten graph. `rewriter[value]` is the new counterpart of a value of the old graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.inputs = list(graph.inputs)
        self.replaced: dict[Value, Value] = {}
        self._given = set(graph.inputs)

    def __getitem__(self, value: Value) -> Value:
        return self.replaced.get(value, value)

    def begin(self, node: Node) -> None:
        """Nodes added from now on stand for the layers of `node`."""
        self._layers = node.layers
        blame(node.layers)

    def copy(self, node: Node, inputs: Iterable[Value]) -> tuple[Value, ...]:
        """`node` applied to other inputs of the same types."""
        outputs = tuple(Value(v.type, name=v.name, quantization=v.quantization) for v in node.outputs)
        self.nodes.append(Node(node.op, tuple(inputs), outputs, node.layers))
        for value in outputs:
            value.producer = self.nodes[-1]
        return outputs

    def credit(self, value: Value, layers: Sequence[Layer]) -> None:
        """Let the node that computes `value` stand for layers that have no node of their own any more."""
        if layers and (node := self.source(value)):
            node.layers += tuple(layer for layer in layers if layer not in node.layers)

    def source(self, value: Value) -> Node | None:
        """The node of the new graph that computes `value`."""
        return None if value in self._given else value.producer


Rule: TypeAlias = Callable[[Rewriter, Node, list[Value]], Value | Sequence[Value] | None]
"""Given a node of the old graph and its new inputs: its new outputs, or None to keep it."""


def rewritten(graph: Graph, rule: Rule) -> Graph:
    """The graph with `rule` applied to each node in turn, less the nodes that are no longer needed."""
    b = Rewriter(graph)
    for node in graph.nodes:
        inputs = [b[value] for value in node.inputs]
        b.begin(node)
        result = rule(b, node, inputs)
        if result is None:
            outputs: Sequence[Value] = b.copy(node, inputs)
        else:
            outputs = (result,) if isinstance(result, Value) else result
            b.credit(outputs[0], node.layers)
        b.replaced.update(zip(node.outputs, outputs, strict=True))
    return b.finish(b[value] for value in graph.outputs)


def sole_users(graph: Graph) -> dict[Value, Node]:
    """The node that reads a value, for each value that just one node reads and that is not an output."""
    outputs = set(graph.outputs)
    return {value: users[0] for value, users in graph.users().items() if len(users) == 1 and value not in outputs}
