"""An ONNX graph after parsing and checking, before its shapes are known."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from strop.importers.onnx.standard import Schema
from strop.ir.graph import Layer, Value
from strop.ir.types import TensorInfo


@dataclass(frozen=True)
class Lowering:
    """How an operator becomes core operators; see `registry.lowers`."""

    function: Callable[..., Any]
    raw: bool = False
    moves: bool = False
    typed_as: tuple[int | None, ...] = ()


@dataclass(frozen=True, eq=False)
class Operation:
    """A node. An input or output that is left out has an empty name.

    `captured` names what the graphs among its attributes read from outside themselves. `unsupported` names the
    operator, or those of its attributes, that Strop does not have.
    """

    operator: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    captured: tuple[str, ...]
    lowering: Lowering
    layer: Layer | None
    schema: Schema | None
    unsupported: Sequence[str]

    @property
    def reads(self) -> tuple[str, ...]:
        return (*filter(None, self.inputs), *self.captured)


@dataclass(frozen=True, eq=False)
class Body:
    """The main graph, a branch, the body of a loop or that of a function. Operations are in execution order.

    `defaults` names those of the constants that the graph also lists as inputs, so that a run may give other values.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Value]
    operations: Sequence[Operation]
    captured: tuple[str, ...]
    declared: dict[str, TensorInfo]
    defaults: tuple[str, ...] = ()

    def walk(self) -> Iterator[Operation]:
        """Every operation, those of inner graphs too."""
        for operation in self.operations:
            yield operation
            for attribute in operation.attributes.values():
                if isinstance(attribute, Body):
                    yield from attribute.walk()
