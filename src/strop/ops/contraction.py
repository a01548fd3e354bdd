"""Sums of products. Bias, activation and requantisation are separate element-wise nodes, which backends fuse."""

import math
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir import expr
from strop.ir.equating import assume_equal
from strop.ir.expr import Expr
from strop.ir.index import Index, variable
from strop.ir.types import F64, I8, I16, I32, I64, U8, Array, DType, TensorType
from strop.ops.base import Reader, Reduction, broadcast
from strop.ops.window import Window

_LONGEST_FLOAT32_SUM = 2048
"""NumPy takes longer sums in float64, since adding equal terms one after another could break the numeric contract."""


@dataclass(frozen=True)
class Conv(Reduction):
    """Convolves [batch, height, width, channels] with weights [outputs, height, width, channels / groups].

    Floats give floats. Integers give the exact sum of `(x - zero_point) * weight`, in int32 (int64 if `wide`), and
    padding adds nothing. Integer weights have no zero point: the importer subtracts it, widening to int16 if need be.
    A dense layer is a 1x1 convolution; a depthwise one has as many groups as channels.
    """

    window: Window
    groups: int = 1
    zero_point: int = 0
    wide: bool = False

    def _sum_type(self, x: DType) -> DType:
        return x if x.kind == "f" else I64 if self.wide else I32

    def infer(self, *inputs: TensorType) -> TensorType:
        x, w = inputs
        require(len(x.shape) == len(w.shape) == 4, f"a convolution takes tensors of rank 4, not {x} and {w}")
        fits = (
            self.groups > 0 and w.shape[1:3] == self.window.size and assume_equal(x.shape[3], w.shape[3] * self.groups)
        )
        require(fits and w.shape[0] % self.groups == 0, f"weights {w} in {self.groups} group(s) do not fit {x}")
        if x.dtype.kind == "f":
            require(w.dtype == x.dtype and not self.zero_point, f"a convolution cannot mix {x} and {w}")
        else:
            require({x.dtype, w.dtype} <= {I8, U8, I16}, f"a convolution cannot mix {x} and {w}")
            low, high = expr.limits(x.dtype)
            require(low <= self.zero_point <= high, f"the zero point {self.zero_point} does not fit {x.dtype}")
        return TensorType(self._sum_type(x.dtype), (x.shape[0], *self.window.output_shape(x), w.shape[0]))

    def macs(self, *inputs: TensorType) -> int:
        return self.infer(*inputs).size * math.prod(inputs[1].shape[1:])

    def evaluate(self, *inputs: Array) -> Array:
        x, w = inputs
        result = self.infer(TensorType.of(x), TensorType.of(w))
        integer = x.dtype.kind != "f"
        pixels, per_group = math.prod(result.shape[:3]), w.shape[0] // self.groups
        if integer and pixels == 1:  # one pixel does not repay a wider copy of the weights
            x = x.astype(I64) - self.zero_point
        elif integer or w.shape[3] > _LONGEST_FLOAT32_SUM:  # float64 holds integer sums exactly, and multiplies fast
            x, w = x.astype(F64) - self.zero_point, w.astype(F64)
        many_taps = math.prod(self.window.size) > _LONGEST_FLOAT32_SUM
        total = np.zeros((pixels, self.groups, per_group), F64 if many_taps else x.dtype)
        for (row, column), seen in self.window.taps(x, 0):
            seen = seen.reshape(pixels, self.groups, w.shape[3])
            weights = w[:, row, column].reshape(self.groups, per_group, w.shape[3])
            if w.shape[3] == 1:
                total += seen * weights[:, :, 0]
            elif x.dtype == I64:
                total += np.einsum("pgd,god->pgo", seen, weights)
            else:
                total += (seen.transpose(1, 0, 2) @ weights.transpose(0, 2, 1)).transpose(1, 0, 2)
        return (total.astype(I64) if integer else total).astype(result.dtype, copy=False).reshape(result.shape)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        x, w = inputs
        batch, *at, output = index
        dtype, depth = self._sum_type(x.type.dtype), variable("depth", w.shape[3])
        taps, source, guards = self.window.reach(at, x.shape[1:3])
        channel = output // (w.shape[0] // self.groups) * w.shape[3] + depth
        seen = expr.where(expr.holds(guards), x.at((batch, *source, channel), guards).cast(dtype) - self.zero_point, 0)
        return expr.reduce("add", (*taps, depth), seen * w.at((output, *taps, depth)).cast(dtype))


class MatMul(Reduction):
    """[..., m, k] times [..., k, n], of one type; the leading axes broadcast. For constant weights, use Conv."""

    def infer(self, *inputs: TensorType) -> TensorType:
        a, b = inputs
        fits = min(len(a.shape), len(b.shape)) >= 2 and assume_equal(a.shape[-1], b.shape[-2])
        require(fits and a.dtype == b.dtype and a.dtype.kind in "iuf", f"{a} and {b} have no matrix product")
        return TensorType(a.dtype, (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    def macs(self, *inputs: TensorType) -> int:
        return self.infer(*inputs).size * inputs[0].shape[-1]

    def evaluate(self, *inputs: Array) -> Array:
        a, b = inputs
        if a.dtype.kind == "f" and a.shape[-1] > _LONGEST_FLOAT32_SUM:
            return np.asarray(a.astype(F64) @ b.astype(F64), a.dtype)
        return np.asarray(a @ b)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        a, b = inputs
        *batch, row, column = index
        depth = variable("depth", a.shape[-1])
        product = a.broadcast_at((*batch, row, depth)) * b.broadcast_at((*batch, depth, column))
        return expr.reduce("add", (depth,), product)
