"""Products by, and rows of, a constant matrix that the model would first turn into floats."""

from dataclasses import dataclass

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import matrices
from strop.ir.graph import Value
from strop.ir.types import F16, DType
from strop.ops.arithmetic import Add
from strop.ops.gather import Gather
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.recipes import packing
from strop.ops.recipes.parts import slice_along


@dataclass(frozen=True)
class PackedMatrix:
    """`parts` are the weights, and for integers their scales and zero points, as `QuantizedDense` takes them."""

    parts: tuple[Value, ...]
    bits: int
    block: int
    columns: int
    dtype: DType
    """The type that the model gives the matrix."""


def product(
    b: NodeBuilder,
    x: Value,
    _: None,
    bias: Value | None = None,
    *,
    matrix: PackedMatrix,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
) -> Value:
    """MatMul or Gemm. The matrix has a row for each output."""
    y = b.add(QuantizedDense(matrix.bits, matrix.block), b.transpose(x, (1, 0)) if transA else x, *matrix.parts)
    y = matrices.scaled(b, y, alpha)
    return b.add(Add(), y, matrices.scaled(b, bias, beta)) if bias and beta else y


def rows(b: NodeBuilder, _: None, indices: Value, *, matrix: PackedMatrix) -> Value:
    """Gather along the first axis."""
    stored, *parameters = matrix.parts
    stored = b.add(Gather(0), stored, indices)
    if matrix.bits == 16:
        return b.cast(stored, matrix.dtype)
    scales, zero_points = (
        b.reshape(x, x.shape[1:]) if x.shape[0] == 1 else b.add(Gather(0), x, indices) for x in parameters
    )
    real = packing.dequantized(b, packing.unpacked(b, stored, matrix.bits), scales, zero_points, matrix.block)
    real = slice_along(b, real, indices.rank, slice(matrix.columns))
    return b.narrowed(real) if matrix.dtype == F16 else real
