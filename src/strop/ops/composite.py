"""Operators that stay whole in the graph, so that a backend can give each one kernel."""

from abc import abstractmethod

from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.types import Array
from strop.ops.builder import Builder, constant


class Composite(Op):
    """An operator with one output that simpler operators define. A backend that declines it is given those."""

    @abstractmethod
    def decompose(self, b: Builder, *inputs: Value) -> Value:
        """The output, built from operators that are not composite."""

    def evaluate(self, *inputs: Array) -> Array:
        result = self.decompose(Builder(), *map(constant, inputs)).data
        assert result is not None  # a builder computes at once whatever has constant inputs
        return result
