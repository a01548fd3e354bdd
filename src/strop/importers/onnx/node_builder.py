"""Lowers operations to core operators, for one set of input shapes."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.onnx import narrow
from strop.importers.onnx.body import Body, Operation
from strop.importers.onnx.tensors import is_computable
from strop.importers.regions import Item, Stacked, Undecided, require_shapes, tensors_in
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.size import is_open
from strop.ir.types import F16, F32, I8, I32, U8, Array, DType
from strop.ir.verify import MAX_NODES
from strop.ops.arithmetic import Cast, Mul, Sub
from strop.ops.base import Formula
from strop.ops.builder import Builder, constant
from strop.ops.sharing import share

_Choice = TypeVar("_Choice")


@dataclass(frozen=True)
class Quantized:
    """Integers that stand for `(stored - zero_point) * scale`; all three broadcast together."""

    stored: Value
    scale: Value
    zero_point: Value | None = None

    @property
    def is_uniform(self) -> bool:
        """Whether these are bytes, and one increasing map takes each to its real value."""
        single = self.scale.type.size == 1 and (self.zero_point is None or self.zero_point.type.size == 1)
        return single and self.stored.dtype in (I8, U8) and self.scale.data is not None and bool(self.scale.data > 0)


class NodeBuilder(Builder):
    """A builder that knows the operation being lowered. Lowerings call it `b`."""

    operation: Operation
    scope: MutableMapping[Any, Item]

    def __init__(self) -> None:
        super().__init__()
        self.quantized: dict[Value, Quantized] = {}
        """The floats that are dequantised integers."""
        self.narrow: dict[Value, DType] = {}
        """The tensors that hold the values of a narrow type, with that type."""
        self._unrounded: dict[Value, Value] = {}
        self._halves: dict[Value, Value] = {}
        self._lowered = 0

    @property
    def opset(self) -> int:
        return self.operation.opset

    @property
    def progress(self) -> list[Value]:
        """What the present operation made before it ended the last region; see `Undecided`."""
        return tensors_in([self.scope.get(self.operation)])

    def add_many(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        outputs = super().add_many(op, *inputs)
        if isinstance(op, Formula) and outputs[0].data is not None and all(value.data is not None for value in inputs):
            share(op, inputs, *outputs)
        return outputs

    def wants(self, output: int) -> bool:
        """Whether the model asks for this optional output."""
        return any(self.operation.outputs[output : output + 1])

    def known(self, value: Value) -> Array:
        """The contents of a tensor that decides the graph. If they are computed, the region ends here."""
        return value.data if value.data is not None else np.array(self.numbers(value), value.dtype).reshape(value.shape)

    def numbers(self, value: Value) -> list[Any]:
        """As `known`, but flat, and open sizes stay open."""
        if (numbers := self.numbers_in(value)) is None:
            raise Undecided([self._halves.get(value, value)])
        return numbers

    def await_all(self, *values: Value | None) -> None:
        """End the region once for all of these that only a run can tell, rather than once for each."""
        if unknown := [self._halves.get(v, v) for v in values if v and self.numbers_in(v) is None]:
            raise Undecided(unknown)

    def integers(self, value: Value | Sequence[int] | None) -> list[int]:
        """A list that was an attribute in early opsets and is an input in later ones."""
        if isinstance(value, Value):
            return [number if is_open(number) else int(number) for number in self.numbers(value)]
        return list(value or ())

    def number(self, value: Value) -> Any:
        require(assume_equal(value.type.size, 1), f"{value.type} is not a single number")
        return self.numbers(value)[0]

    def choose(self, attribute: str, value: object, choices: Mapping[Any, _Choice]) -> _Choice:
        if value not in choices:
            raise Unsupported(f"{attribute} is {value!r}; Strop has {', '.join(map(str, choices))}")
        return choices[value]

    def dequantize(self, quantized: Quantized) -> Value:
        x, dtype = quantized.stored, quantized.scale.dtype
        if quantized.zero_point is not None:
            x = self.add(Sub(), self.cast(x, I32), self.cast(quantized.zero_point, I32))
        real = self.add(Mul(), self.cast(x, dtype), quantized.scale)
        self.quantized[real] = quantized
        return real

    def type_of(self, x: Value) -> DType:
        """The type that the model gives a tensor, which may be a narrow one."""
        return self.narrow.get(x, x.dtype)

    def holding(self, x: Value, dtype: DType) -> Value:
        """A tensor of a narrow type, whose values `x` holds."""
        held = self.add(Cast(x.dtype), x)  # others may read `x` as what it is
        self.narrow[held] = dtype
        return held

    def computable(self, x: Value) -> Value:
        """A constant of a narrow type in the type that holds it, and any other tensor as it is."""
        if is_computable(x.dtype):
            return x
        return self.holding(constant(self.known(x).astype(narrow.holder(x.dtype))), x.dtype)

    def plain(self, x: Value) -> Value:
        """`x`, for an operator that cannot take a narrow type."""
        if not is_computable(dtype := self.type_of(x)):
            raise Unsupported(f"it cannot take {dtype}; cast that to another type first")
        return x

    def widened(self, x: Value) -> Value:
        """float16 as float32. Between operators such a value is not rounded, as in ONNX Runtime."""
        if x.dtype != F16:
            return x
        if x not in self._unrounded:
            self._unrounded[x] = self.cast(x, F32)
        self._halves[self._unrounded[x]] = x
        return self._unrounded[x]

    def narrowed(self, x: Value) -> Value:
        rounded = self.cast(x, F16)
        self._unrounded[rounded] = x
        return rounded

    def call(self, body: Body, arguments: Sequence[Item]) -> list[Item]:
        """Lower a graph in place. It sees the names that the present operation sees."""
        require(len(arguments) == len(body.inputs), f"a graph of {len(body.inputs)} inputs is given {len(arguments)}")
        operation, outer = self.operation, self.scope
        scope = ChainMap({**body.constants, **dict(zip(body.inputs, arguments, strict=True))}, outer)
        try:
            for inner in body.operations:
                self.lower(inner, scope)
        finally:
            self.operation, self.scope = operation, outer
        return [scope[name] for name in body.outputs]

    def call_apart(self, body: Body) -> list[Item]:
        """As `call`, for a branch: nothing that is lowered later reads the nodes that it adds."""
        unrounded = dict(self._unrounded)
        try:
            return self.call(body, [])
        finally:
            self._unrounded = unrounded

    def lower(self, operation: Operation, scope: MutableMapping[str, Item]) -> None:
        """Add the outputs of `operation` to `scope`, or raise Undecided."""
        require_shapes(tensors_in(scope[name] for name in operation.reads))
        self._lowered += 1
        if max(self._lowered, len(self.nodes)) > MAX_NODES:
            raise Unsupported(f"the model expands to more than {MAX_NODES} operations")
        self.operation, self.scope = operation, scope
        first = len(self.nodes)
        with self.layer(operation.layer) if operation.layer else nullcontext():
            try:
                results = self._outputs([scope[name] if name else None for name in operation.inputs])
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise InvalidModel(f"its inputs and attributes do not fit together ({error})") from error
            require(len(results) >= len(operation.outputs), f"it has only {len(results)} output(s)")
        made = {value for node in self.nodes[first:] for value in node.outputs}
        for name, item in zip(operation.outputs, results, strict=False):
            if name:
                scope[name] = item
                if operation.layer and isinstance(item, Value) and item in made:
                    item.name = name

    def _outputs(self, items: list[Item]) -> Sequence[Item]:
        operation = self.operation
        if operation.lowering.raw:
            return self._applied(items)
        inputs: list[Value | None] = []
        for item in items:
            require(not isinstance(item, tuple | Stacked), "it takes tensors, not sequences")
            inputs.append(self.widened(self.computable(item)) if isinstance(item, Value) else None)
        source = self.quantized.get(inputs[0]) if operation.lowering.moves and inputs[0] else None
        if source and source.is_uniform:
            moved = tensors_in(self._applied([source.stored, *inputs[1:]]))
            scale, zero_point = (v and self.reshape(v, ()) for v in (source.scale, source.zero_point))
            assert scale is not None
            results: Sequence[Item] = [
                self.dequantize(Quantized(v, scale, zero_point)) if v.dtype == source.stored.dtype else v for v in moved
            ]
        else:
            results = self._applied(inputs)
        types = {i: self.type_of(item) for i, item in enumerate(items) if isinstance(item, Value)}
        widened = {i: dtype for i, dtype in types.items() if dtype == F16 or not is_computable(dtype)}
        for position, dtype in widened.items():
            results = [
                self.restored(v, dtype) if isinstance(v, Value) and _typed_as(operation, i, position) else v
                for i, v in enumerate(results)
            ]
        return results

    def restored(self, x: Value, dtype: DType) -> Value:
        """A result that was computed in the type that holds `dtype`, which is float16 or narrow, as that type."""
        if x.dtype != narrow.holder(dtype) or x in self.narrow:
            return x
        if dtype == F16:
            return self.narrowed(x)
        return self.holding(narrow.rounded(self, x, dtype) if dtype.name == "bfloat16" else x, dtype)

    def _applied(self, inputs: Sequence[Item]) -> Sequence[Item]:
        results = self.operation.lowering.function(self, *inputs, **self.operation.attributes)
        return results if isinstance(results, list) else [results]


def _typed_as(operation: Operation, output: int, position: int) -> bool:
    """Whether the operator gives this output the type of the input at `position`."""
    if operation.schema is None:
        return not operation.lowering.typed_as or operation.lowering.typed_as[output] == position
    inputs, outputs = operation.schema.inputs, operation.schema.outputs
    return inputs[min(position, len(inputs) - 1)][1] == outputs[min(output, len(outputs) - 1)]
