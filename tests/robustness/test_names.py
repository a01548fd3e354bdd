"""A model's names are labels only: they reach neither generated source nor a path."""

import numpy as np
import onnx
import pytest

import strop
from strop.artifact.schedule import choose_default
from strop.backends.cpu.codegen import jit
from strop.backends.gpu.lowering import lower
from strop.runtime.gpu.drivers import open_device
from tests.support.onnx_models import OnnxWriter, floats
from tests.support.tflite_writer import ModelWriter

MARK = "zebra"
NAME = f'../{MARK}*/ "\n#error {MARK}\\'


def tflite_model():
    model, weights = ModelWriter(), np.ones((5, 3, 3, 2), np.float32)
    x = model.input((1, 6, 7, 2), name=NAME + "x")
    y = model.op("CONV_2D", x, model.constant(weights, name=NAME + "w"), None, name=NAME + "y")
    return model.finish(model.op("SOFTMAX", y, name=NAME + "z"))


def onnx_model():
    w, rng = OnnxWriter(), np.random.default_rng(0)
    y = w.Softmax(w.Conv(w.input(floats(rng, 1, 6, 7, 2)), floats(rng, 5, 6, 2, 2)))
    return onnx.compose.add_prefix(onnx.load_from_string(w.model(y)), NAME).SerializeToString()


@pytest.mark.parametrize("model", [tflite_model, onnx_model])
def test_names_stay_out_of_source_and_paths(model, tmp_path, monkeypatch, opencl):
    sources, generate = [], jit.worker.generate
    monkeypatch.setattr(jit, "_recent", {})
    monkeypatch.setattr(jit.worker, "generate", lambda source, cpu: sources.append(source) or generate(source, cpu))
    with strop.Session(model(), "CpuAcc", cache=tmp_path / "cache") as session:
        session.run(np.ones((1, 6, 7, 2), np.float32))
        assert MARK in session.inputs[0].name
        graph = session.engine.programs[0].graph
    kernels = [(s.name, s.text) for s in lower(graph, open_device(None).target, choose_default).sources]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any(sources) and kernels and files
    assert repr([sources, kernels, list(tmp_path.rglob("*"))]).count(MARK) == 0
