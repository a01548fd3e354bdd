"""Softmax and the norms, each of floats along one axis."""

from dataclasses import dataclass

from strop.errors import require
from strop.ir.graph import Value
from strop.ir.types import TensorType
from strop.ops.arithmetic import Add, Div, Mul, Sub
from strop.ops.builder import Builder
from strop.ops.composite import Composite
from strop.ops.functions import Exp, Rsqrt
from strop.ops.reduction import Reduce


@dataclass(frozen=True)
class AlongAxis(Composite):
    """Maps each line of a float tensor along `axis` to a line of the same length."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(x.dtype.kind == "f" and 0 <= self.axis < len(x.shape), f"{x} has no floats along axis {self.axis}")
        return x


@dataclass(frozen=True)
class Softmax(AlongAxis):
    def decompose(self, b: Builder, *inputs: Value) -> Value:
        (x,) = inputs
        powers = b.add(Exp(), b.add(Sub(), x, b.add(Reduce("max", (self.axis,)), x)))
        return b.add(Mul(), powers, b.add(Div(), 1, b.add(Reduce("add", (self.axis,)), powers)))


@dataclass(frozen=True)
class Norm(AlongAxis):
    """Layer normalisation if `centred`, otherwise RMS normalisation: `x / sqrt(mean(x * x) + epsilon)`.

    The gain and the shift are separate element-wise nodes, as a convolution's bias is.
    """

    epsilon: float
    centred: bool

    def decompose(self, b: Builder, *inputs: Value) -> Value:
        (x,) = inputs
        deviations = b.add(Sub(), x, self.mean(b, x)) if self.centred else x
        return b.add(Mul(), deviations, self.factor(b, deviations))

    def mean(self, b: Builder, x: Value) -> Value:
        count = x.shape[self.axis] or 1
        share = 0.5 ** int(count).bit_length()  # a power of two changes no digit, and keeps the sum of a mask finite
        return b.add(Div(), b.add(Reduce("add", (self.axis,)), b.add(Mul(), x, share)), count * share)

    def factor(self, b: Builder, deviations: Value) -> Value:
        squares = b.add(Reduce("add", (self.axis,)), b.add(Mul(), deviations, deviations))
        return b.add(Rsqrt(), b.add(Add(), b.add(Div(), squares, deviations.shape[self.axis] or 1), self.epsilon))
