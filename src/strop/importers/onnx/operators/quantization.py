"""Conversion between floats and quantised values."""

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.onnx import narrow
from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.importers.onnx.operators import integers
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.tensors import element_type, is_computable, stored_type
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.types import F16, F32, I8, I16, U8, U16
from strop.ops.arithmetic import Clamp, Div
from strop.ops.base import normalized_axis
from strop.ops.recipes.dynamic_quantization import asymmetric_uint8
from strop.ops.recipes.resample import take


def _spread(b: NodeBuilder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, for the whole tensor, an axis or blocks along one, in a shape that broadcasts."""
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = normalized_axis(axis, x.rank)
    if block_size:
        return take(b, parameter, axis, np.arange(x.shape[axis]) // block_size)
    require(
        assume_shapes_equal(parameter.shape, (x.shape[axis],)), f"{parameter.type} does not fit axis {axis} of {x.type}"
    )
    return b.reshape(parameter, [-1 if i == axis else 1 for i in range(x.rank)])


@lowers("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = b.type_of(zero_point) if zero_point else stored_type(output_dtype) if output_dtype else U8
    if is_computable(dtype) and dtype not in (I8, U8, I16, U16):
        raise Unsupported(f"it quantises to {dtype}; Strop has integers of up to 16 bits, float8 and float4")
    x = b.cast(x, np.promote_types(element_type(precision) if precision else scale.dtype, F32))
    scale, zero_point = (
        _spread(b, scale, x, axis, block_size),
        zero_point and _spread(b, zero_point, x, axis, block_size),
    )
    if is_computable(dtype):
        return integers.quantize(b, x, scale, zero_point, dtype)
    if limits := narrow.INTEGER_RANGES.get(dtype.name):
        return b.holding(b.add(Clamp(*limits), integers.quantize(b, x, scale, zero_point, I8)), dtype)
    _check_no_offset(b, zero_point)
    return b.holding(narrow.rounded(b, b.add(Div(), x, b.cast(scale, x.dtype)), dtype, bool(saturate)), dtype)


def _check_no_offset(b: NodeBuilder, zero_point: Value | None) -> None:
    require(not zero_point or not b.known(zero_point).astype(F32).any(), "the zero point of floats must be zero")


@lowers("DequantizeLinear", "com.microsoft.DequantizeLinear", raw=True)
def dequantize_linear(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = stored_type(output_dtype) if output_dtype else b.type_of(scale)
    x, scale = b.computable(x), b.widened(b.computable(scale))
    if zero_point and x.dtype.kind == "f":
        _check_no_offset(b, zero_point)
        zero_point = None
    zero_point = zero_point and _spread(b, b.computable(zero_point), x, axis, block_size)
    real = b.dequantize(Quantized(x, _spread(b, scale, x, axis, block_size), zero_point))
    return b.restored(real, dtype) if dtype == F16 or not is_computable(dtype) else b.cast(real, dtype)


@lowers("DynamicQuantizeLinear")
def quantize_dynamically(b: NodeBuilder, x: Value) -> list[Value]:
    """Unlike the standard's function, this does not divide by zero when `x` is all zeros."""
    stored, scale, zero_point = asymmetric_uint8(b, x, range(x.rank))
    assert zero_point is not None
    return [stored, b.reshape(scale, ()), b.reshape(zero_point, ())]
