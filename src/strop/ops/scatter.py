"""Writing elements at indices that are themselves a tensor. A negative index counts from the end."""

from dataclasses import dataclass

import numpy as np

from strop.errors import Error, require
from strop.ir.equating import assume_shapes_equal
from strop.ir.op import Op
from strop.ir.types import I32, I64, Array, TensorType
from strop.ops.reduction import UFUNCS, Combine


@dataclass(frozen=True)
class ScatterNd(Op):
    """A copy of the data, with updates at the coordinates in the last axis of the indices.

    Each update is combined with what is there. Without `combine` it replaces that, and the last one wins.
    """

    combine: Combine | None = None

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices, updates = inputs
        fits = indices.dtype in (I32, I64) and indices.shape and 0 < indices.shape[-1] <= len(x.shape)
        require(fits, f"{indices} does not hold coordinates in {x}")
        expected = TensorType(x.dtype, indices.shape[:-1] + x.shape[indices.shape[-1] :])
        require(
            updates.dtype == x.dtype and assume_shapes_equal(updates.shape, expected.shape),
            f"the updates must be {expected}, not {updates}",
        )
        return x

    def evaluate(self, *inputs: Array) -> Array:
        x, indices, updates = inputs
        sizes = np.array(x.shape[: indices.shape[-1]])
        if ((indices < -sizes) | (indices >= sizes)).any():
            raise Error(f"an index is out of range in a scatter into {list(x.shape)}; check the model's integer inputs")
        result, at = x.copy(), tuple(np.moveaxis(indices, -1, 0))
        if self.combine:
            UFUNCS[self.combine].at(result, at, updates)
        else:
            result[at] = updates
        return result
