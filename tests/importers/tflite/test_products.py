import numpy as np
import pytest

from tests.support.tflite_cases import Fed, Stored, check, fed, noise, scaling

FORMATS = ["float", "int8", "int8 per-channel", "uint8", "int16", "int16 narrow-bias", "int16 no-bias"]
HYBRID = ["hybrid", "hybrid per-channel"]
WINDOWS = [
    {"padding": "SAME", "stride_h": 2, "fused_activation_function": "RELU6"},
    {"padding": "VALID", "stride_w": 3, "dilation_h_factor": 2},
]


def layer(format_, x_shape, weight_shape, axis=0):
    """The input, weights and bias of a layer, and its output's quantisation."""
    dtype, channels = format_.split()[0].replace("hybrid", "float").replace("float", "float32"), weight_shape[axis]
    x = fed(x_shape, dtype, 5.3, -20)
    if format_ == "float":
        return x, noise(weight_shape), noise((channels,)), None
    by_channel = "per-channel" in format_ or dtype == "int16"
    scales = np.linspace(0.001, 0.003, channels) if by_channel else 0.0021
    levels = noise(weight_shape, "uint8") if dtype == "uint8" else np.maximum(noise(weight_shape, "int8"), -127)
    weights = Stored(levels, (scales, 119 if dtype == "uint8" else 0, axis))
    if dtype == "float32":
        return x, weights, noise((channels,)), None
    bias = noise((channels,), "int64" if format_ == "int16" else "int32") * 37
    stored = None if "no-bias" in format_ else Stored(bias, (scales * x.quantization[0], 0))
    return x, weights, stored, scaling(dtype, 7.1, 11)


@pytest.mark.parametrize("window", WINDOWS, ids=["same", "valid"])
@pytest.mark.parametrize("format_", FORMATS[:-1] + HYBRID)
def test_convolution(format_, window):
    x, weights, bias, result = layer(format_, (2, 9, 11, 5), (7, 3, 2, 5))
    check("CONV_2D", x, weights, bias, quantization=result, **window)


@pytest.mark.parametrize("format_", ["float", "int8 per-channel"])
def test_grouped_convolution(format_):
    x, weights, bias, result = layer(format_, (1, 6, 6, 6), (4, 3, 3, 3))
    check("CONV_2D", x, weights, bias, quantization=result)


@pytest.mark.parametrize(("window", "multiplier"), [(WINDOWS[0], 1), (WINDOWS[1], 2)], ids=["same", "valid"])
@pytest.mark.parametrize("format_", FORMATS[:-2] + HYBRID[1:])
def test_depthwise_convolution(format_, window, multiplier):
    x, weights, bias, result = layer(format_, (2, 9, 11, 5), (1, 3, 2, 5 * multiplier), axis=3)
    check("DEPTHWISE_CONV_2D", x, weights, bias, quantization=result, depth_multiplier=multiplier, **window)


@pytest.mark.parametrize(("padding", "size"), [("SAME", (8, 14)), ("VALID", (9, 15))])
@pytest.mark.parametrize("format_", FORMATS + HYBRID[1:])
def test_transposed_convolution(format_, padding, size):
    x, weights, bias, result = layer(format_, (2, 4, 5, 3), (6, 3, 2, 3))
    options = {"padding": padding, "stride_h": 2, "stride_w": 3, "fused_activation_function": "RELU"}
    check(
        "TRANSPOSE_CONV",
        [2, *size, 6],
        weights,
        x,
        *[bias][: bias is not None],
        dtype=x.array.dtype,
        quantization=result,
        **options,
    )


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_three_dimensional_convolutions(padding):
    options = {"padding": padding, "stride_d": 2, "stride_w": 3}
    check("CONV_3D", fed((2, 5, 6, 7, 3)), noise((2, 3, 2, 3, 4)), noise((4,)), dilation_h_factor=2, **options)
    shape = [2, 6, 4 if padding == "SAME" else 6, 6, 4]
    check("CONV_3D_TRANSPOSE", shape, noise((2, 3, 3, 4, 3)), fed((2, 3, 4, 2, 3)), dtype="float32", **options)


@pytest.mark.parametrize("format_", FORMATS + HYBRID)
def test_fully_connected(format_):
    x, weights, bias, result = layer(format_, (20, 3, 33), (19, 33))
    check("FULLY_CONNECTED", x, weights, bias, quantization=result, fused_activation_function="RELU")
    check("FULLY_CONNECTED", x, weights, bias, quantization=result, keep_num_dims=True, asymmetric_quantize_inputs=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_fully_connected_ties(dtype):
    x = Fed(np.arange(-50, 50).reshape(-1, 1).astype(dtype), (1.0, 0))
    weights = Stored(np.ones((1, 1), "uint8" if dtype == "uint8" else "int8"), (1.0, 0))
    check("FULLY_CONNECTED", x, weights, None, quantization=(4.0, 0))


@pytest.mark.parametrize("format_", ["float", "uint8", "int8"])
def test_weights_that_arrive_at_run_time(format_):
    x, weights, bias, result = layer(format_, (3, 8), (5, 8))
    arriving = Fed(weights) if format_ == "float" else Fed(weights.array, weights.quantization)
    check("FULLY_CONNECTED", x, arriving, bias, quantization=result)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_batch_matmul(dtype, adjoint):
    left, right = fed((2, 1, 7, 7), dtype, 3.1), fed((3, 5, 7) if adjoint else (3, 7, 5), dtype, 2.3, -9)
    options = {"adj_x": adjoint, "adj_y": adjoint, "quantization": scaling(dtype, 9.1, 5)}
    check("BATCH_MATMUL", left, right, **options)
    check("BATCH_MATMUL", left, Stored(right.array[0], right.quantization), **options)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_batch_matmul_with_dynamic_range(asymmetric):
    check(
        "BATCH_MATMUL", fed((2, 4, 9)), Stored(noise((9, 5), "int8"), (0.01, 0)), asymmetric_quantize_inputs=asymmetric
    )


@pytest.mark.parametrize("kind", [Stored, Fed])
@pytest.mark.parametrize(("asymmetric", "adjoint"), [(False, False), (True, False), (False, True)])
def test_dynamic_range_matmul_by_a_stack(kind, asymmetric, adjoint):
    stack = kind(noise((3, 9, 9), "int8"), (0.01, 0))
    check("BATCH_MATMUL", fed((3, 9, 9)), stack, asymmetric_quantize_inputs=asymmetric, adj_x=adjoint, adj_y=adjoint)


def test_batch_matmul_to_int32():
    check("BATCH_MATMUL", fed((2, 4, 9), "int8"), fed((9, 5), "int8"), dtype="int32", quantization=(0.1, 0))


def test_dynamic_range_of_zeros():
    _, weights, bias, _ = layer("hybrid", (2, 8), (5, 8))
    for asymmetric in (False, True):
        check("FULLY_CONNECTED", Fed(np.zeros((2, 8), "float32")), weights, bias, asymmetric_quantize_inputs=asymmetric)
