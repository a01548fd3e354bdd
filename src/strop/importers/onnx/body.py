"""An ONNX graph after parsing and checking, before its shapes are known."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from strop.ir.graph import Layer, Value
from strop.ir.types import TensorInfo

Item: TypeAlias = Value | tuple[Value, ...] | None
"""What a name stands for: a tensor, a sequence of tensors, or an optional that is empty."""


@dataclass(frozen=True)
class Lowering:
    """How an operator becomes core operators; see `registry.lowers`."""

    function: Callable[..., Any]
    raw: bool = False
    moves: bool = False


@dataclass(frozen=True, eq=False)
class Operation:
    """A node. An input or output that is left out has an empty name.

    `captured` names what the graphs among its attributes read from outside themselves.
    """

    operator: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    captured: tuple[str, ...]
    lowering: Lowering
    layer: Layer | None
    schema: Any = None

    @property
    def reads(self) -> tuple[str, ...]:
        return (*filter(None, self.inputs), *self.captured)


@dataclass(frozen=True, eq=False)
class Body:
    """The main graph, a branch, the body of a loop or that of a function. Operations are in execution order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Value]
    operations: Sequence[Operation]
    captured: tuple[str, ...]
    declared: dict[str, TensorInfo]

    def layers(self) -> Iterator[Layer]:
        for operation in self.operations:
            if operation.layer:
                yield operation.layer
            for attribute in operation.attributes.values():
                if isinstance(attribute, Body):
                    yield from attribute.layers()
