import numpy as np
import pytest

from tests.support.tflite_cases import Fed, assert_gives, check, fed, noise, one_operator, scaling
from tests.support.tflite_writer import run_litert

TYPES = ["float32", "int8", "uint8", "int16"]
WINDOW = {"filter_height": 3, "filter_width": 2, "stride_h": 2, "stride_w": 1}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("operator", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pooling(operator, dtype):
    check(operator, fed((2, 7, 8, 5), dtype), padding="SAME", **WINDOW)
    check(operator, fed((2, 7, 8, 5), dtype), padding="VALID", fused_activation_function="RELU_N1_TO_1", **WINDOW)


def test_l2_pooling():
    check("L2_POOL_2D", fed((2, 7, 8, 5)), **WINDOW)


@pytest.mark.parametrize(("operator", "combine"), [("MaxPool3D", np.max), ("AveragePool3D", np.mean)])
def test_pooling_a_volume(operator, combine):
    x, window = fed((2, 4, 6, 3, 5)), [1, 2, 3, 1, 1]
    data, inputs = one_operator(operator, x, data_format="NDHWC", padding="VALID", ksize=window, strides=window)
    assert_gives(data, inputs, [combine(x.array.reshape(2, 2, 2, 2, 3, 3, 5), axis=(2, 4))])


@pytest.mark.parametrize("dtype", [*TYPES, "int32"])
@pytest.mark.parametrize("operator", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
def test_reduction(operator, dtype):
    x = fed((3, 5, 7, 11), dtype)
    result = scaling(dtype, 5.3 if operator == "MEAN" else 41, -9) if operator in ("MEAN", "SUM") else None
    check(operator, x, [1, 2], keep_dims=True, quantization=result)
    check(operator, x, [-1, 0, 0])


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8", "int16"])
def test_product(dtype):
    check("REDUCE_PROD", fed((3, 50, 2), dtype, 4), [0], quantization=scaling(dtype, 9, 4))


def test_reductions_of_bool_and_of_nothing():
    for operator in ("REDUCE_ANY", "REDUCE_ALL"):
        check(operator, Fed(noise((9, 2), "bool")), [1])
    check("SUM", fed((2, 3)), [])
    check("MEAN", fed((2, 3)), [0, 1])


@pytest.mark.parametrize("operator", ["ARG_MAX", "ARG_MIN"])
def test_position_of_extreme(operator):
    check(operator, fed((3, 5, 7)), [1], dtype="int64", output_type=4)
    check(operator, Fed(noise((4, 50), "int8") // 32, (1.0, 0)), -1, dtype="int32", output_type=2)


@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
def test_cumulative_sum(exclusive, reverse):
    check("CUMSUM", fed((3, 5, 2)), 1, exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize("types", ["float32", "int8", "uint8", "int16", "int8 int16"])
def test_softmax(types):
    dtype, result = types.split()[0], types.split()[-1]
    scales = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0), "int8 int16": (2**-16, -32768)}
    for span, beta in ((2.0, 1.0), (17.0, 0.7), (90.0, 1.0)):
        check("SOFTMAX", fed((40, 3, 21), dtype, span), beta=beta, dtype=result, quantization=scales.get(types))


@pytest.mark.parametrize("length", [600, 5000])
def test_quantized_softmax_of_many_equal_values_is_its_true_value(length):
    """Past 511, LiteRT's own shift is undefined."""
    data, inputs = one_operator("SOFTMAX", Fed(np.zeros((1, length), "uint8"), (0.1, 0)), quantization=(1 / 256, 0))
    assert_gives(data, inputs, [np.zeros((1, length), "uint8")])


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_log_softmax(dtype):
    for span in (2.0, 17.0, 90.0):
        result = None if dtype == "float32" else (1 / 16, np.iinfo(dtype).max)
        check("LOG_SOFTMAX", fed((200, 11), dtype, span), quantization=result)


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_l2_normalization(dtype):
    x = fed((1, 9, 20, 7), dtype)
    x.array[0, 0, 0] = x.quantization[1] if x.quantization else 0
    check("L2_NORMALIZATION", x, quantization=scaling(dtype, 255 / 128))


def test_local_response_normalization():
    """The oracle is LiteRT's default kernel: its reference one drops the window's last channel."""
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    data, inputs = one_operator("LOCAL_RESPONSE_NORMALIZATION", fed((1, 2, 3, 9)), **options)
    assert_gives(data, inputs, run_litert(data, inputs, reference=False))


@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
@pytest.mark.parametrize("dtype", TYPES)
def test_bilinear_resize(dtype, mode):
    for size in ([17, 10], [3, 1], [7, 12]):
        check("RESIZE_BILINEAR", fed((2, 7, 5, 9), dtype), size, **mode)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("half_pixel_centers", [False, True])
def test_nearest_resize(align_corners, half_pixel_centers):
    for size in ([17, 10], [3, 1]):
        options = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        check("RESIZE_NEAREST_NEIGHBOR", fed((2, 7, 5, 3), "uint8"), size, **options)
