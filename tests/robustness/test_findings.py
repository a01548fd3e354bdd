"""What the fuzzer and the random graphs have found."""

import random

import pytest

import strop
from benchmarks.fuzz.armnn_files import armnn_file
from tests.support.onnx_models import parsed
from tests.support.tflite_cases import Fed, check, every, fed, one_operator


def test_quantized_negation_ignores_the_scales():
    check("NEG", Fed(every("int8"), (0.1, 3)), quantization=(0.2, -5))


def test_int16_concatenation_ignores_the_scales():
    check("CONCATENATION", fed((5,), "int16"), fed((3,), "int16", span=3.0))


@pytest.mark.parametrize("scale", [1e-4, 0.1])
@pytest.mark.parametrize("operator", ["EQUAL", "NOT_EQUAL"])
def test_int16_equality_heeds_the_scales(operator, scale):
    x = every("int16")
    (result,) = check(operator, Fed(x, (scale, 0)), Fed(x // 2 + x % 7, (2 * scale, 0)), dtype="bool")
    assert 0 < result.sum() < result.size


REFUSALS = {
    "axis must be an integer": lambda: parsed("g (float[3] x) => (float[3] y) <float a = {0}> { y = CumSum(x, a) }"),
    "must have one slot": lambda: armnn_file(random.Random(0), "Output"),
    "cannot be float32": lambda: one_operator("PAD", fed((3,)), [[1, 1]], dtype="int8", quantization=(0.1, 0))[0],
    "not UTF-8": lambda: parsed("g (float[3] abc) => (float[3] y) { y = Mish(abc) }").replace(b"abc", b"ab\xf3"),
    "bits must be": lambda: parsed("g (uint8[8] x) => (uint8[] y) { y = Pack<bits=99>(x) }", 29),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_in_place_of_a_traceback(message):
    with pytest.raises(strop.Error, match=message):
        strop.Session(REFUSALS[message]())
