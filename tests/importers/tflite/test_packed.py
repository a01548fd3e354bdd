"""Weights of 2 and 4 bits, in blocks, and in float16."""

import numpy as np
import pytest

import strop
from strop.importers import load_model
from strop.ir.types import TensorType
from tests.support.contract import relative_error
from tests.support.tflite_cases import assert_gives, assert_like_litert, noise
from tests.support.tflite_writer import ModelWriter, run_litert

LEVELS = noise((12, 96), "int8") >> 4
SCALES = (0.02 + abs(noise((12, 3)) / 10)).astype(np.float16)
REAL = (LEVELS * SCALES.repeat(32, axis=1).astype(np.float32)).astype(np.float32)
X, BIAS, IDS = noise((2, 5, 96)), noise((12,)), np.int32([3, 11, 0, 3])


def dense(weights, x=X, bias=BIAS, **options):
    model = ModelWriter()
    y = model.op("FULLY_CONNECTED", model.input(x.shape), weights(model), bias, keep_num_dims=True, **options)
    return model.finish(y)


def largest_constant(data, x):
    graph = load_model(data).bind([TensorType.of(x)], {}).graph
    return max(value.data.nbytes for node in graph.nodes for value in node.inputs if value.data is not None)


def test_blocks_in_a_dense_layer_are_no_further_from_the_floats_than_litert(backends):
    data, exact = dense(lambda model: model.packed(LEVELS, 4, block_scales=SCALES)), [X @ REAL.T + BIAS]
    with strop.Session(data, backends) as session:
        assert relative_error(session.run(X), exact) <= relative_error(run_litert(data, [X], reference=False), exact)
    assert largest_constant(data, X) == LEVELS.size // 2


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("scales", [0.03, SCALES[:, 0].astype(float)], ids=["per-tensor", "per-channel"])
@pytest.mark.parametrize("bits", [2, 4])
def test_few_bits_in_a_dense_layer(bits, scales, asymmetric):
    """The oracle has the same integers in bytes, since LiteRT's 4-bit kernel ignores `asymmetric_quantize_inputs`."""
    levels, options = (
        LEVELS >> 4 - bits,
        {"asymmetric_quantize_inputs": asymmetric, "fused_activation_function": "RELU"},
    )
    data, in_bytes = (dense(lambda model, n=n: model.packed(levels, n, (scales, 0)), **options) for n in (bits, 8))
    assert_gives(data, [X], run_litert(in_bytes, [X]))
    assert largest_constant(data, X) == LEVELS.size * bits // 8


@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_lookup_in_a_packed_table(in_blocks):
    model, per_row = ModelWriter(), (SCALES[:, 0].astype(float), 0)
    table = model.packed(LEVELS, 4, block_scales=SCALES) if in_blocks else model.packed(LEVELS, 4, per_row)
    data = model.finish(model.op("EMBEDDING_LOOKUP", model.input((4,), "int32"), table, dtype="float32"))
    assert_like_litert(data, [IDS])
    assert largest_constant(data, IDS) == LEVELS.size // 2


@pytest.mark.parametrize("bits", [4, 8])
def test_dequantizing_blocks_with_zero_points(bits):
    model, zero_points = ModelWriter(), noise((12, 3), "int32") >> 6
    table = model.packed(LEVELS, bits, block_scales=SCALES)
    model.graph.tensors[table].quantization.details.zeroPoints = model.constant(zero_points)
    y = model.op("MUL", model.input((1,)), model.op("DEQUANTIZE", table, dtype="float32"))
    offsets = (zero_points * SCALES.astype(np.float32)).repeat(32, axis=1).astype(np.float32)
    assert_gives(model.finish(y), [np.float32([1])], [REAL - offsets])


def test_large_float16_weights_stay_so():
    halves, x = noise((512, 512), "float16"), noise((2, 512))
    data = dense(lambda model: model.op("DEQUANTIZE", halves, dtype="float32"), x, None)
    assert_like_litert(data, [x])
    assert largest_constant(data, x) == halves.nbytes


def test_scales_that_do_not_fit_the_blocks_are_refused():
    with pytest.raises(strop.Error, match="a scale for each block"):
        strop.Session(dense(lambda model: model.packed(LEVELS, 4, block_scales=SCALES[1:])))


def test_blocks_that_another_operator_reads_are_refused():
    model = ModelWriter()
    y = model.op("GATHER", model.packed(LEVELS, 4, block_scales=SCALES), model.input((4,), "int32"), dtype="int8")
    with pytest.raises(strop.Error, match="blocks outside a float dense layer or lookup"):
        strop.Session(model.finish(y))
