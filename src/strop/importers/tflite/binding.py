"""Turns a list of TFLite operators into a graph for given input shapes.

The graph ends early at an operator whose shape depends on run-time values. The operators after it are lowered later.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.tflite.call import LOWERINGS, Call, ValuesNeeded
from strop.importers.tflite.document import Operator, Subgraph, Tensor
from strop.ir.graph import Value
from strop.ir.model import Model, Region
from strop.ir.types import DATA_DEPENDENT, Array, TensorType
from strop.ops.builder import Builder, constant
from strop.ops.stand_in import StandIn


class OperatorSequence(Model):
    """A list of operators as a Model: it computes the tensors `wanted` from the tensors `given`."""

    def __init__(
        self,
        operators: Iterable[Operator],
        given: Sequence[Tensor],
        wanted: Sequence[Tensor],
        constants: Mapping[Tensor, Value] | None = None,
        deciding: Iterable[Tensor] = (),
    ) -> None:
        self._operators, self._given, self._wanted = tuple(operators), given, wanted
        self._constants = constants or {}
        self.deciding = tuple(map(given.index, deciding))

    @staticmethod
    def of(subgraph: Subgraph) -> "OperatorSequence":
        return OperatorSequence(subgraph.operators, subgraph.inputs, subgraph.outputs)

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        b = Builder()
        scope = Scope(b, dict(self._constants))
        for position, (tensor, type_) in enumerate(zip(self._given, types, strict=True)):
            value = b.input(type_, tensor.name)
            value.quantization = tensor.quantization
            scope.values[tensor] = b.sizes(values[position], type_.dtype) if position in values else value
        pending = deque(self._operators)
        while pending:
            try:
                outputs = scope.lower(pending[0])
            except ValuesNeeded as need:
                return self._cut(scope, pending, need.tensors)
            except Unsupported:
                raise Unsupported("; ".join(scope.refusals(pending))) from None
            pending.popleft()
            if pending and _unknown_shape(outputs):
                return self._cut(scope, pending, ())
        return Region(b.finish(map(scope.read, self._wanted)))

    def _cut(self, scope: "Scope", pending: deque[Operator], deciding: Sequence[Tensor]) -> Region:
        needed = dict.fromkeys([*(t for operator in pending for t in operator.inputs if t), *self._wanted])
        live = {tensor: scope.values[tensor] for tensor in needed if tensor in scope.values}
        passed = [tensor for tensor, value in live.items() if value.data is None]
        constants = {tensor: value for tensor, value in live.items() if value.data is not None}
        rest = OperatorSequence(pending, passed, self._wanted, constants, deciding)
        return Region(scope.b.finish(live[tensor] for tensor in passed), rest)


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
            result = LOWERINGS.get(operator.kind, _stand_in)(
                Call(self.b, operator, values, {} if updates is None else updates, self.inline)
            )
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
            if _unknown_shape(inner.lower(operator)):
                raise ValuesNeeded(())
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
            except (InvalidModel, ValuesNeeded):
                pass
            self.values.update({t: Value(TensorType(t.dtype, t.shape)) for t in operator.outputs})
        return list(reasons.values())


def _unknown_shape(values: Iterable[Value]) -> bool:
    return any(DATA_DEPENDENT in value.shape for value in values)


def _named(value: Value, tensor: Tensor) -> Value:
    if not value.name:
        value.name, value.quantization = tensor.name, tensor.quantization
    return value


def _stand_in(call: Call) -> Sequence[Value]:
    operator = call.operator
    types = tuple(TensorType(tensor.dtype, tensor.shape) for tensor in operator.outputs)
    return call.b.add_many(StandIn(operator.kind, types, operator.custom_options), *filter(None, call.values))
