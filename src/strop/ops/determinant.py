"""The determinant."""

import numpy as np

from strop.errors import require
from strop.ir.equating import assume_equal
from strop.ir.op import Op
from strop.ir.types import F64, Array, TensorType


class Determinant(Op):
    """Of each square matrix in the last two axes."""

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        square = len(x.shape) >= 2 and assume_equal(*x.shape[-2:])
        require(square and x.dtype.kind == "f", f"{x} does not hold square matrices of floats")
        return TensorType(x.dtype, x.shape[:-2])

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.linalg.det(inputs[0].astype(F64)), inputs[0].dtype)
