"""ONNX Runtime's operators on weights that are quantised in blocks."""

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.importers.onnx.operators import matrices
from strop.importers.onnx.operators.shapes import expand_to
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.size import ceil_div
from strop.ir.types import I32, U8
from strop.ops.arithmetic import Add, Mul
from strop.ops.base import normalized_axis
from strop.ops.builder import constant
from strop.ops.gather import Gather
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.recipes import packing
from strop.ops.recipes.parts import slice_along

_INT8_ACCURACY = 4
_FLOAT4 = (0, 0.0625, 8, 12, 4, 6, 2, 3)
_NORMAL_FLOAT4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODE_BOOKS = {0: [sign * size / 12 for sign in (1, -1) for size in _FLOAT4], 1: _NORMAL_FLOAT4}
"""What the sixteen codes of bitsandbytes stand for, by `quant_type`."""


def _zero_points(b: NodeBuilder, packed: Value | None, scales: Value, bits: int) -> Value:
    """One for each scale, or one for all. Each row of them fills whole bytes."""
    if not packed:
        return constant(np.full((1,) * scales.rank, 2 ** (bits - 1)), U8)
    rows = b.reshape(packed, (*scales.shape[:-1], ceil_div(scales.shape[-1] * bits, 8)))
    return slice_along(b, packing.unpacked(b, rows, bits), scales.rank - 1, slice(scales.shape[-1]))


def _repeated(b: NodeBuilder, x: Value, axis: int, times: int, size: int) -> Value:
    """Each element `times` over along `axis`, which is then cut to `size`."""
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    require(count == ceil_div(size, times), f"{x.type} does not have a value for each {times} of {size} weights")
    copies = expand_to(b, b.reshape(x, (*before, count, 1, *after)), (*before, count, times, *after))
    return slice_along(b, b.reshape(copies, (*before, count * times, *after)), axis, slice(size))


@lowers("com.microsoft.MatMulNBits")
def packed_product(
    b: NodeBuilder,
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    b.choose("bits", bits, dict.fromkeys((2, 4, 8)))
    b.choose("weight_prepacked", weight_prepacked, {0: None})
    require(groups is None, "it has group indices, which ONNX Runtime has dropped")
    require(assume_shapes_equal(x.shape[-1:], (K,)), f"{x.type} does not have {K} columns")
    scales = b.reshape(scales, (N, -1))
    if zero_points and zero_points.dtype.kind == "f":  # ONNX Runtime then multiplies floats, whatever the level
        op, zero_points = QuantizedDense(bits, block_size), b.reshape(zero_points, scales.shape)
    else:
        op = QuantizedDense(bits, block_size, int8_input=accuracy_level == _INT8_ACCURACY)
        zero_points = _zero_points(b, zero_points, scales, bits)
    y = b.add(op, x, b.reshape(packed, (N, -1)), scales, zero_points)
    return b.add(Add(), y, bias) if bias else y


@lowers("com.microsoft.MatMulBnb4")
def code_book_product(
    b: NodeBuilder,
    x: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """Its codes are not evenly spaced, so the weights are expanded to floats. Blocks run on from row to row."""
    b.choose("transB", transB, {1: None})
    pairs = slice_along(b, packing.unpacked(b, b.reshape(packed, (-1, 1)), 4), 1, slice(None, None, -1))
    codes = slice_along(b, b.reshape(b.cast(pairs, I32), (-1,)), 0, slice(N * K))
    values = b.add(Gather(0), constant(b.choose("quant_type", quant_type, _CODE_BOOKS), x.dtype), codes)
    weights = b.add(Mul(), values, _repeated(b, b.reshape(scales, (-1,)), 0, block_size, N * K))
    return matrices.affine(b, x, b.reshape(weights, (N, K)), True, None)


@lowers("com.microsoft.GatherBlockQuantized", typed_as=(2,))
def gather_blocks(
    b: NodeBuilder,
    table: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """A table of uint8 holds fields of `bits` along its last axis. Any other is of 4-bit integers."""
    along, across = (normalized_axis(axis, table.rank) for axis in (gather_axis, quantize_axis))
    is_packed = table.dtype == U8
    if is_packed:
        b.choose("bits", bits, dict.fromkeys((2, 4, 8)))
        require(along == 0 != across == table.rank - 1, "bytes are gathered by their first axis, in blocks of the last")
        zero_points = _zero_points(b, zero_points, scales, bits)

    def real(stored: Value, scales: Value, zero_points: Value | None, axis: int) -> Value:
        def spread(x: Value) -> Value:
            return _repeated(b, x, axis, block_size, stored.shape[axis]) if x.rank else x

        return b.dequantize(Quantized(stored, spread(scales), zero_points and spread(zero_points)))

    def rows(x: Value) -> Value:
        return b.add(Gather(along), x, indices)

    if zero_points and zero_points.type.size == 1:
        zero_points = b.reshape(zero_points, ())
    if along == across:
        return rows(real(table, scales, zero_points, across))
    stored = packing.unpacked(b, rows(table), bits) if is_packed else rows(table)
    zero_points = zero_points and (rows(zero_points) if zero_points.rank else zero_points)
    return real(stored, rows(scales), zero_points, across + (indices.rank - 1) * (across > along))
