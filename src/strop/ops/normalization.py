"""Softmax and the norms, each of floats along one axis."""

import math
from dataclasses import dataclass

from strop.errors import require
from strop.ir.graph import Value
from strop.ir.size import bounds, larger
from strop.ir.types import TensorType
from strop.ops.arithmetic import Add, Div, Mul, Sub
from strop.ops.builder import Builder
from strop.ops.composite import Composite
from strop.ops.functions import Exp, Rsqrt
from strop.ops.reduction import Reduce


def finite_mean(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    """The mean along ascending axes. Terms are first scaled by a power of two, which keeps the sum of a mask finite."""
    count = larger(math.prod(x.shape[axis] for axis in axes), 1)
    share = 0.5 ** min(bounds(count)[1], 2**24).bit_length()
    total = b.add(Reduce("add", axes), b.add(Mul(), x, share))
    return b.add(Div(), total, b.add(Mul(), b.sizes(count, x.dtype), share))


@dataclass(frozen=True)
class AlongAxis(Composite):
    """Maps each line of a float tensor along `axis` to a line of the same length."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(x.dtype.kind == "f" and 0 <= self.axis < len(x.shape), f"{x} has no floats along axis {self.axis}")
        return x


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
        return finite_mean(b, x, (self.axis,))

    def factor(self, b: Builder, deviations: Value) -> Value:
        squares = b.add(Reduce("add", (self.axis,)), b.add(Mul(), deviations, deviations))
        return b.add(Rsqrt(), b.add(Add(), b.add(Div(), squares, larger(deviations.shape[self.axis], 1)), self.epsilon))
