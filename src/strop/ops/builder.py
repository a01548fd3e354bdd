"""Builds a graph one checked operator at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from strop.errors import InvalidModel, Unsupported
from strop.ir.graph import Graph, Layer, Node, Value
from strop.ir.op import Op
from strop.ir.types import DType, TensorType
from strop.ir.verify import MAX_NODES, check_count, check_type, output_types
from strop.ops import interpreter
from strop.ops.arithmetic import Cast
from strop.ops.base import normalized_axis
from strop.ops.movement import Reshape, Slice, Transpose


def constant(data: Any, dtype: DType | None = None) -> Value:
    """A constant value. An array is not copied."""
    try:
        array = np.asarray(data, dtype)
    except OverflowError:
        raise InvalidModel(f"the constant {data} does not fit {dtype}") from None
    return Value(TensorType.of(array), array)


class Builder:
    """Infers types as nodes are added, and computes at once any node whose inputs are all constant."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self._layers: tuple[Layer, ...] = ()
        self._added = 0

    def input(self, type_: TensorType, name: str = "") -> Value:
        check_type(type_)
        self.inputs.append(Value(type_, name=name))
        return self.inputs[-1]

    @contextmanager
    def layer(self, *layers: Layer) -> Iterator[None]:
        """Nodes added inside belong to these layers of the model, and refusals name the first."""
        outer, self._layers = self._layers, layers
        try:
            yield
        except (InvalidModel, Unsupported) as error:
            if outer or not layers:
                raise
            raise type(error)(f"layer {layers[0].name!r} ({layers[0].operator}): {error}") from None
        finally:
            self._layers = outer

    def add_many(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        """Apply an operator and return all its outputs."""
        self._added += 1
        check_count(self._added, MAX_NODES, "operations once it is expanded")
        types = output_types(op, [value.type for value in inputs])
        known = [value.data for value in inputs if value.data is not None]
        if len(known) == len(inputs) and op.pure:
            return tuple(map(constant, interpreter.apply(op, known)))
        node = Node(op, inputs, tuple(map(Value, types)), self._layers)
        for value in node.outputs:
            value.producer = node
        self.nodes.append(node)
        return node.outputs

    def add(self, op: Op, *inputs: Value | float) -> Value:
        """Apply an operator with one output. A Python number takes the type of the last tensor among the inputs."""
        dtype = next((value.dtype for value in reversed(inputs) if isinstance(value, Value)), None)
        (output,) = self.add_many(op, *(v if isinstance(v, Value) else constant(v, dtype) for v in inputs))
        return output

    def finish(self, outputs: Iterable[Value]) -> Graph:
        return Graph(list(self.inputs), list(outputs), list(self.nodes)).pruned()

    # The commonest operators, which add no node where they would change nothing.

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        """One size may be -1: whatever is left. If another size is 0, the axes that are not empty decide it."""
        sizes = tuple(map(int, shape))
        if sizes.count(-1) == 1 and (rest := -math.prod(filter(None, sizes))) > 0:
            whole = math.prod(filter(None, x.shape)) if 0 in sizes else x.type.size
            sizes = tuple(whole // rest if size == -1 else size for size in sizes)
        return x if sizes == x.shape else self.add(Reshape(sizes), x)

    def transpose(self, x: Value, axes: Iterable[int]) -> Value:
        order = tuple(normalized_axis(int(axis), x.rank) for axis in axes)
        return x if order == tuple(range(x.rank)) else self.add(Transpose(order), x)

    def slice(self, x: Value, slices: Sequence[slice]) -> Value:
        """Python's slicing of the leading axes."""
        whole = tuple(map(range, x.shape))
        ranges = (*(axis[part] for axis, part in zip(whole, slices, strict=False)), *whole[len(slices) :])
        return x if ranges == whole else self.add(Slice(ranges), x)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.add(Cast(dtype), x)
