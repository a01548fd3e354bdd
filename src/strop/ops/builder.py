"""Builds a graph one checked operator at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from strop.errors import InvalidModel, Unsupported
from strop.ir.concrete import holds_open_sizes
from strop.ir.graph import Graph, Layer, Node, Value
from strop.ir.op import Op
from strop.ir.size import (
    Size,
    Specialise,
    current_assumptions,
    dims_of,
    exact_quotient,
    is_open,
    maybe,
    size_array,
    surely,
)
from strop.ir.types import I64, Array, DType, TensorType
from strop.ir.verify import MAX_NODES, check_count, check_type, output_types
from strop.ops import interpreter
from strop.ops.arithmetic import Cast
from strop.ops.base import normalized_axis
from strop.ops.movement import Broadcast, Reshape, Slice, Transpose, range_of, sliced_range
from strop.ops.sizes import MOST_SIZES, Ratio, SizeValues, applied, decided

_LARGEST_FOLD_BYTES = 256 << 20


def constant(data: Any, dtype: DType | None = None) -> Value:
    """A constant value. An array is not copied."""
    try:
        array = np.asarray(data, dtype)
    except OverflowError:
        raise InvalidModel(f"the constant {data} does not fit {dtype}") from None
    return Value(TensorType.of(array), array)


def blame(layers: Sequence[Layer]) -> None:
    """Have the first of these layers named for what is assumed about open sizes from now on."""
    if layers and (assumed := current_assumptions()):
        assumed.layer = layers[0].name


def _is_worth_folding(op: Op, inputs: Sequence[Value], types: Sequence[TensorType]) -> bool:
    """A result that is far larger than its inputs is left to the run, whose memory is checked before it is taken."""
    if holds_open_sizes(op):
        return False
    growth = sum(type_.nbytes for type_ in types) - 16 * sum(_held_bytes(value.data) for value in inputs)
    return isinstance(op, Broadcast) or growth <= _LARGEST_FOLD_BYTES


def _held_bytes(array: Any) -> int:
    return int(
        math.prod(size for size, stride in zip(array.shape, array.strides, strict=True) if stride) * array.itemsize
    )


class Builder:
    """Infers types as nodes are added, and computes at once any node whose inputs are all constant."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.counters: dict[Value, int] = {}
        """The integers that count the passes of a loop, each with a bound: it lies in [0, bound)."""
        self.in_loop = False
        self._layers: tuple[Layer, ...] = ()
        self._added = 0
        self._contents: dict[Value, Array] = {}

    def input(self, type_: TensorType, name: str = "") -> Value:
        check_type(type_)
        self.inputs.append(Value(type_, name=name))
        return self.inputs[-1]

    @contextmanager
    def layer(self, *layers: Layer) -> Iterator[None]:
        """Nodes added inside belong to these layers of the model, and refusals name the first."""
        outer, self._layers = self._layers, layers
        blame(layers)
        try:
            yield
        except (InvalidModel, Unsupported) as error:
            if outer or not layers:
                raise
            raise type(error)(f"layer {layers[0].name!r} ({layers[0].operator}): {error}") from None
        finally:
            self._layers = outer

    @contextmanager
    def looping(self) -> Iterator[int]:
        """Nodes added inside are meant for the body of a loop. Gives the number of the first."""
        outer, self.in_loop = self.in_loop, True
        try:
            yield len(self.nodes)
        finally:
            self.in_loop = outer

    def add_many(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        """Apply an operator and return all its outputs."""
        self._added += 1
        check_count(self._added, MAX_NODES, "operations once it is expanded")
        types = output_types(op, [value.type for value in inputs])
        known = [value.data for value in inputs if value.data is not None]
        if len(known) == len(inputs) and op.pure and _is_worth_folding(op, inputs, types):
            return tuple(map(constant, interpreter.apply(op, known)))
        contents = self._computed_sizes(op, inputs, types)
        if contents is not None and all(isinstance(item, int | float | Size) for item in contents.flat):
            return (self.sizes(contents, types[0].dtype),)
        node = Node(op, inputs, tuple(map(Value, types)), self._layers)
        for value in node.outputs:
            value.producer = node
        self.nodes.append(node)
        if contents is not None:
            self._contents[node.output] = contents
        return node.outputs

    def _computed_sizes(self, op: Op, inputs: Sequence[Value], types: Sequence[TensorType]) -> Array | None:
        """The result as an array of objects, if the inputs are small and hold only constants and open sizes."""
        if not inputs or any(value.data is None and self._held(value) is None for value in inputs):
            return None
        counts = [type_.size for type_ in (*types, *(value.type for value in inputs))]
        if (
            len(types) > 1
            or not all(surely(count >= 0) and surely(count <= MOST_SIZES) for count in counts)
            or holds_open_sizes(op)
        ):
            return None
        arrays = [value.data.astype(object) if (held := self._held(value)) is None else held for value in inputs]  # type: ignore[union-attr]
        return applied(op, [value.type for value in inputs], arrays)

    def _held(self, value: Value) -> Array | None:
        if value.producer and isinstance(op := value.producer.op, SizeValues):
            return size_array((Ratio(n) if op.dtype.kind == "f" and is_open(n) else n for n in op.values), op.shape)
        return self._contents.get(value)

    def sizes(self, sizes: Array | Sequence[int] | int, dtype: DType) -> Value:
        """A tensor of numbers and open sizes."""
        array = (
            sizes
            if isinstance(sizes, np.ndarray)
            else size_array(sizes, (-1,))
            if isinstance(sizes, Sequence)
            else size_array([sizes], ())
        )
        if not array.dtype.hasobject or not is_open(*array.flat):
            return constant(array, dtype)
        return self.add_many(SizeValues(dtype, array.shape, tuple(array.flat)))[0]

    def numbers_in(self, value: Value) -> list[Any] | None:
        """A tensor's elements, as numbers and open sizes. None if only a run can tell."""
        if value.data is not None:
            return list(value.data.ravel().tolist())
        numbers = [None] if (held := self._held(value)) is None else [*map(decided, held.flat)]
        return None if any(number is None for number in numbers) else numbers

    def add(self, op: Op, *inputs: Value | float) -> Value:
        """Apply an operator with one output. A Python number takes the type of the last tensor among the inputs."""
        dtype = next((value.dtype for value in reversed(inputs) if isinstance(value, Value)), None)
        (output,) = self.add_many(op, *(self._operand(value, dtype) for value in inputs))
        return output

    def _operand(self, value: Value | float, dtype: DType | None) -> Value:
        if isinstance(value, Size):
            return self.sizes(value, I64 if dtype is None else dtype)
        return value if isinstance(value, Value) else constant(value, dtype)

    def finish(self, outputs: Iterable[Value]) -> Graph:
        return Graph(list(self.inputs), list(outputs), list(self.nodes)).pruned()

    # The commonest operators, which add no node where they would change nothing.

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        """One size may be -1: whatever is left. If another size is 0, the axes that are not empty decide it."""
        sizes = tuple(size if is_open(size) else int(size) for size in shape)
        if sizes.count(-1) == 1 and maybe((rest := -math.prod(size for size in sizes if size != 0)) > 0):
            whole = math.prod(size for size in x.shape if size != 0) if 0 in sizes else x.type.size
            if is_open(rest) and exact_quotient(whole, rest) is None and not rest > 0:
                raise Specialise(dims_of(rest))  # to learn which axes are empty
            sizes = tuple(whole // rest if size == -1 else size for size in sizes)
        return x if sizes == x.shape else self.add(Reshape(sizes), x)

    def transpose(self, x: Value, axes: Iterable[int]) -> Value:
        order = tuple(normalized_axis(int(axis), x.rank) for axis in axes)
        return x if order == tuple(range(x.rank)) else self.add(Transpose(order), x)

    def slice(self, x: Value, slices: Sequence[slice]) -> Value:
        """Python's slicing of the leading axes."""
        whole = tuple(range_of(0, size) for size in x.shape)
        ranges = (*map(sliced_range, x.shape, slices), *whole[len(slices) :])
        return x if ranges == whole else self.add(Slice(ranges), x)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.add(Cast(dtype), x)
