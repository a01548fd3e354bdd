"""A session's metadata and signatures."""

import pickle
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

import strop
from tests.support.onnx_models import parsed
from tests.support.tflite_writer import ModelWriter


def test_onnx_properties():
    model = onnx.load_from_string(parsed("net (float[2] x) => (float[2] y) { y = Neg(x) }"))
    model.producer_name, model.model_version = "exporter", 7
    helper.set_model_props(model, {"stride": "32", "labels": '["ant", "bee"]'})
    metadata = strop.Session(model.SerializeToString(), "CpuRef").metadata
    assert metadata == {"stride": "32", "labels": '["ant", "bee"]'}
    assert (metadata.name, metadata.author, metadata.version) == ("net", "exporter", "7")
    assert metadata.labels == {"y": ("ant", "bee")}


def test_tflite_metadata(models, caplog):
    path = models / "selfie_segmentation_f16.tflite"
    metadata = strop.Session(path, "CpuRef").metadata
    assert metadata["name"] == metadata.name == "ImageSegmenter"
    assert metadata.normalization == {"input_1": ((0,), (255,))}
    assert metadata.files == {"labels.txt": zipfile.ZipFile(path).read("labels.txt")}
    assert metadata.labels == {"activation_10": ("selfie",)}
    assert strop.Session(models / "micro_speech_i8.tflite", "CpuRef").metadata == {"min_runtime_version": "1.5.0"}

    damaged = path.read_bytes().replace(b"PK\x01\x02", b"PK\0\0")
    assert not strop.Session(damaged, "CpuRef").metadata.labels
    assert "metadata is damaged" in caplog.text


def two_signatures():
    """`store` keeps x in a resource, and `add` gives it plus y."""
    model = ModelWriter()

    def handle(graph):
        return graph.op("VAR_HANDLE", outputs=[graph.tensor((), "resource")], container="", shared_name="kept")[0]

    x = model.input((2,))
    model.op("ASSIGN_VARIABLE", handle(model), x, outputs=[])
    model.signature("store", {"x": x}, {"echo": (echo := model.op("NEG", x, shape=(2,)))})
    other = model.subgraph()
    y = other.input((2,))
    total = other.op("ADD", other.op("READ_VARIABLE", handle(other), dtype="float32", shape=(2,)), y, shape=(2,))
    other.returns(total)
    other.signature("add", {"y": y}, {"total": total})
    return model.finish(echo)


def test_signatures_share_their_variables():
    store = strop.Session(two_signatures(), signature="store")
    assert store.signatures == ("store", "add")
    add = store.signature("add")
    assert [info.name for info in (*add.inputs, *add.outputs)] == ["y", "total"]
    for value in (1, 5):
        store.run({"x": [value, 2]})
        assert add.run({"y": [10, 20]})[0].tolist() == [10 + value, 22]
    assert pickle.loads(pickle.dumps(add)).run({"y": [0, 0]})[0].tolist() == [5, 2]
    store.close()
    assert add.run({"y": [0, 0]})[0].tolist() == [5, 2]
    with pytest.raises(strop.Error, match="no signature 'other'; it has 'store', 'add'"):
        add.signature("other")


def test_signatures_share_their_weights():
    model, weights = ModelWriter(), np.ones((1024, 1024), np.float32)
    for graph, key in ((model, "one"), (model.subgraph(), "again")):
        x, constant = graph.input((1, 1024)), graph.constant(weights)
        graph.graph.tensors[constant].buffer = model.graph.tensors[constant].buffer
        graph.returns(y := graph.op("FULLY_CONNECTED", x, constant, shape=(1, 1024)))
        graph.signature(key, {"x": x}, {"y": y})
    first = strop.Session(model.finish(y), threads=1)
    tracemalloc.start()
    second = first.signature("again")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < weights.nbytes / 4
    assert (second.run(weights[:1])[0] == 1024).all()
