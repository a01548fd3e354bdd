"""The example backend, through each way in."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import strop as api
from strop.compat import pyarmnn as ann
from tests.support.tflite_writer import ModelWriter

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture(autouse=True)
def custom_model(strop):
    model = ModelWriter()
    kept = model.op("Threshold", model.op("NEG", model.input((1, 4), name="x")), shape=(1, 4), level=-2.0, name="kept")
    Path("custom.tflite").write_bytes(model.finish(model.op("ABS", kept, shape=(1, 4), name="y")))


def test_from_a_folder(strop):
    finished = strop("run custom.tflite -d x.txt --parse-unsupported -c Example,CpuAcc -v -p -b", EXAMPLE)
    assert finished.values("y") == [[1, 2, 0, 0]]
    assert '"layerName": "kept"' in finished.out
    assert "LayerName : kept\\lLayerType : Threshold\\lBackendID : Example" in Path("custom.dot").read_text()


def test_a_stand_in_that_nothing_claims(strop):
    assert "does not support this model's Threshold" in strop("run custom.tflite").refusal
    finished = strop("run custom.tflite --parse-unsupported")
    assert "no listed backend runs Threshold" in finished.refusal
    assert "add a plug-in backend" in finished.refusal


def test_from_an_entry_point(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE / "example_backend.py", "installed_example.py")
    Path("example-1.dist-info").mkdir()
    Path("example-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 1\n")
    Path("example-1.dist-info/entry_points.txt").write_text("[strop.backends]\nExample = installed_example:Example\n")
    monkeypatch.syspath_prepend(tmp_path)
    network = api.Network()
    x = network.input("x", (2,))
    network.output(*network.stand_in("Threshold", [x], [((2,), "float32")], options=flexbuffers.Dumps({"level": 1})))
    with api.Session(network, ["CpuAcc", "Example"]) as session:
        assert session.run(np.float32([0.5, 3]))[0].tolist() == [0, 3]
        assert [step.backend for step in session.steps] == ["Example"]


def test_from_pyarmnn():
    creation = ann.CreationOptions()
    creation.m_DynamicBackendsPath = str(EXAMPLE)
    runtime, parser = ann.IRuntime(creation), ann.ITfLiteParser(ann.TfLiteParserOptions(True))
    network = parser.CreateNetworkFromBinaryFile("custom.tflite")
    optimized, warnings = ann.Optimize(network, ["Example", "CpuRef"], runtime.GetDeviceSpec())
    assert warnings[0].startswith("WARNING: Layer of type NEG is not supported on requested backend Example")
    inputs = ann.make_input_tensors([parser.GetNetworkInputBindingInfo(0, "x")], [np.float32([1, -2, 3.5, 4])])
    outputs = ann.make_output_tensors([parser.GetNetworkOutputBindingInfo(0, "y")])
    runtime.EnqueueWorkload(runtime.LoadNetwork(optimized)[0], inputs, outputs)
    assert ann.workload_tensors_to_ndarray(outputs)[0].tolist() == [[1, 2, 0, 0]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("protocol_version = 1", "protocol_version = 2", "has protocol_version 2; this Strop needs 1"),
        ("np.zeros_like(x), x)", "0, x).astype(int)", "the backend Example gave int64[1,4]"),
    ],
)
def test_a_faulty_plug_in(strop, old, new, cause):
    Path("faulty_backend.py").write_text((EXAMPLE / "example_backend.py").read_text().replace(old, new))
    assert cause in strop("run custom.tflite -d x.txt --parse-unsupported -c Example,CpuRef -b .").refusal


def test_a_broken_file_leaves_the_others(strop):
    shutil.copy(EXAMPLE / "example_backend.py", ".")
    Path("broken_backend.py").write_text("import no_such_module")
    finished = strop("run custom.tflite -d x.txt --parse-unsupported -c Example,CpuRef -b .")
    assert finished.values("y") == [[1, 2, 0, 0]]
    assert "skipping the plug-in" in finished.err
    assert "does not exist" in strop("run neg.tflite -c Example -b nowhere").refusal
