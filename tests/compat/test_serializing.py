"""Models that Strop writes as `.armnn` files, run by the real Arm NN."""

import tempfile

import numpy as np
import pytest

import strop
from strop.cli.main import main
from strop.exporters.armnn import serialized
from strop.importers import load_model
from tests.properties.onnx_graphs import onnx_case
from tests.properties.tflite_graphs import tflite_case
from tests.support.contract import assert_meets_contract, random_array
from tests.support.tflite_cases import Stored, fed, noise, one_operator, scaling
from tests.support.tflite_writer import ModelWriter, run_litert


def written(source, inputs):
    return serialized(load_model(source), [x.shape for x in inputs])


def assert_within_a_step(actual, expected):
    """Arm NN's CpuRef rounds real values where LiteRT has integer arithmetic."""
    for got, want in zip(actual, expected, strict=True):
        if want.dtype.itemsize == 1:
            np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=1)
        else:
            assert_meets_contract([got], [want])


def weighted(dtype, shape, axis):
    if dtype == "float32":
        return noise(shape), noise((shape[axis],))
    scales = np.linspace(0.001, 0.002, shape[axis]) if dtype == "int8" else 0.001
    bias = Stored(noise((shape[axis],), "int32") * 9, (scales * scaling(dtype)[0], 0))
    return Stored(noise(shape, dtype), (scales, 120 * (dtype == "uint8"), axis)), bias


def operator_cases(dtype):
    x, rescaled = fed((1, 6, 7, 4), dtype), {"quantization": scaling(dtype, 9.1, -5)}
    window = {"padding": "SAME", "stride_h": 2, "fused_activation_function": "RELU6"}
    yield "CONV_2D", [x, *weighted(dtype, (5, 3, 2, 4), 0)], window | rescaled | {"dilation_w_factor": 2}
    yield "DEPTHWISE_CONV_2D", [x, *weighted(dtype, (1, 3, 2, 8), 3)], window | rescaled | {"depth_multiplier": 2}
    weights, bias = weighted(dtype, (5, 3, 3, 4), 0)
    yield "TRANSPOSE_CONV", [[1, 12, 7, 5], weights, x, bias], window | rescaled | {"dtype": dtype}
    yield "FULLY_CONNECTED", [x, *weighted(dtype, (5, 28), 0)], rescaled
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield kind, [x], window | {"filter_height": 3, "filter_width": 2}
    for kind in ("ADD", "SUB", "MUL", "PRELU"):
        yield kind, [x, fed((7, 4), dtype, 2.0, seed=1)], rescaled
    yield "LEAKY_RELU", [x], rescaled | {"alpha": 0.2}
    yield "HARD_SWISH", [x], rescaled
    yield "MEAN", [x, [1, 2]], rescaled
    yield "ARG_MAX", [x, [2]], {"dtype": "int32", "output_type": 2}
    yield "RESIZE_BILINEAR", [x, [9, 11]], {"half_pixel_centers": True}
    yield "SPACE_TO_DEPTH", [fed((1, 4, 6, 3), dtype)], {"block_size": 2}
    yield "PAD", [x, [[0, 0], [1, 2], [0, 1], [3, 0]]], {}
    yield "STRIDED_SLICE", [x, [0, 5, 1, 0], [1, 0, 7, 4], [1, -2, 3, 1]], {"end_mask": 2}
    yield "GATHER", [x, [3, 0, 3]], {"axis": 2}
    yield "CONCATENATION", [x, fed((1, 2, 7, 4), dtype)], {"axis": 1}
    if dtype == "float32":
        yield from ((kind, [x], {}) for kind in ("EXP", "NEG", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"))
        yield from ((kind, [x, [1, 3]], {}) for kind in ("SUM", "REDUCE_MAX", "REDUCE_MIN"))


@pytest.mark.parametrize(
    ("kind", "operands", "options"),
    [pytest.param(*case, id=f"{case[0]}-{t}") for t in ("float32", "int8", "uint8") for case in operator_cases(t)],
)
def test_an_operator(real_armnn, kind, operands, options):
    data, inputs = one_operator(kind, *operands, **options)
    expected = run_litert(data, inputs)
    assert_within_a_step(real_armnn.run_file(written(data, inputs), inputs, expected), expected)


@pytest.mark.parametrize("draw", [tflite_case, onnx_case], ids=["tflite", "onnx"])
def test_random_float_graphs(real_armnn, draw):
    held = 0
    for case in map(draw, range(60)):
        if all(x.dtype == np.float32 for x in case.inputs + case.expected) and "QUANTIZE" not in case.operators:
            try:
                data = written(case.data, case.inputs)
            except strop.Error:
                continue
            assert_meets_contract(real_armnn.run_file(data, case.inputs, case.expected), case.expected)
            held += 1
    assert held >= 4


@pytest.mark.parametrize("name", ["mlperf_resnet8_f32.tflite", "mlperf_kws_i8.tflite", "mnist_cnn_f32.onnx"])
def test_the_command_writes_a_real_model(real_armnn, models, name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert main(["run", "-m", str(models / name), "-c", "CpuRef", "--serialize-to-armnn"]) == 0
    network, graph = sorted((tmp_path / "ArmNNSerializeNetwork").iterdir())
    printed = capsys.readouterr().out
    assert str(network) in printed and "Inference time" not in printed and graph.read_text().startswith("digraph")
    with strop.Session(models / name, ["CpuRef"]) as original, strop.Session(network, ["CpuRef"]) as copy:
        inputs = [random_array(np.random.default_rng(0), info.dtype, info.shape) for info in copy.inputs]
        expected = original.run(inputs)
        assert [x.name for x in copy.inputs + copy.outputs] == [x.name for x in original.inputs + original.outputs]
        assert_meets_contract(copy.run(inputs), expected)
    assert_within_a_step(real_armnn.run_file(network.read_bytes(), inputs, expected), expected)


def test_every_layer_that_cannot_be_held_is_named():
    model = ModelWriter()
    waves = model.op("RELU", model.op("SIN", model.input((2, 3)), name="waves"))
    data = model.finish(model.op("CUMSUM", waves, np.int32(0), name="running"))
    with pytest.raises(strop.Error, match=r"cannot hold layer 'waves' \(SIN\).*'running' \(CUMSUM\)"):
        written(data, [noise((2, 3))])


def test_state_is_refused(models):
    with pytest.raises(strop.Error, match=r"UNIDIRECTIONAL_SEQUENCE_LSTM.*no state"):
        written(models / "mnist_lstm_f32.tflite", [noise((1, 28, 28))])
