"""Convolutions, dense layers and matrix products."""

import functools
import math

from strop.errors import Unsupported, require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.packed import packed_product
from strop.importers.tflite.products import Product, add_bias, weight_scales, weighted
from strop.importers.tflite.quantized import activate, centred, fused_activation, requantized
from strop.importers.tflite.windows import empty_output
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.types import F32, I8, I16, I32, I64, Shape
from strop.ops.arithmetic import Mul, Sub
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv, MatMul
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.recipes.dynamic_quantization import asymmetric_int8, symmetric_int8
from strop.ops.recipes.linear import convolution, dense, transposed_convolution
from strop.ops.window import Window

_LARGE_HALVES_BYTES = 1 << 19
"""Smaller float16 weights stay in a core's cache even as float32, so they are widened once, at load."""


def operands(call: Call, source: int, rank: int) -> tuple[Value, Value]:
    x, weights = call.input(source), call.input(1)
    fits = x.rank == weights.rank == rank and weights.type.size > 0
    require(fits, f"it takes an input and weights of rank {rank}, not {x.type} and {weights.type}")
    return x, weights


def convolution_window(call: Call, size: Shape, spatial: Shape) -> Window:
    options, axes = call.options, "dhw"[-len(size) :]
    strides = tuple(options[f"stride_{axis}"] for axis in axes)
    window = Window.valid(size, strides, tuple(options.get(f"dilation_{axis}_factor", 1) for axis in axes))
    return window.same(spatial) if options["padding"] == "SAME" else window


@lowers("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def convolve(call: Call) -> Value:
    x, weights = operands(call, 0, 5 if call.kind == "CONV_3D" else 4)
    if call.kind == "DEPTHWISE_CONV_2D":
        weights = call.b.transpose(weights, (3, 1, 2, 0))
    elif call.kind == "CONV_3D":
        weights = call.b.transpose(weights, (4, 0, 1, 2, 3))
    window = convolution_window(call, weights.shape[1:-1], x.shape[1:-1])
    groups = max(int(x.shape[-1]) // int(weights.shape[-1]), 1)
    if empty := empty_output(call, window, x, weights.shape[0]):
        return empty

    def product(x: Value, weights: Value, zero_point: int, wide: bool) -> Value:
        return convolution(call.b, Conv(window, groups, zero_point, wide), x, weights)

    quantization = call.tensor(1).quantization
    per_channel = call.kind == "DEPTHWISE_CONV_2D" or bool(quantization and len(set(quantization.scales)) > 1)
    return weighted(call, product, x, weights, call.optional(2), asymmetric=per_channel)


def transposed(b: Builder, window: Window, spatial: Shape) -> Product:
    return lambda x, w, zero, wide: transposed_convolution(b, Conv(window, 1, zero, wide), x, w, spatial)


@lowers("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_convolve(call: Call) -> Value:
    rank = 4 if call.kind == "TRANSPOSE_CONV" else 5
    spatial = tuple(call.integers(0, rank)[1:-1])
    x, weights = operands(call, 2, rank)
    if rank == 5:
        weights = call.b.transpose(weights, (3, 0, 1, 2, 4))
    product = transposed(call.b, convolution_window(call, weights.shape[1:-1], spatial), spatial)
    return weighted(call, product, x, weights, call.optional(3), source=2, asymmetric=True)


@lowers("FULLY_CONNECTED")
def fully_connected(call: Call) -> Value:
    b, x, weights, options = call.b, call.input(0), call.input(1), call.options
    if options["weights_format"] or options["quant_spec"]:
        raise Unsupported("its weights are in a private layout; convert the model again with the default one")
    tensor, asymmetric = call.tensor(1), options["asymmetric_quantize_inputs"]
    depth = tensor.shape[1] if tensor.packing else weights.shape[1] if weights.rank == 2 else 0
    require(
        depth > 0 and assume_equal(x.type.size // depth * depth, x.type.size),
        f"the weights {weights.type} do not fit {x.type}",
    )
    rows, total = b.reshape(x, (x.type.size // depth, depth)), None
    if tensor.packing:
        total = packed_product(b, rows, weights, tensor.packing, asymmetric)
    elif tensor.halves is not None and tensor.halves.nbytes >= _LARGE_HALVES_BYTES and x.dtype == F32:
        total = b.add(QuantizedDense(16), rows, constant(tensor.halves))
    if total:
        result = activate(b, add_bias(b, total, call.optional(2)), fused_activation(call))
    else:
        result = weighted(call, functools.partial(dense, b), rows, weights, call.optional(2), asymmetric=asymmetric)
    return b.reshape(result, (*x.shape[:-1], weights.shape[0])) if options["keep_num_dims"] else result


@lowers("BATCH_MATMUL")
def batch_matmul(call: Call) -> Value:
    b, left, right = call.b, call.input(0), call.input(1)
    require(min(left.rank, right.rank) >= 2, f"{left.type} and {right.type} are not matrices")

    def flipped(x: Value) -> Value:
        return b.transpose(x, (*range(x.rank - 2), -1, -2))

    left = flipped(left) if call.options["adj_x"] else left
    right = flipped(right) if call.options["adj_y"] else right
    require(assume_equal(left.shape[-1], right.shape[-2]), f"{left.type} and {right.type} have no matrix product")
    if right.data is not None and math.prod(right.shape[:-2]) == 1 and call.output.dtype != I32:
        rows = b.reshape(left, (math.prod(left.shape[:-1]), left.shape[-1]))
        weights, asymmetric = flipped(b.reshape(right, right.shape[-2:])), call.options["asymmetric_quantize_inputs"]
        result = weighted(call, functools.partial(dense, b), rows, weights, None, asymmetric=asymmetric)
        return b.reshape(result, (*(1,) * (right.rank - left.rank), *left.shape[:-1], right.shape[-1]))
    if left.dtype.kind == "f":
        return b.add(MatMul(), left, right) if right.dtype.kind == "f" else _dynamic_range_matmul(call, left, right)
    if call.output.dtype == I32:
        return b.add(MatMul(), b.cast(left, I32), b.cast(right, I32))
    dtype = I64 if left.dtype == I16 else I32
    total = b.add(MatMul(), *(centred(b, x, call.scaling(i).zero_point, dtype) for i, x in enumerate((left, right))))
    ratio = call.scaling(0).scale * call.scaling(1).scale / call.result.scale
    return requantized(b, total, ratio, call.result)


def _dynamic_range_matmul(call: Call, left: Value, right: Value) -> Value:
    """Float rows, each quantised by its own range, times int8 matrices that are a stack or arrive at run time."""
    b, scales = call.b, weight_scales(call.tensor(1), right.shape[-1])
    require(right.dtype == I8, f"floats cannot be multiplied by {right.dtype}")
    levels = (asymmetric_int8 if call.options["asymmetric_quantize_inputs"] else symmetric_int8)(b, left, [-1])
    rows = b.cast(levels.stored, I32)
    if levels.zero_point is not None:
        rows = b.add(Sub(), rows, b.cast(levels.zero_point, I32))
    total = b.add(MatMul(), rows, b.cast(right, I32))
    return b.add(Mul(), b.cast(total, F32), b.add(Mul(), levels.scale, constant(scales, F32)))
