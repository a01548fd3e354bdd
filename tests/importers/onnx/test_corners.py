"""Valid models at the edges of the standard, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import strop
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import OnnxWriter, check, floats, oracle, parsed

GENERATED = ("CpuAcc", "CpuRef")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("count", ["ten", '""'])
@pytest.mark.parametrize("limit", ["twenty", "given"])
def test_the_bodys_condition_ends_a_loop_that_has_no_first_condition(count, limit):
    model = parsed(f"""g (float given) => (float y, float[n] all) <int64 ten = {{10}}, float twenty = {{20}},
        float one = {{1}}> {{
        y, all = Loop({count}, "", one) <body = step (int64 i, bool going, float x)
            => (bool again, float z, float row) {{
            z = Add(x, x)
            row = Mul(z, given)
            again = Less(z, {limit})
        }}>
    }}""")
    for given in (0, 7, 5000):
        check(model, [np.array(given, "f4")])


@pytest.mark.parametrize("opset", [18, 22])
@pytest.mark.parametrize(
    ("operator", "settings"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {})],
)
@pytest.mark.parametrize(("height", "stride"), [(2, 2), (1, 3), (2, 1)])
def test_a_pooling_window_may_be_taller_than_its_input(rng, opset, operator, settings, height, stride):
    w = OnnxWriter(opset)
    x = w.input(floats(rng, 1, 2, height, 7))
    w.check(getattr(w, operator)(x, kernel_shape=[3, 3], strides=[stride, 2], **settings), backends=GENERATED)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_integer_reductions_neither_wrap_nor_lose_digits(dtype):
    w, most = OnnxWriter(), min(np.iinfo(dtype).max, 2**50)
    x = w.input(np.array([[most - 9, most - 6, most - 3], [-most, 4 - most, 1], [5, -8, 1]], dtype))
    names = ("Mean", "Sum", "L1", "Prod", "SumSquare")
    w.check(*(getattr(w, f"Reduce{name}")(x, [1]) for name in names), dtypes=[dtype] * 5, backends=GENERATED)


def test_the_mean_of_64_bit_integers_is_exact():
    w = OnnxWriter()
    rows = [[2**63 - 1, 2**63 - 2, 2**63 - 7], [-(2**63), 3 - 2**63, 1 - 2**63]]
    model = w.model(w.ReduceMean(w.input(np.int64(rows)), [1], keepdims=0), dtypes=["i8"])
    assert strop.Session(model, GENERATED).run(w.arrays)[0].tolist() == [sum(rows[0]) // 3, -(-sum(rows[1]) // 3)]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "u4", "i4", "f2"])
def test_shrink_has_a_negative_threshold_for_every_type(dtype):
    w = OnnxWriter()
    x = w.input(np.array([0, 1, 3, 4, 10, 127, -2, -9]).astype("i1" if dtype[0] != "u" else "u1").astype(dtype))
    w.check(w.Shrink(x, lambd=3.0, bias=2.0), dtypes=[dtype])


@pytest.mark.parametrize(
    ("to", "saturate"),
    [
        ("BFLOAT16", 1),
        ("FLOAT8E5M2", 1),
        *itertools.product(["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2FNUZ"], [0, 1]),
    ],
)
def test_a_cast_through_a_narrow_float_rounds(rng, to, saturate):
    w = OnnxWriter()
    x = w.input(floats(rng, 400) * np.float32(10) ** rng.integers(-7, 7, 400).astype("f4"))
    model = w.model(w.Cast(w.Cast(x, to=TensorProto.DataType.Value(to), saturate=saturate), to=1))
    np.testing.assert_array_equal(strop.Session(model, GENERATED).run(w.arrays), oracle(model)(w.arrays))


@pytest.mark.parametrize("to", ["INT4", "UINT4", "FLOAT8E4M3FN"])
def test_activations_may_be_quantised_to_a_narrow_type(rng, to):
    w = OnnxWriter()
    zero = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(to)))
    stored = w.QuantizeLinear(w.input(floats(rng, 6, 8)), np.float32(0.2), zero)
    w.check(w.DequantizeLinear(stored, np.float32(0.2), zero), backends=GENERATED)


def test_the_statistics_of_a_float16_norm_are_float32(rng):
    w = OnnxWriter()
    x, row = w.input(floats(rng, 2, 3, 8).astype("f2")), floats(rng, 8).astype("f2")
    outputs = w.SkipLayerNormalization(x, x, row, row, outputs=4, domain="com.microsoft")
    model = w.model(
        *outputs, *w.LayerNormalization(x, row, outputs=3), dtypes=["f2", "f4", "f4", "f2", "f2", "f4", "f4"]
    )
    for got, want in zip(strop.Session(model, ["CpuRef"]).run(w.arrays), oracle(model)(w.arrays), strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-3, atol=2e-3, strict=True)


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Selu", "Softplus"])
def test_a_model_that_onnx_runtime_has_optimised(rng, tmp_path, activation):

    w = OnnxWriter()
    y = w.Conv(w.input(floats(rng, 1, 3, 4, 4)), floats(rng, 2, 3, 3, 3), floats(rng, 2), pads=[1, 1, 1, 1])
    y = w.Gemm(w.Flatten(w.Clip(y, np.float32(-1), np.float32(2))), floats(rng, 32, 5), floats(rng, 5))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(w.model(getattr(w, activation)(y)), options)
    session = check((tmp_path / "optimised.onnx").read_bytes(), w.arrays)
    assert "FusedConv" in {layer.operator for layer in session.engine.model.layers}


def test_an_output_may_be_named_without_a_type(rng):
    w = OnnxWriter()
    hidden = w.Gelu(w.input(floats(rng, 2, 3).astype("f2")), domain="com.microsoft")
    best = w.ArgMax(w.input(floats(rng, 2, 3)))
    proto = onnx.load_from_string(w.model())
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (best, hidden))
    session = strop.Session(proto.SerializeToString(), ["CpuRef"])
    results = session.run(w.arrays)
    assert session.outputs[0].dtype == np.int64 and results[1].dtype == np.float16
    assert_meets_contract(results[:1], [w.arrays[1].argmax(0, keepdims=True)])


def test_multinomial_draws_by_the_softmax():
    w = OnnxWriter()
    model = w.model(w.Multinomial(w.input(np.log(np.float32([[1, 3, 4]]))), sample_size=8000), dtypes=["i4"])
    (drawn,) = strop.Session(model, ["CpuRef"]).run(w.arrays)
    assert np.bincount(drawn[0]) / 8000 == pytest.approx([1 / 8, 3 / 8, 4 / 8], abs=0.04)


def test_a_negative_constant_signal_has_the_phase_that_pytorch_gives_it():
    w = OnnxWriter()
    spectrum = w.STFT(w.input(np.full((1, 40, 1), -0.3, "f4")), np.int64(5), np.hanning(21)[:20].astype("f4"))
    imaginary = w.Gather(w.Gather(spectrum, 1, axis=3), 0, axis=2)
    w.check(spectrum, w.Greater(imaginary, np.float32(0)), dtypes=["f4", "?"])


def test_a_convolution_of_volumes_takes_a_batch_of_none(rng):
    w = OnnxWriter()
    w.check(w.Conv(w.input(floats(rng, 0, 4, 3, 5, 5)), floats(rng, 6, 2, 2, 3, 3), group=2))


def test_the_phases_of_a_steady_signal_are_numbers(backends):
    """As PyTorch exports `angle`. An exact transform of these frames has bins that are zero."""
    w = OnnxWriter()
    window = np.float32(np.hanning(21)[:-1])
    real, imag = w.Split(
        w.STFT(w.input(np.full((1, 60, 1), -0.05, np.float32)), np.array(5), window), axis=3, num_outputs=2, outputs=2
    )
    (phases,) = strop.Session(w.model(w.Atan(w.Div(imag, real))), backends).run(w.arrays)
    assert np.isfinite(phases).all()
