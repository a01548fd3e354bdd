"""The portable graph: typed values, channels last, nodes in execution order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from strop.ir.op import Op
from strop.ir.types import Array, DType, Quantization, Shape, TensorType


@dataclass(frozen=True)
class Layer:
    """One operator of the user's model, under the model's own names. It may become several nodes."""

    name: str
    operator: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


@dataclass(eq=False)
class Value:
    """A tensor: a graph input, a constant (it has `data`) or a node's output.

    `name` and `quantization` are set where the value is one of the model's own tensors.
    """

    type: TensorType
    data: Array | None = field(default=None, repr=False)
    producer: "Node | None" = field(default=None, repr=False)
    name: str = ""
    quantization: Quantization | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle would follow producers through the whole graph. A node that is unpickled puts its own back."""
        return self.__dict__ | {"producer": None}

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)


@dataclass(eq=False)
class Node:
    """An operator applied to values, standing for all or part of each of `layers`."""

    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    layers: tuple[Layer, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for value in self.outputs:
            value.producer = self

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def macs(self) -> int:
        return self.op.macs(*(value.type for value in self.inputs))


@dataclass(eq=False)
class Graph:
    """A pure function of `inputs`. An output may be an input or a constant, and may be listed twice."""

    inputs: list[Value]
    outputs: list[Value]
    nodes: list[Node]

    def users(self) -> defaultdict[Value, list[Node]]:
        """The nodes that read each value, in execution order, each once."""
        users: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                users[value].append(node)
        return users

    def pruned(self) -> "Graph":
        """The same graph without the nodes that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, self.outputs, kept[::-1])

    def __str__(self) -> str:
        numbers: dict[Value, int] = {}

        def listed(values: Iterable[Value]) -> str:
            return ", ".join(
                f"%{numbers.setdefault(v, len(numbers))}:{v.type}" if v.data is None else f"const {v.type}"
                for v in values
            )

        lines = [f"inputs {listed(self.inputs)}"]
        lines += [f"{listed(node.outputs)} = {node.op}({listed(node.inputs)})" for node in self.nodes]
        return "\n".join([*lines, f"outputs {listed(self.outputs)}"])


def subgraph(nodes: Sequence[Node], outputs: Iterable[Value]) -> Graph:
    """The graph of `nodes`, whose inputs are the non-constant values that they take from elsewhere."""
    made = {value for node in nodes for value in node.outputs}
    inputs = dict.fromkeys(v for node in nodes for v in node.inputs if v.data is None and v not in made)
    return Graph(list(inputs), list(outputs), list(nodes))


def layers_of(nodes: Iterable[Node]) -> tuple[Layer, ...]:
    """The model's layers that `nodes` stand for, in order, each once."""
    return tuple(dict.fromkeys(layer for node in nodes for layer in node.layers))
