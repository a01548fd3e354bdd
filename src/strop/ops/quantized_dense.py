"""A dense layer whose weights stay as small as the model stores them."""

import math
from dataclasses import dataclass

from strop.errors import require
from strop.ir.graph import Value
from strop.ir.size import ceil_div
from strop.ir.types import F16, I8, U8, TensorType
from strop.ops.arithmetic import Abs, Div, Equal, Mul, Select
from strop.ops.base import broadcast
from strop.ops.builder import Builder, constant
from strop.ops.composite import Composite
from strop.ops.functions import Round
from strop.ops.movement import Pad
from strop.ops.recipes import linear, packing
from strop.ops.reduction import Reduce


@dataclass(frozen=True)
class QuantizedDense(Composite):
    """Floats [..., depth] times weights that have a row for each output. The bias is a separate node.

    With 16 `bits`, the only other input is the float16 weights [outputs, depth].

    With 2, 4 or 8, the inputs are x, weights, scales and zero points. A row of weights is bytes that hold whole blocks
    of `block` integers, lowest bits first, and signed if the bytes are int8. The last block may run past `depth`. A
    weight is `(integer - zero_point) * scale`. Scales have the type of x, and zero points are bytes or floats. Both
    have rank 2 and broadcast to [outputs, blocks]. Weights that are quantised per channel have one block.

    With `int8_input`, the model asks for integer products: each block of x is first rounded to whole multiples of 1/127
    of its greatest magnitude.
    """

    bits: int
    block: int = 0
    int8_input: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        x, weights, *parameters = inputs
        require(x.shape and x.dtype.kind == "f" and len(weights.shape) == 2, f"weights {weights} cannot apply to {x}")
        (outputs, columns), depth = weights.shape, x.shape[-1]
        if self.bits == 16:
            require(weights.dtype == F16 and columns == depth and not parameters, f"weights {weights} do not fit {x}")
        else:
            scales, zero_points = parameters
            require(self.bits in (2, 4, 8) and self.block > 0, f"{self.bits} bits cannot be in blocks of {self.block}")
            grid = (outputs, ceil_div(depth, self.block))
            fits = weights.dtype in (I8, U8) and columns * 8 == grid[1] * self.block * self.bits
            require(fits, f"weights {weights} of {self.bits} bits in blocks of {self.block} do not fit {x}")
            fits = all(len(p.shape) == 2 and broadcast(p.shape, grid) == grid for p in parameters)
            require(fits and scales.dtype == x.dtype, f"scales {scales} and zero points {zero_points} do not fit {x}")
        return TensorType(x.dtype, (*x.shape[:-1], outputs))

    def macs(self, *inputs: TensorType) -> int:
        return math.prod(inputs[0].shape) * inputs[1].shape[0]

    def decompose(self, b: Builder, *inputs: Value) -> Value:
        x, weights, *parameters = inputs
        if self.bits == 16:
            return linear.dense(b, x, b.cast(weights, x.dtype))
        scales, zero_points = parameters
        real = packing.dequantized(b, packing.unpacked(b, weights, self.bits), scales, zero_points, self.block)
        if excess := real.shape[1] - x.shape[-1]:
            x = b.add(Pad(((0, 0),) * (x.rank - 1) + ((0, excess),)), x, constant(0, x.dtype))
        return linear.dense(b, self.rounded(b, x) if self.int8_input else x, real)

    def rounded(self, b: Builder, x: Value) -> Value:
        blocks = b.reshape(x, (*x.shape[:-1], x.shape[-1] // self.block, self.block))
        reach = b.add(Reduce("max", (x.rank,)), b.add(Abs(), blocks))
        step = b.add(Div(), reach, 127)
        steps = b.add(Round(), b.add(Div(), blocks, b.add(Select(), b.add(Equal(), step, 0), 1, step)))
        return b.reshape(b.add(Mul(), steps, step), x.shape)
