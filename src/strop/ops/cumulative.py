"""Running sums and products."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from strop.errors import require
from strop.ir.op import Op
from strop.ir.types import Array, TensorType
from strop.ops.reduction import UFUNCS


@dataclass(frozen=True)
class Cumulative(Op):
    """Each element combined with those before it along `axis`, or after it if `reverse`; `exclusive` leaves it out."""

    combine: Literal["add", "mul"]
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(0 <= self.axis < len(x.shape) and x.dtype.kind in "iuf", f"cannot accumulate {x} along {self.axis}")
        return x

    def evaluate(self, *inputs: Array) -> Array:
        combine, direction = UFUNCS[self.combine], -1 if self.reverse else 1
        x = np.moveaxis(inputs[0], self.axis, 0)[::direction]
        running = combine.accumulate(x, 0, x.dtype)
        if self.exclusive:
            running = np.concatenate((np.full_like(x[:1], combine.identity), running[:-1]))
        return np.moveaxis(running[::direction], 0, self.axis)
