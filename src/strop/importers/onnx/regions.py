"""Lists of ONNX operations as models: the main graph, what remains of it after a cut, and bodies that a run binds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from strop.errors import Unsupported
from strop.importers.onnx.body import Body, Operation
from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.importers.regions import Item, Stacked, UnloweredOperations, mapped, tensors_in
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.types import F32, DType, TensorInfo, TensorType
from strop.ops.builder import constant
from strop.ops.recipes.recurrence import stacked


@dataclass(eq=False)
class OnnxOperations(UnloweredOperations[NodeBuilder]):
    quantized: Mapping[Value, Quantized] = field(default_factory=dict)
    """The bytes behind those of the constants that are dequantised."""
    narrow: Mapping[Value, DType] = field(default_factory=dict)
    """As for `NodeBuilder`."""
    stacks_sequences: bool = False
    """Whether a sequence among the results leaves as the tensor of its rows."""

    def new_builder(self) -> NodeBuilder:
        return NodeBuilder()

    def names_of(self, operation: Operation) -> tuple[Iterable[str], Iterable[str]]:
        return operation.reads, filter(None, operation.outputs)

    def lower(self, b: NodeBuilder, operation: Operation, scope: dict[str, Item]) -> None:
        b.lower(operation, scope)

    def result(self, b: NodeBuilder, name: str, scope: dict[str, Item]) -> Value:
        if not (isinstance(item := scope[name], Value) or self.stacks_sequences):
            raise Unsupported(
                "a sequence or an empty optional leaves the model, or a branch whose shapes depend on data"
            )
        return as_tensor(b, item)

    def resume(self, b: NodeBuilder, given: Mapping[Value, Value]) -> None:
        b.quantized.update(self.quantized)
        b.narrow.update((given.get(value, value), dtype) for value, dtype in self.narrow.items())

    def remembered(self, b: NodeBuilder, live: Mapping[Value, Value]) -> dict[str, Any]:
        return {
            "quantized": {v: b.quantized[v] for v in live if v.data is not None and v in b.quantized},
            "narrow": {later: b.narrow[v] for v, later in live.items() if v in b.narrow},
        }


def as_tensor(b: NodeBuilder, item: Item) -> Value:
    """A tensor as it is, and a sequence as the tensor of its rows, which is of shape [0] if there are none."""
    if isinstance(item, Value | Stacked):
        return item.rows if isinstance(item, Stacked) else item
    if item is None or len({(x.dtype, x.rank) for x in item}) > 1 or not _have_one_shape(item):
        raise Unsupported("a loop of unknown length carries an empty optional, or a sequence of unequal tensors")
    return stacked(b, item) if item else constant(np.zeros(0, F32))


def _have_one_shape(tensors: Sequence[Value]) -> bool:
    return all(assume_shapes_equal(x.shape, tensors[0].shape) for x in tensors)


def subprogram_of(
    b: NodeBuilder, body: Body, given: Mapping[str, Item], sequences: Iterable[str] = ()
) -> tuple[OnnxOperations, list[Value]]:
    """A body as a model. It takes its inputs that are not `given`, and then the tensors that are returned with it.

    Those of its inputs that are `sequences` come as the tensors of their rows.
    """
    outer = {name: b.scope[name] for name in body.captured} | dict(given)
    passed = {v: Value(v.type, name=v.name) for v in tensors_in(outer.values()) if v.data is None}
    own = {name: Value(TensorType(F32, ())) for name in body.inputs if name not in given}
    stacks = {name: Stacked(own[name]) for name in sequences}
    scope = {**{name: mapped(item, passed) for name, item in outer.items()}, **body.constants, **own, **stacks}
    parameters = [*own.values(), *passed.values()]
    return OnnxOperations(body.operations, body.outputs, scope, parameters, stacks_sequences=bool(stacks)), [*passed]


def declared_outputs(body: Body) -> tuple[TensorInfo, ...]:
    """What a body says of its outputs. The next region is bound to what a run gives, so a gap does no harm."""
    return tuple(body.declared.get(name) or TensorInfo(name, None, F32) for name in body.outputs)
