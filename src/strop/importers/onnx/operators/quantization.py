"""Conversion between floats and quantised values."""

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.onnx.operators import integers
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.site import Quantized, Site
from strop.importers.onnx.tensors import element_type, is_computable
from strop.ir.graph import Value
from strop.ir.types import F16, F32, I8, I16, U8, U16
from strop.ops.arithmetic import Div, Equal, Maximum, Minimum, Neg, Select, Sub
from strop.ops.base import normalized_axis
from strop.ops.builder import constant
from strop.ops.recipes import statistics
from strop.ops.recipes.resample import take


def _spread(b: Site, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, for the whole tensor, an axis or blocks along one, in a shape that broadcasts."""
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = normalized_axis(axis, x.rank)
    if block_size:
        return take(b, parameter, axis, np.arange(x.shape[axis]) // block_size)
    require(parameter.shape == (x.shape[axis],), f"{parameter.type} does not fit axis {axis} of {x.type}")
    return b.reshape(parameter, [-1 if i == axis else 1 for i in range(x.rank)])


@lowers("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    b: Site,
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
    """`saturate` concerns only float8."""
    dtype = zero_point.dtype if zero_point else element_type(output_dtype) if output_dtype else U8
    if dtype not in (I8, U8, I16, U16):
        raise Unsupported(f"it quantises to {dtype}; Strop has 8-bit and 16-bit integers")
    x = b.cast(x, np.promote_types(element_type(precision) if precision else scale.dtype, F32))
    scale, zero_point = (
        _spread(b, scale, x, axis, block_size),
        zero_point and _spread(b, zero_point, x, axis, block_size),
    )
    return integers.quantize(b, x, scale, zero_point, dtype)


@lowers("DequantizeLinear", "com.microsoft.DequantizeLinear", raw=True)
def dequantize_linear(
    b: Site,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(output_dtype) if output_dtype else b.computable(scale).dtype
    x, scale = _unpacked(b, x), b.widened(_unpacked(b, scale))
    if zero_point and x.dtype.kind == "f":
        require(not b.known(zero_point).astype(F32).any(), f"the zero point of {zero_point.dtype} must be zero")
        zero_point = None
    zero_point = zero_point and _spread(b, _unpacked(b, zero_point), x, axis, block_size)
    real = b.dequantize(Quantized(x, _spread(b, scale, x, axis, block_size), zero_point))
    return b.narrowed(real) if dtype == F16 else b.cast(real, dtype)


def _unpacked(b: Site, x: Value) -> Value:
    """A constant of a type such as int4 or float8, in one that holds its values."""
    return x if is_computable(x.dtype) else constant(b.known(x).astype(I8 if "int" in x.dtype.name else F32))


@lowers("DynamicQuantizeLinear")
def quantize_dynamically(b: Site, x: Value) -> list[Value]:
    """Unlike the standard's function, this does not divide by zero when `x` is all zeros."""
    least = b.reshape(statistics.reduce(b, "min", x, range(x.rank)), ())
    greatest = b.reshape(statistics.reduce(b, "max", x, range(x.rank)), ())
    low = b.add(Minimum(), least, 0)
    span = b.add(Sub(), b.add(Maximum(), greatest, 0), low)
    scale = b.add(Select(), b.add(Equal(), span, 0), 1, b.add(Div(), span, 255))
    zero_point = integers.quantize(b, b.add(Neg(), low), scale, None)
    return [integers.quantize(b, x, scale, zero_point), scale, zero_point]
