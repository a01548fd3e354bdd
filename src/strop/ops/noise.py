"""Random numbers."""

from dataclasses import dataclass, field

import numpy as np

from strop.ir.op import Op
from strop.ir.types import Array, TensorType


@dataclass(frozen=True, eq=False)
class Noise(Op):
    """Fresh numbers at every run: standard normal, or uniform in [0, 1). It is never computed ahead, nor shared."""

    pure = False

    type: TensorType
    normal: bool
    generator: np.random.Generator = field(repr=False)

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.type

    def evaluate(self, *inputs: Array) -> Array:
        draw = self.generator.standard_normal if self.normal else self.generator.random
        return np.asarray(draw(self.type.shape, self.type.dtype))
