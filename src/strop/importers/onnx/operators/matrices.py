"""Matrix products: float and quantised."""

import functools
import math

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.importers.onnx.operators import integers
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.types import I32
from strop.ops.arithmetic import Add, Mul, Sub
from strop.ops.contraction import MatMul
from strop.ops.determinant import Determinant
from strop.ops.recipes import linear


@lowers("MatMul")
def product(b: NodeBuilder, x: Value, y: Value) -> Value:
    """NumPy's `matmul`."""
    return affine(b, x, y, False, None)


def affine(b: NodeBuilder, x: Value, y: Value, transposed: bool, bias: Value | None) -> Value:
    """`x` times `y`, which may be stored as its transpose, plus a bias."""
    if y.rank == 2 and (operands := integers.quantized_operands(b, x, y, axis=0 if transposed else 1)):
        first, second = operands
        weights = integers.centred(b, second.stored, second.zero_point)
        sums = _dense_sums(b, first.stored, first.zero_point, weights if transposed else b.transpose(weights, (1, 0)))
        return integers.scaled_sums(b, sums, first.scale, second.scale, bias)
    if y.rank == 2 and y.data is not None and y.dtype.kind == "f":
        result = linear.dense(b, x, y if transposed else b.transpose(y, (1, 0)))
    else:
        result = _general(b, x, b.transpose(y, (1, 0)) if transposed else y)
    return b.add(Add(), result, bias) if bias else result


def _general(b: NodeBuilder, x: Value, y: Value) -> Value:
    rows, columns = b.reshape(x, (1, *x.shape)) if x.rank == 1 else x, b.reshape(y, (*y.shape, 1)) if y.rank == 1 else y
    result = b.add(MatMul(), rows, columns)
    return b.reshape(result, (*result.shape[:-2], *x.shape[-2:-1], *(y.shape[-1:] if y.rank > 1 else ())))


def _dense_sums(b: NodeBuilder, x: Value, zero_point: Value | None, weights: Value) -> Value:
    if zero_point and zero_point.type.size > 1:
        x, zero_point = integers.centred(b, x, zero_point), None
    rows = b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    sums = integers.integer_sums(b, functools.partial(linear.dense, b), rows, zero_point, weights)
    return b.reshape(sums, (*x.shape[:-1], weights.shape[0]))


@lowers("Gemm")
def gemm(
    b: NodeBuilder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(x.rank and y.rank == 2, f"{x.type} and {y.type} have no matrix product")
    x = b.transpose(x, (*range(x.rank - 2), -1, -2)) if transA and x.rank > 1 else x
    bias = scaled(b, bias, beta) if bias and beta else None
    if alpha == 1:
        return affine(b, x, y, bool(transB), bias)
    result = scaled(b, affine(b, x, y, bool(transB), None), alpha)
    return b.add(Add(), result, bias) if bias else result


def scaled(b: NodeBuilder, x: Value, factor: float) -> Value:
    require(x.dtype.kind == "f" or factor.is_integer(), f"{x.dtype} cannot be scaled by {factor}")
    return x if factor == 1 else b.add(Mul(), x, factor)


def _per_row(b: NodeBuilder, parameter: Value) -> Value:
    return b.reshape(parameter, () if parameter.type.size == 1 else (-1, 1) if parameter.rank == 1 else parameter.shape)


def _per_column(b: NodeBuilder, parameter: Value) -> Value:
    return b.reshape(parameter, ()) if parameter.type.size == 1 else parameter


@lowers("MatMulInteger")
def integer_product(
    b: NodeBuilder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    x_zero, y_zero = x_zero and _per_row(b, x_zero), y_zero and _per_column(b, y_zero)
    if y.rank == 2:
        return _dense_sums(b, x, x_zero, b.transpose(integers.centred(b, y, y_zero), (1, 0)))
    x, y = (
        b.add(Sub(), b.cast(v, I32), b.cast(z, I32)) if z else b.cast(v, I32) for v, z in ((x, x_zero), (y, y_zero))
    )
    return _general(b, x, y)


def real_product(b: NodeBuilder, x: Quantized, y: Quantized, bias: Value | None = None) -> Value:
    """The product of two quantised matrices as real values. `bias` is added to the integer sums."""
    sums = integer_product(b, x.stored, y.stored, x.zero_point, y.zero_point)
    scale = b.add(Mul(), _per_row(b, x.scale), _per_column(b, y.scale))
    return b.dequantize(Quantized(b.add(Add(), sums, bias) if bias else sums, scale))


@lowers("QLinearMatMul")
def quantized_product(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    real = real_product(b, Quantized(x, x_scale, x_zero), Quantized(y, y_scale, y_zero))
    return integers.quantize(b, real, _per_row(b, scale), _per_row(b, zero))


@lowers("Det")
def determinant(b: NodeBuilder, x: Value) -> Value:
    return b.add(Determinant(), x)
