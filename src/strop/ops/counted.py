"""Operators whose output has a size that depends on data, in two halves of known sizes."""

from abc import abstractmethod
from collections.abc import Sequence

from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ops.builder import Builder
from strop.ops.movement import Slice, range_of


class Counted(Op):
    """Its first half ends a region, and its second begins the next, in which the count is a dimension."""

    @abstractmethod
    def search(self, b: Builder, *inputs: Value) -> Sequence[Value]:
        """A count, as int64 [1], and then what `result` needs. No input is a scalar or empty, but for settings."""

    @abstractmethod
    def result(self, b: Builder, count: int, *found: Value) -> Value:
        """The operator's output."""


def leading(b: Builder, x: Value, count: int) -> Value:
    """The first `count` rows of a tensor that is known to have as many."""
    return b.add(Slice((range_of(0, count), *(range_of(0, size) for size in x.shape[1:]))), x)
