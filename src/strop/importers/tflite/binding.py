"""Lowers a run of operators to a graph, as far as shapes are static."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from strop.errors import InvalidModel, require
from strop.importers.tflite.call import LOWERINGS, Call, ValuesNeeded
from strop.importers.tflite.document import Operator, Tensor
from strop.ir.graph import Value
from strop.ir.model import Model, Region
from strop.ir.types import DATA_DEPENDENT, Array, TensorType
from strop.ops.builder import Builder, constant
from strop.ops.stand_in import StandIn


class Remainder(Model):
    """The `operators` that are still to run, as a function from the tensors `given` to the tensors `wanted`."""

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

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        b = Builder()
        scope = Scope(b, dict(self._constants))
        for position, (tensor, type_) in enumerate(zip(self._given, types, strict=True)):
            value = b.input(type_, tensor.name)
            value.quantization = tensor.quantization
            scope.values[tensor] = constant(values[position]) if position in values else value
        pending = deque(self._operators)
        while pending:
            try:
                outputs = scope.lower(pending[0])
            except ValuesNeeded as need:
                return self._cut(scope, pending, need.tensors)
            pending.popleft()
            if pending and any(DATA_DEPENDENT in value.shape for value in outputs):
                return self._cut(scope, pending, ())
        return Region(b.finish(map(scope.read, self._wanted)))

    def _cut(self, scope: "Scope", pending: deque[Operator], deciding: Sequence[Tensor]) -> Region:
        needed = dict.fromkeys([*(t for operator in pending for t in operator.inputs if t), *self._wanted])
        live = {tensor: scope.values[tensor] for tensor in needed if tensor in scope.values}
        passed = [tensor for tensor, value in live.items() if value.data is None]
        constants = {tensor: value for tensor, value in live.items() if value.data is not None}
        rest = Remainder(pending, passed, self._wanted, constants, deciding)
        return Region(scope.b.finish(live[tensor] for tensor in passed), rest)


class Scope:
    """The present value of each tensor."""

    def __init__(self, b: Builder, values: dict[Tensor, Value]) -> None:
        self.b, self.values = b, values

    def read(self, tensor: Tensor) -> Value:
        if (value := self.values.get(tensor)) is None:
            if tensor.data is None and math.prod(tensor.shape):
                raise InvalidModel(f"nothing computes the tensor {tensor.name!r} before it is read")
            value = constant(np.zeros(tensor.shape, tensor.dtype) if tensor.data is None else tensor.data)
            self.values[tensor] = _named(value, tensor)
        return value

    def results(self, operator: Operator, updates: dict[Tensor, Value] | None = None) -> Sequence[Value]:
        """The values of an operator's outputs. Those of its variables go into `updates`."""
        with self.b.layer(operator.layer):
            values = [tensor and self.read(tensor) for tensor in operator.inputs]
            result = LOWERINGS.get(operator.kind, _stand_in)(
                Call(self.b, operator, values, {} if updates is None else updates)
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
        return outputs


def _named(value: Value, tensor: Tensor) -> Value:
    if not value.name:
        value.name, value.quantization = tensor.name, tensor.quantization
    return value


def _stand_in(call: Call) -> Sequence[Value]:
    operator = call.operator
    types = tuple(TensorType(tensor.dtype, tensor.shape) for tensor in operator.outputs)
    return call.b.add_many(StandIn(operator.kind, types, operator.custom_options), *filter(None, call.values))
