import numpy as np
import pytest

import strop
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import Fed, Stored, check, every, fed, noise, one_operator, scaling
from tests.support.tflite_writer import run_litert

QUANTIZED = ["int8", "uint8", "int16"]
SIGNED = "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN"


@pytest.mark.parametrize("operator", [*SIGNED.split(), "SQUARE", "TANH", "LOG", "SQRT", "RSQRT"])
def test_float_function(operator):
    x = np.append(noise((40,)) * 4, np.float32([0.5, 1.5, -2.5]))
    check(operator, Fed(abs(x) if operator in ("LOG", "SQRT", "RSQRT") else x))


def test_float_functions_with_options():
    check("GELU", fed((50,)), approximate=True)
    check("LEAKY_RELU", fed((50,)), alpha=0.2)


@pytest.mark.parametrize(
    ("operator", "dtype"),
    [(operator, dtype) for operator in ("RELU", "RELU6", "LEAKY_RELU") for dtype in QUANTIZED]
    + [
        (operator, dtype)
        for operator in ("HARD_SWISH", "GELU", "RELU_N1_TO_1", "RELU_0_TO_1")
        for dtype in QUANTIZED[:2]
    ]
    + [(operator, dtype) for operator in ("ABS", "EXP") for dtype in ("int8", "int16")]
    + [("ELU", "int8"), ("GELU", "int16")],
)
def test_quantized_function_on_every_value(operator, dtype):
    options = {"alpha": 0.3} if operator == "LEAKY_RELU" else {}
    for span, result_span in ((13.7, 9.1), (3.3, 7.9)):
        x = Fed(every(dtype), scaling(dtype, span, -7))
        check(operator, x, quantization=scaling(dtype, result_span, -40), **options)


@pytest.mark.parametrize("dtype", QUANTIZED)
@pytest.mark.parametrize("operator", ["LOGISTIC", "TANH"])
def test_quantized_squashing_on_every_value(operator, dtype):
    low = np.iinfo(dtype).min
    result = (2**-15, 0) if dtype == "int16" else (1 / 256, low) if operator == "LOGISTIC" else (1 / 128, low + 128)
    for span in (3.1, 65535 / 4096, 65535 / 2048, 41.3):
        check(operator, Fed(every(dtype), scaling(dtype, span, 11)), quantization=result)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("operator", ["LOG", "SQRT", "RSQRT"])
def test_quantized_function_of_positive_values(operator, dtype):
    x = Fed(every(dtype), (0.031, -128)) if dtype == "int8" else Fed(every(dtype)[32768 + 128 :], (0.0003, 0))
    check(operator, x, quantization=scaling(dtype, 7.7, -60))


@pytest.mark.parametrize("dtype", ["float32", "int32", *QUANTIZED])
@pytest.mark.parametrize("operator", ["ADD", "SUB", "MUL"])
def test_arithmetic(operator, dtype):
    a, b = fed((9, 1, 30), dtype, 5.3, -20), fed((17, 30), dtype, 7.9, 9)
    check(operator, a, b, quantization=scaling(dtype, 9.7, 5), fused_activation_function="RELU6")
    check(operator, Stored(b.array, b.quantization), a, quantization=scaling(dtype, 11.1, -5))


@pytest.mark.parametrize("operator", ["ADD", "SUB"])
def test_int16_sums_with_scales_that_are_powers_of_two(operator):
    a, b = Fed(noise((999,), "int16"), (2**-10, 0)), Fed(noise((999,), "int16", 1), (2**-13, 0))
    check(operator, a, b, quantization=(2**-10, 0))
    check(operator, b, a, quantization=(2**-10, 0))
    check(operator, a, b, quantization=(2**-10, 0), pot_scale_int16=False)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8", "uint8", "int16"])
def test_division(dtype):
    a, b = fed((40, 1), dtype, 5.3, -20), fed((50,), dtype, 7.9, 9)
    b.array[b.array == (b.quantization[1] if b.quantization else 0)] += 1
    if a.quantization:  # LiteRT shifts by more than 31 bits, with undefined results, for the least dividends
        a.array[abs(a.array.astype(int) - a.quantization[1]) < 8] += 16
    check("DIV", a, b, quantization=scaling(dtype, 6.1, 4))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("operator", ["FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"])
def test_plain_binary(operator, dtype):
    b = noise((7,), dtype)
    check(operator, fed((5, 1), dtype), Fed(np.where(b == 0, 1, b)))


def test_powers():
    check("POW", Fed(abs(noise((5, 3)))), fed((3,)))
    check("POW", fed((5, 3)), 2.0)
    check("POW", Fed(np.int32([-3, 0, 2, 7])), Fed(np.int32([[0], [1], [5]])))
    check("POW", Fed(np.int32([-3, 0, 2, 7])), [3])


