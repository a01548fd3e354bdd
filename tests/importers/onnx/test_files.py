"""Reading model files, and refusing them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import strop
from strop.errors import InvalidModel, Unsupported
from tests.support.onnx_models import OnnxWriter, check, floats, nodes_of, parsed

X = np.arange(3, dtype=np.float32)


def run(model, x=X):
    return strop.Session(model, ["CpuRef"]).run(x)[0].tolist()


def test_every_unsupported_operator_is_listed_at_once():
    text = """g (float[3] x, bool c) => (float[3] y) {
        a = local.First(x)
        b = Relu<slope=2>(a)
        unused = local.Dead(x)
        y = If(c) <then_branch = t () => (float[3] r) { r = local.Second(b) },
                   else_branch = e () => (float[3] r) { r = Third(b) }>
    }"""
    with pytest.raises(Unsupported, match=r"local.First, Relu with the attribute slope, local.Second, Third$"):
        strop.Session(parsed(text), ["CpuRef"])


def test_an_unused_node_is_not_held_against_the_model():
    assert run(parsed("g (float[3] x) => (float[3] y) { unused = local.Dead(x)  y = Neg(x) }")) == [0, -1, -2]


def test_nodes_out_of_order_run():
    assert run(parsed("g (float[3] x) => (float[3] y) { y = Neg(t)  t = Add(x, x) }")) == [0, -2, -4]


@pytest.mark.parametrize(
    ("nodes", "opset", "error", "message"),
    [
        ("y = Neg(t)  t = Neg(y)", 21, InvalidModel, "cycle"),
        ("y = Neg(t)", 21, InvalidModel, "nothing in the model computes 't'"),
        ("y = Neg(x)  y = Abs(x)", 21, InvalidModel, "twice"),
        ("y = Add(x)", 21, InvalidModel, "number of inputs"),
        ("y = Concat(x, x)", 21, InvalidModel, "lacks its attribute axis"),
        ("y = Softmax<axis=1.5>(x)", 21, InvalidModel, "wrong type"),
        ("y = Softmax<axis=3>(x)", 21, InvalidModel, r"layer 'Softmax_0' \(Softmax\): axis 3"),
        ("y = Less(x, x)", 21, InvalidModel, "is bool, not float32"),
        ('y = Gelu<approximate="sigmoid">(x)', 21, Unsupported, "approximate is 'sigmoid'"),
        ("t = Cast<to=14>(x)  y = Cast<to=1>(t)", 21, Unsupported, "complex64"),
        ("y = Add(x, x)", 6, Unsupported, "opset 6.*version_converter"),
        ("y = Add(x, x)", 99, Unsupported, "opset 99"),
    ],
)
def test_a_faulty_model_is_refused_with_the_cause(nodes, opset, error, message):
    with pytest.raises(error, match=message):
        run(parsed(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", opset))


def test_a_function_that_calls_itself_is_refused():
    text = """g (float[3] x) => (float[3] y) { y = local.F(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]> F (x) => (y) { y = local.F(x) }"""
    with pytest.raises(Unsupported, match="nested"):
        run(parsed(text))


def test_a_cut_file_is_refused():
    with pytest.raises(InvalidModel, match="export it again"):
        run(parsed("g (float[3] x) => (float[3] y) { y = Neg(x) }")[:30])


def test_free_dimensions_keep_their_names_and_bind_early():
    model = parsed(
        "g (float[batch,?,3] x, float[3] w) => (float[batch,?,3] y) <float[3] w = {1,2,3}> { y = Mul(x, w) }"
    )
    assert [(i.name, i.shape) for i in strop.Session(model, ["CpuRef"]).inputs] == [("x", ("batch", "?", 3))]
    assert strop.Session(model, ["CpuRef"], shapes=[(2, 5, 3)]).outputs[0].shape == (2, 5, 3)


def test_sparse_and_four_bit_weights():
    w = OnnxWriter()
    model = onnx.load_from_string(
        w.model(w.Add(w.Mul(w.input(X), w.DequantizeLinear("nibbles", np.float32(2))), "few"))
    )
    model.graph.initializer.append(helper.make_tensor("nibbles", TensorProto.INT4, [3], [1, -8, 7]))
    values, places = helper.make_tensor("few", 1, [1], [5]), helper.make_tensor("", TensorProto.INT64, [1], [2])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3]))
    assert run(model.SerializeToString()) == [0, -16, 33]


def with_external_weights(folder, location, **entries):
    """A model that adds the three floats at byte 2 of `location`."""
    w = OnnxWriter()
    model = onnx.load_from_string(w.model(w.Add(w.input(X), X)))
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": 2, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights").write_bytes(b"--" + (10 * X).tobytes())
    return tmp_path / "data/weights"


@pytest.mark.parametrize("mapped", [False, True])
def test_external_weights_below_the_models_folder(tmp_path, monkeypatch, weights, mapped):
    if mapped:
        monkeypatch.setattr("strop.importers.files.MAPPED_FROM_BYTES", 0)
    assert run(with_external_weights(tmp_path, "data/weights")) == [0, 11, 22]


def test_small_external_weights_outlive_their_file(tmp_path, weights):
    session = strop.Session(with_external_weights(tmp_path, "data/weights"), ["CpuRef"])
    weights.write_bytes(bytes(weights.stat().st_size))
    assert session.run(X)[0].tolist() == [0, 11, 22]


def test_external_weights_in_a_download_cache_of_links(tmp_path, weights):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(with_external_weights(weights.parent, "model.data"))
    (tmp_path / "snapshot/model.data").symlink_to(weights)
    assert run(tmp_path / "snapshot/model.onnx") == [0, 11, 22]


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_weights_may_not_leave_the_folder(tmp_path, weights, way):
    path = with_external_weights(
        tmp_path / "model", {"relative": "../data/weights", "absolute": weights, "link": "link"}[way]
    )
    (path.parent / "link").symlink_to(weights)
    with pytest.raises(InvalidModel, match="outside the model's folder"):
        run(path)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone", {}, "missing"),
        ("data/weights", {"length": 99}, "beyond the end"),
        ("data/weights", {"length": 8}, "does not fill"),
    ],
)
def test_external_weights_that_are_not_all_there(tmp_path, weights, location, entries, message):
    with pytest.raises(InvalidModel, match=message):
        run(with_external_weights(tmp_path, location, **entries))


def test_external_weights_need_a_path(tmp_path, weights):
    with pytest.raises(InvalidModel, match="load it by its path"):
        run(with_external_weights(tmp_path, "data/weights").read_bytes())


def test_converted_weights_are_shared_between_shapes():
    w, rng = OnnxWriter(), np.random.default_rng(0)
    x = w.input(np.ones((1, 200), np.float32))
    w.inputs[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    stored = [rng.integers(0, 256, (200, 200), np.uint8) for _ in range(2)]
    model = w.model(*(w.MatMul(x, w.DequantizeLinear(array, np.float32(2), np.uint8(9))) for array in stored))
    session, addresses = strop.Session(model, ["CpuRef"]), []
    for batch in (1, 2):
        for output, array in zip(session.run(np.ones((batch, 200), np.float32)), stored, strict=True):
            np.testing.assert_array_equal(output[0], (array - 9.0).sum(0) * 2)
        addresses.append([node.inputs[1].data.ctypes.data for node in nodes_of(session, "Conv")])
    assert addresses[0] == addresses[1]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("shift", range(4))
def test_large_weights_among_small_ones_at_any_alignment(tmp_path, monkeypatch, mapped, shift):
    if mapped:
        monkeypatch.setattr("strop.importers.files.MAPPED_FROM_BYTES", 0)
        monkeypatch.setattr("strop.importers.onnx.MAPPED_FROM_BYTES", 0)
    w, rng = OnnxWriter(), np.random.default_rng(0)
    hidden = w.MatMul(w.Add(w.input(floats(rng, 2, 200)), floats(rng, 200)), floats(rng, 200, 100))
    model = onnx.load_from_string(w.model(w.Mul(w.Neg(hidden), floats(rng, 100, 2, 100))))
    model.producer_name = "x" * (shift + 1)
    onnx.save(model, tmp_path / "model.onnx")
    check(tmp_path / "model.onnx", w.arrays, ["CpuAcc"])


def test_a_small_model_outlives_its_file(tmp_path):
    w, path = OnnxWriter(), tmp_path / "model.onnx"
    path.write_bytes(w.model(w.MatMul(w.input(np.ones((1, 200), np.float32)), np.ones((200, 100), np.float32))))
    session = strop.Session(path, ["CpuRef"])
    path.write_bytes(bytes(path.stat().st_size))
    assert (session.run(w.arrays)[0] == 200).all()


@pytest.mark.parametrize("kind", ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT4E2M1", "UINT4", "INT2"])
def test_narrow_constants_may_be_cast_or_dequantised(kind):
    w = OnnxWriter(25)
    y = w.Sum(w.input(X), w.Cast("narrow", to=TensorProto.FLOAT), w.DequantizeLinear("narrow", np.float32(4)))
    model = onnx.load_from_string(w.model(y))
    model.graph.initializer.append(helper.make_tensor("narrow", TensorProto.DataType.Value(kind), [3], [1, 0, 1]))
    assert run(model.SerializeToString()) == [5, 1, 7]
