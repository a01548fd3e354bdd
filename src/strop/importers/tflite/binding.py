"""Lowers TFLite operators for given input shapes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.regions import Undecided, UnloweredOperations, require_shapes
from strop.importers.tflite.call import LOWERINGS, Call
from strop.importers.tflite.document import Operator, Subgraph, Tensor
from strop.importers.tflite.row_writes import RowWrite, write_rows
from strop.ir.graph import Value
from strop.ir.types import TensorType
from strop.ops.builder import Builder, constant
from strop.ops.stand_in import StandIn


class _RegionBuilder(Builder):
    """`stored` has the file's constants that the region has read."""

    def __init__(self) -> None:
        super().__init__()
        self.stored: dict[Tensor, Value] = {}


@dataclass(eq=False)
class TFLiteOperations(UnloweredOperations[_RegionBuilder]):
    @staticmethod
    def between(operators: Sequence[Operator], given: Sequence[Tensor], wanted: Sequence[Tensor]) -> "TFLiteOperations":
        parameters = [Value(TensorType(t.dtype, ()), name=t.name, quantization=t.quantization) for t in given]
        return TFLiteOperations(operators, wanted, dict(zip(given, parameters, strict=True)), parameters)

    @staticmethod
    def of(subgraph: Subgraph) -> "TFLiteOperations":
        return TFLiteOperations.between(subgraph.operators, subgraph.inputs, subgraph.outputs)

    def new_builder(self) -> _RegionBuilder:
        return _RegionBuilder()

    def names_of(self, operation: Operator) -> tuple[list[Tensor], list[Tensor]]:
        return [tensor for tensor in operation.inputs if tensor], operation.writes

    def lower(self, b: _RegionBuilder, operation: Operator, scope: dict[Tensor, Any]) -> None:
        lowering = Scope(b, scope, b.stored)
        try:
            lowering.lower(operation)
        except Unsupported:
            raise Unsupported(
                "; ".join(lowering.refusals(self.operations[self.operations.index(operation) :]))
            ) from None

    def result(self, b: _RegionBuilder, name: Tensor, scope: dict[Tensor, Any]) -> Value:
        return Scope(b, scope, b.stored).read(name)


class Scope:
    """Lowers operators one by one, and keeps the graph value that each TFLite tensor now has."""

    def __init__(self, b: Builder, values: dict[Tensor, Value], stored: dict[Tensor, Value] | None = None) -> None:
        self.b, self.values, self._stored = b, values, {} if stored is None else stored

    def read(self, tensor: Tensor) -> Value:
        if (value := self.values.get(tensor) or self._stored.get(tensor)) is None:
            if tensor.data is None and 0 not in tensor.shape:
                raise InvalidModel(f"nothing computes the tensor {tensor.name!r} before it is read")
            value = constant(np.zeros(tensor.shape, tensor.dtype) if tensor.data is None else tensor.data)
            self._stored[tensor] = _named(value, tensor)
        return value

    def results(self, operator: Operator, updates: dict[Tensor, Value] | None = None) -> Sequence[Value]:
        """The values of an operator's outputs. Those of its variables go into `updates`."""
        with self.b.layer(operator.layer):
            values = [self.read(tensor) if tensor else None for tensor in operator.inputs]
            require_shapes(filter(None, values))
            lowering = write_rows if isinstance(operator, RowWrite) else LOWERINGS.get(operator.kind, _stand_in)
            result = lowering(Call(self.b, operator, values, {} if updates is None else updates, self.inline))
        return [result] if isinstance(result, Value) else result

    def lower(self, operator: Operator) -> Sequence[Value]:
        outputs = self.results(operator, self.values)
        with self.b.layer(operator.layer):
            require(len(outputs) == len(operator.outputs), f"it has {len(outputs)} output(s), not as many as it lists")
            for tensor, value in zip(operator.outputs, outputs, strict=True):
                if value.dtype != tensor.dtype:
                    raise InvalidModel(f"it gives {value.dtype}, but {tensor.name!r} is declared as {tensor.dtype}")
                self.values[tensor] = _named(value, tensor)
                value.name = value.name or operator.layer.name  # some files leave their tensors unnamed
        return outputs

    def inline(self, subgraph: Subgraph, arguments: Sequence[Value]) -> list[Value]:
        fits = [x.dtype for x in arguments] == [tensor.dtype for tensor in subgraph.inputs]
        require(fits, "its inputs are not those of its subgraph")
        inner = Scope(self.b, dict(zip(subgraph.inputs, arguments, strict=True)), self._stored)
        for operator in subgraph.operators:
            require_shapes(inner.lower(operator))
        return list(map(inner.read, subgraph.outputs))

    def refusals(self, operators: Iterable[Operator]) -> list[str]:
        """Each distinct reason why one of these operators is unsupported, as far as declared shapes carry."""
        reasons: dict[tuple[str, str], str] = {}
        for operator in operators:
            try:
                self.lower(operator)
                continue
            except Unsupported as error:
                reasons.setdefault((operator.kind, str(error).split("): ", 1)[-1]), str(error))
            except (InvalidModel, Undecided):
                pass
            self.values.update({t: Value(TensorType(t.dtype, t.shape)) for t in operator.outputs})
        return list(reasons.values())


def _named(value: Value, tensor: Tensor) -> Value:
    if not value.name:
        value.name, value.quantization = tensor.name, tensor.quantization
    return value


def _stand_in(call: Call) -> Sequence[Value]:
    operator = call.operator
    types = tuple(TensorType(tensor.dtype, tensor.shape) for tensor in operator.outputs)
    return call.b.add_many(StandIn(operator.kind, types, operator.custom_options), *filter(None, call.values))
