"""Quantised models: that they run in integers, and give ONNX Runtime's answers."""

import numpy as np
import pytest
from onnxruntime import quantization

import strop
from tests.support.onnx_models import OnnxWriter, floats, nodes_of, oracle

BYTES = {"u8": quantization.QuantType.QUInt8, "i8": quantization.QuantType.QInt8}
ONE = np.float32(1)


def network(rng):
    """One of each operator that ONNX Runtime's quantiser has an integer form of."""
    w = OnnxWriter(17)
    x = w.Relu(w.Conv(w.input(floats(rng, 2, 3, 12, 12)), floats(rng, 8, 3, 3, 3) / 4, floats(rng, 8), pads=[1] * 4))
    y = w.LeakyRelu(w.Conv(x, floats(rng, 8, 1, 3, 3) / 3, group=8, pads=[1] * 4), alpha=0.1)
    x = w.MaxPool(w.Add(x, w.Mul(y, w.Sigmoid(y))), kernel_shape=[2, 2], strides=[2, 2])
    x = w.Concat(x, w.AveragePool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), axis=1)
    pooled = w.Flatten(w.GlobalAveragePool(x))
    logits = w.MatMul(w.Gemm(pooled, floats(rng, 9, 16) / 4, floats(rng, 9), transB=1), floats(rng, 9, 5) / 3)
    return w, w.model(x, logits, w.Softmax(logits))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, array):
        self.left = [{"input0": array}]

    def get_next(self):
        return self.left.pop() if self.left else None


def assert_within_a_step(actual, expected):
    """A float that is quantised in mid-model may fall on the other side of a tie, and move what follows by a step."""
    for got, want in zip(actual, expected, strict=True):
        assert np.abs(got - want).max() <= 2 / 255 * np.abs(want).max()


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"), [("u8", "i8", True), ("i8", "i8", False), ("u8", "u8", False)]
)
def test_statically_quantised_network(tmp_path, form, activations, weights, per_channel):
    w, model = network(np.random.default_rng(0))
    (tmp_path / "float.onnx").write_bytes(model)
    path, settings = tmp_path / "bytes.onnx", {"activation_type": BYTES[activations], "weight_type": BYTES[weights]}
    form = quantization.QuantFormat[form]
    quantization.quantize_static(
        tmp_path / "float.onnx", path, Samples(w.arrays[0]), form, per_channel=per_channel, **settings
    )
    session = strop.Session(path, ["CpuAcc"])
    outputs = session.run(w.arrays)
    assert_within_a_step(outputs, oracle(path)(w.arrays))
    assert [node.output.dtype for node in nodes_of(session, "Conv")] == [np.int32] * 4
    assert {value.dtype.itemsize for node in nodes_of(session, "Conv") for value in node.inputs[:1]} == {1}
    np.testing.assert_array_equal(outputs[0], strop.Session(path, ["CpuRef"]).run(w.arrays)[0])


@pytest.mark.parametrize("weights", BYTES)
def test_dynamically_quantised_network(tmp_path, weights):
    w, model = network(np.random.default_rng(0))
    (tmp_path / "float.onnx").write_bytes(model)
    quantization.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "bytes.onnx", weight_type=BYTES[weights])
    session = strop.Session(tmp_path / "bytes.onnx", ["CpuAcc"])
    assert_within_a_step(session.run(w.arrays), oracle(tmp_path / "bytes.onnx")(w.arrays))
    assert [node.inputs[0].dtype for node in nodes_of(session, "Conv")] == [np.uint8] * 4


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantised_lstm(tmp_path, per_channel):
    rng, w = np.random.default_rng(0), OnnxWriter(17)
    weights = floats(rng, 2, 16, 3), floats(rng, 2, 16, 4), floats(rng, 2, 32)
    (tmp_path / "float.onnx").write_bytes(
        w.model(w.LSTM(w.input(floats(rng, 5, 2, 3)), *weights, hidden_size=4, direction="bidirectional"))
    )
    quantization.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "bytes.onnx", per_channel=per_channel)
    session = strop.Session(tmp_path / "bytes.onnx", ["CpuRef"])
    assert_within_a_step(session.run(w.arrays), oracle(tmp_path / "bytes.onnx")(w.arrays))
    assert {node.output.dtype for node in nodes_of(session, "Conv")} == {np.dtype(np.int32)}


def test_dynamic_quantisation_of_zeros():
    w = OnnxWriter()
    w.check(*w.DynamicQuantizeLinear(w.input(np.zeros(4, np.float32)), outputs=3), dtypes=["u1", "f4", "u1"])


def test_quantised_transposed_convolution_runs_in_integers():
    rng, w = np.random.default_rng(0), OnnxWriter()
    x = w.DequantizeLinear(w.input(rng.integers(0, 256, (1, 3, 4, 5), np.uint8)), ONE / 9, np.uint8(77))
    weights = w.DequantizeLinear(rng.integers(-127, 128, (3, 2, 3, 3), np.int8), np.float32([0.01, 0.02]), axis=1)
    session = w.check(w.ConvTranspose(x, weights, floats(rng, 2), strides=[2, 2], pads=[1, 0, 0, 1]))
    assert [node.output.dtype for node in nodes_of(session, "Conv")] == [np.int32]


def test_weights_scaled_along_their_inputs_are_computed_as_floats():
    rng, w = np.random.default_rng(0), OnnxWriter()
    x = w.DequantizeLinear(w.input(rng.integers(0, 256, (2, 3), np.uint8)), ONE / 9, np.uint8(77))
    w.check(w.MatMul(x, w.DequantizeLinear(rng.integers(-127, 128, (3, 3), np.int8), np.float32([1, 2, 3]), axis=0)))


def run(w, output, dtype, backends):
    return strop.Session(w.model(output, dtypes=[dtype]), backends).run(w.arrays)[0]


def test_padding_is_the_zero_point(backends):
    w, middle = OnnxWriter(), np.uint8(128)
    x, weights = w.input(np.full((1, 2, 4, 4), middle)), np.ones((3, 2, 3, 3), np.int8)
    y = w.QLinearConv(x, ONE, middle, weights, ONE, np.int8(0), ONE, np.uint8(9), auto_pad="SAME_UPPER")
    assert (run(w, y, "u1", backends) == 9).all()


def test_products_of_bytes_do_not_saturate(backends):
    w = OnnxWriter()
    y = w.MatMulInteger(w.input(np.full((1, 2), 255, np.uint8)), np.full((2, 1), 127, np.int8))
    assert run(w, y, "i4", backends).item() == 64770


def test_products_with_zero_points_saturate_in_neither_strop_nor_the_oracle(backends):
    w = OnnxWriter()
    x, weights = w.input(np.full((1, 2), 255, np.uint8)), np.full((2, 1), 127, np.int8)
    y = w.MatMulInteger(x, weights, np.uint8(0), np.int8(0))
    assert run(w, y, "i4", backends).item() == 64770
    assert oracle(w.model(y, dtypes=["i4"]))(w.arrays)[0].item() == 64770


def test_requantisation_rounds_once_with_ties_to_even(backends):
    w, zero = OnnxWriter(), np.int8(0)
    x = w.input(np.arange(-18, 19, dtype=np.int8).reshape(-1, 1))
    y = w.QLinearMatMul(x, ONE, zero, np.ones((1, 1), np.int8), ONE, zero, 4 * ONE, zero)
    assert run(w, y, "i1", backends).ravel().tolist() == [round(n / 4) for n in range(-18, 19)]
