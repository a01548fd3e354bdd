"""One type's bytes read as another of any width, such as a complex number as a pair of floats."""

from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir.op import Op
from strop.ir.types import Array, DType, TensorType


@dataclass(frozen=True)
class Reinterpret(Op):
    """The same bytes as another type. A wider one consumes the last axis, and a narrower one adds an axis."""

    to: DType

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        if x.dtype.itemsize > self.to.itemsize:
            return TensorType(self.to, (*x.shape, x.dtype.itemsize // self.to.itemsize))
        parts = self.to.itemsize // x.dtype.itemsize
        require(parts == 1 or x.shape[-1:] == (parts,), f"the last axis of {x} does not hold one {self.to}")
        return TensorType(self.to, x.shape if parts == 1 else x.shape[:-1])

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.ravel(x).view(self.to).reshape(self.infer(TensorType.of(x)).shape)