def test_quantized_binary():
    for operator in ("MAXIMUM", "MINIMUM"):
        check(operator, fed((5, 1), "int8"), fed((7,), "int8"))
    check("SQUARED_DIFFERENCE", fed((50, 1), "int8", 3.1), fed((70,), "int8", 4.7, -9), quantization=(0.05, -128))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_prelu(dtype):
    slope = Stored(noise((1, 1, 9), dtype), scaling(dtype, 1.3, 5))
    check("PRELU", fed((2, 5, 6, 9), dtype), slope, quantization=scaling(dtype, 6.3, -30))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("operator", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
def test_comparison(operator, dtype):
    if dtype == "int16" and operator not in ("LESS", "GREATER_EQUAL", "EQUAL"):
        dtype = "int64"
    check(operator, fed((30, 1), dtype, 5.1), fed((30,), dtype, 7.3, -9), dtype="bool")


def test_logic_and_bits():
    for operator in ("LOGICAL_AND", "LOGICAL_OR"):
        check(operator, Fed(noise((5, 1), "bool")), Fed(noise((7,), "bool")))
    check("LOGICAL_NOT", Fed(noise((7,), "bool")))
    check("BITWISE_XOR", fed((5, 1), "int32"), fed((7,), "int32"))
    check("RIGHT_SHIFT", fed((5, 1), "int32"), Fed(np.int32([-1, 0, 3, 40])))
    check("ATAN2", fed((9,)), fed((9,), seed=1))
    check("ADD_N", *(fed((3, 4), seed=seed) for seed in range(3)))


def test_select():
    choices = fed((4, 4)), fed((4, 4), seed=1)
    check("SELECT", Fed(noise((4, 4), "bool")), *choices, dtype="float32")
    for operator in ("SELECT", "SELECT_V2"):  # a vector chooses rows in one, and columns in the other
        check(operator, Fed(np.array([True, False, False, True])), *choices, dtype="float32")


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_and_dequantize(dtype):
    ties = np.arange(-300, 300, dtype="float32") / 8
    check(
        "QUANTIZE", Fed(np.append(ties, noise((99,)))), dtype=dtype, quantization=(0.25, 0 if dtype == "int16" else 9)
    )
    check("DEQUANTIZE", Fed(every(dtype), scaling(dtype, 7.7, 9)), dtype="float32")


@pytest.mark.parametrize(
    "types", ["int8 uint8", "uint8 int8", "int8 int8", "uint8 uint8", "int16 int8", "int8 int16", "int16 int32"]
)
def test_requantize(types):
    source, result = types.split()
    for span in (7.7, 5.9):
        quantization = scaling(result, span, 9) or (1e-6, 0)
        check("QUANTIZE", Fed(every(source), scaling(source, 7.7, 9)), dtype=result, quantization=quantization)


def test_quantization_by_channel():
    quantization = ([0.1, 0.02, 0.3], [1, -2, 3], 1)
    check("QUANTIZE", fed((2, 3, 4)), dtype="int8", quantization=quantization)
    check("DEQUANTIZE", Fed(noise((2, 3, 4), "int8"), quantization), dtype="float32")


def test_fake_quant():
    check("FAKE_QUANT", fed((99,)), min=-1.1, max=0.7, num_bits=6)


@pytest.mark.parametrize(
    "types", ["float32 int32", "int32 float32", "float32 bool", "bool int64", "int32 uint8", "float16 float32"]
)
def test_cast(types):
    source, result = types.split()
    check("CAST", Fed(noise((3, 5), source)), dtype=result)


def test_bitcast():
    check("BITCAST", fed((3, 5), "int32"), dtype="uint32")
    check("BITCAST", fed((3, 5)), dtype="int16")
    check("BITCAST", Fed(noise((3, 2), "int16")), dtype="uint32")


@pytest.mark.parametrize(("shape", "size"), [((2, 4, 8), [4, 8]), ((3, 1, 20), [1, 32]), ((5, 9), [4, 4])])
def test_spectrum(shape, size):
    check("RFFT2D", fed(shape), size, dtype="complex64")


@pytest.mark.parametrize("operator", ["REAL", "IMAG", "COMPLEX_ABS", "CAST"])
def test_complex_to_real(operator):
    x = noise((3, 5, 2)).view("complex64")[..., 0]
    x[0, 0] = 0
    check(operator, Fed(x), dtype="float32")
    check(operator, Fed(x * 1e30), dtype="float32")


@pytest.mark.parametrize("operator", ["MUL", "PRELU", "BATCH_MATMUL", "RELU", "ABS", "LEAKY_RELU"])
def test_ratios_of_scales_are_taken_in_float64(operator):
    """Scales whose ratio is nearly a simple fraction give near ties, which the ratio's last bits decide."""
    column, row = every("int8")[:, None], every("int8")[None]
    for a, b in np.random.default_rng(0).uniform(0.01, 0.02, (4, 2)):
        if operator in ("RELU", "ABS", "LEAKY_RELU"):
            options = {"alpha": 0.25} if operator == "LEAKY_RELU" else {}
            data = one_operator(operator, Fed(row, (a, 0)), quantization=(a * 1.2, 0), **options)
        else:
            result = a * (1.2 if operator == "PRELU" else b * 4.8)
            x = column.repeat(256, 1) if operator == "PRELU" else column
            data = one_operator(operator, Fed(x, (a, 0)), Fed(row, (b, 0)), quantization=(result, 0))
        assert_meets_contract(strop.Session(data[0], "CpuRef").run(data[1]), run_litert(*data))
