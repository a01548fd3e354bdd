"""Scales that vanish or are huge, and windows that do not fit."""

import numpy as np
import pytest

import strop
from tests.support.tflite_cases import Fed, Stored, assert_gives, check, fed, noise, one_operator

VANISHING = 1e-14
LEVELS = np.array([-100, -1, 0, 0, 1, 100])


def operands(operator, dtype, levels):
    """Operands on which the operator gives a positive multiple of `levels`, of shape [1, 1, n, 1]."""
    x, ones = Fed(levels.astype(dtype).reshape(1, 1, -1, 1), (0.5, 0)), np.ones((1, 1, 1, 1), "int8")
    bias = Stored(np.zeros(1, "int64" if dtype == "int16" else "int32"), (0.125, 0))
    return {
        "MUL": [x, Fed(ones.astype(dtype), (0.25, 0))],
        "PRELU": [x, Stored(ones[0], (0.25, 0))],
        "CONV_2D": [x, Stored(ones, (0.25, 0)), bias],
        "DEPTHWISE_CONV_2D": [x, Stored(ones, (0.25, 0)), bias],
        "BATCH_MATMUL": [x, Fed(ones.astype(dtype), (0.25, 0))],
        "MEAN": [x, [3]],
        "SUM": [x, [3]],
    }.get(operator, [x])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    "operator",
    ["MUL", "PRELU", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL", "MEAN", "SUM", "QUANTIZE", "LEAKY_RELU"],
)
def test_a_vanishing_output_scale_keeps_zero_and_saturates_the_rest(operator, dtype):
    zero_point, limits = -7 * (dtype == "int8"), np.iinfo(dtype)
    options = {"keep_dims": True} if operator in ("MEAN", "SUM") else {"alpha": 0.5} if "LEAKY" in operator else {}
    options["quantization"] = (VANISHING, zero_point)
    expected = np.choose(np.sign(LEVELS) + 1, [limits.min, zero_point, limits.max]).astype(dtype)
    assert_gives(
        *one_operator(operator, *operands(operator, dtype, LEVELS), **options), [expected.reshape(1, 1, -1, 1)]
    )
    if dtype == "int8":  # LiteRT is right on zeros alone
        check(operator, *operands(operator, dtype, 0 * LEVELS), **options)


def test_one_channel_with_a_huge_scale_leaves_the_others_exact():
    x, levels = fed((1, 3, 3, 4), "int8"), noise((3, 1, 1, 4), "int8")
    levels[1] = 0
    scales = np.array([0.002, 1e12, 0.003])
    bias = Stored(np.int32([5, 0, -9]), (scales * x.quantization[0], 0))
    check("CONV_2D", x, Stored(levels, (scales, 0, 0)), bias, quantization=(0.05, 3))


def test_comparing_with_scales_above_one():
    left, right = Fed(np.int8([-100, 2, 3, 127]), (3e6, 0)), Fed(np.int8([-128, 3, 5, 127]), (2e6, 0))
    model = one_operator("LESS", left, right, dtype="bool")
    assert_gives(*model, [np.array([True, False, True, False])])


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("operator", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_a_pool_taller_than_its_input_gives_no_rows(operator, dtype, caplog):
    (result,) = check(operator, fed((1, 2, 7, 3), dtype), padding="VALID", filter_height=5, filter_width=3)
    assert result.shape == (1, 0, 5, 3)
    assert "gives an empty tensor" in caplog.text


def test_a_convolution_gives_no_rows_unless_it_misses_by_far():
    weights, bias = noise((4, 3, 3, 2)), noise((4,))
    assert check("CONV_2D", fed((1, 2, 7, 2)), weights, bias, padding="VALID")[0].shape == (1, 0, 5, 4)
    with pytest.raises(strop.Error, match="does not fit"):
        strop.Session(one_operator("CONV_2D", fed((1, 1, 7, 2)), weights, bias, padding="VALID")[0])


def test_quantized_reductions_of_nothing():
    x = fed((3, 0), "int8")
    check("MEAN", x, [1], quantization=(0.1, 9))
    assert_gives(*one_operator("SUM", x, [1], quantization=(0.1, 9)), [np.int8([9, 9, 9])])
