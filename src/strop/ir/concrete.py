"""Puts the sizes of one run in place of the open ones, in types, operators and graphs."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from strop.ir.graph import Graph, Node, Value
from strop.ir.op import Op
from strop.ir.size import Size, Sizes, evaluated
from strop.ir.types import TensorType

T = TypeVar("T")


def concrete_type(type_: TensorType, sizes: Sizes) -> TensorType:
    return TensorType(type_.dtype, tuple(evaluated(size, sizes) for size in type_.shape))


class Concrete:
    """Copies parts of a graph for some sizes. Each value and node is copied once, so the copies fit together."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._copies: dict[Value | Node, Any] = {}

    def __call__(self, thing: T) -> T:
        """`thing` is a graph, a node, a value, an operator, or a tuple or dataclass that holds such or sizes."""
        return cast(T, self._copy(thing))

    def _copy(self, thing: Any) -> Any:
        if isinstance(thing, Size):
            return evaluated(thing, self._sizes)
        if type(thing) in (tuple, list):
            return type(thing)(map(self._copy, thing))
        if isinstance(thing, Value | Node):
            if thing not in self._copies:
                self._copies[thing] = self._value(thing) if isinstance(thing, Value) else self._node(thing)
            return self._copies[thing]
        is_compared_by_value = bool(is_dataclass(thing)) and "__eq__" in vars(type(thing))
        if is_compared_by_value or isinstance(thing, Op | Graph):
            return replace(thing, **{f.name: self._copy(getattr(thing, f.name)) for f in fields(thing) if f.init})
        return thing

    def _value(self, value: Value) -> Value:
        if value.data is not None:
            return value
        return Value(concrete_type(value.type, self._sizes), name=value.name, quantization=value.quantization)

    def _node(self, node: Node) -> Node:
        copy = Node(self(node.op), self(node.inputs), self(node.outputs), node.layers)
        for value in copy.outputs:
            value.producer = copy
        return copy


def holds_open_sizes(thing: Any) -> bool:
    """Whether an operator, or a part of one, depends on a dimension."""
    if type(thing) is tuple:
        return any(map(holds_open_sizes, thing))
    if isinstance(thing, Graph):
        return any(holds_open_sizes((node.op, *(value.shape for value in node.outputs))) for node in thing.nodes)
    if is_dataclass(thing):
        return any(holds_open_sizes(getattr(thing, field.name)) for field in fields(thing))
    return isinstance(thing, Size)
