"""Adds rows to a buffer that has room for them, as a language model does to its cache of keys and values."""

from dataclasses import dataclass

from strop.ir.graph import Value
from strop.ir.types import TensorType
from strop.ops.builder import Builder
from strop.ops.composite import Composite
from strop.ops.movement import Concat, Slice, range_of
from strop.ops.sequence import AppendToCache


@dataclass(frozen=True)
class Append(Composite):
    """A buffer whose first `rows` rows hold a tensor, with the result of `joining` that tensor and the other inputs.

    The caller sees to it that the result fits. A kernel that finds the output and the buffer at one address writes
    only the rows that change.
    """

    joining: Concat | AppendToCache
    rows: int

    @property
    def axis(self) -> int:
        return self.joining.axis

    def held(self, buffer: TensorType) -> TensorType:
        return TensorType(buffer.dtype, (*buffer.shape[: self.axis], self.rows, *buffer.shape[self.axis + 1 :]))

    def infer(self, *inputs: TensorType) -> TensorType:
        self.joining.infer(self.held(inputs[0]), *inputs[1:])
        return inputs[0]

    def decompose(self, b: Builder, *inputs: Value) -> Value:
        buffer, axis = inputs[0], self.axis
        joined = b.add(self.joining, rows_of(b, buffer, axis, 0, self.rows), *inputs[1:])
        end = joined.shape[axis]
        return b.add(Concat(axis), joined, rows_of(b, buffer, axis, end, buffer.shape[axis] - end))


def rows_of(b: Builder, x: Value, axis: int, start: int, count: int) -> Value:
    ranges = (range_of(start, count) if i == axis else range_of(0, size) for i, size in enumerate(x.shape))
    return b.add(Slice(tuple(ranges)), x)
