"""The same scripts on ONNX Runtime and on the drop-in."""

import json
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest

import strop
from strop.compat import onnxruntime as ours
from tests.support.devices import first_device
from tests.support.onnx_models import parsed

X = np.float32([[1, -2], [3, 4]])


def model():
    proto = onnx.load_from_string(
        parsed("""net (float[batch,2] x, float[2] bias) => (float[batch,2] y, bool[batch,2] positive)
            <float[2] bias = {10, 20}, float zero = {0}> { y = Add(x, bias)  positive = Greater(x, zero) }""")
    )
    proto.producer_name, proto.domain, proto.model_version = "tests", "example", 3
    proto.doc_string, proto.graph.doc_string = "of the model", "of the graph"
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    return proto.SerializeToString()


def on_both(script):
    """`script` takes the module and yields what it sees."""
    seen, expected = (list(script(module)) for module in (ours, real))
    np.testing.assert_equal(seen, expected)


def raised(call, *arguments):
    """The name of the exception's class, as ONNX Runtime's user would catch it."""
    with pytest.raises(Exception) as caught:
        call(*arguments)
    return next((k.__name__ for k in (ValueError, TypeError, RuntimeError) if isinstance(caught.value, k)), None) or (
        type(caught.value).__name__,
        str(caught.value).split(" : ")[:3],
    )


def test_describing_and_running():
    def script(ort):
        session = ort.InferenceSession(model(), providers=[("CPUExecutionProvider", {})])
        for side in (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()):
            yield [(arg.name, arg.type, arg.shape) for arg in side]
        meta = session.get_modelmeta()
        yield [getattr(meta, name) for name in dir(real.ModelMetadata) if name[0] != "_"]
        yield session.get_providers(), session.get_provider_options()
        yield session.run(None, {"x": X}), session.run([], {"x": X.T}), session.run(["positive", "y"], {"x": X[:1]})
        yield session.run(["y"], {"x": X.tolist(), "bias": X[0]})
        yield session.run(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})

    on_both(script)


def test_options_and_enumerations():
    def script(ort):
        for name in ("SessionOptions", "RunOptions"):
            theirs, options = getattr(real, name)(), getattr(ort, name)()
            values = [getattr(options, n) for n in dir(theirs) if n[0] != "_" and not callable(getattr(theirs, n))]
            yield [getattr(value, "value", value) for value in values]
        for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtMemType", "OrtAllocatorType"):
            yield {key: int(value) for key, value in getattr(ort, name).__members__.items()}
        options = ort.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("batch", 2)
        yield options.get_session_config_entry("session.intra_op.allow_spinning")
        yield raised(options.get_session_config_entry, "other")
        session = ort.InferenceSession(model(), options)
        yield session.get_inputs()[0].shape, session.run(None, {"x": X}), raised(session.run, None, {"x": X[:1]})

    on_both(script)


def test_mistakes(tmp_path):
    def script(ort):
        session, stop = ort.InferenceSession(model()), ort.RunOptions()
        stop.terminate = True
        for feed in ({}, {"x": X, "other": X}, {"x": X.astype(float)}, {"x": X[0]}, {"x": X[:, :1]}):
            yield raised(session.run, None, feed)
        yield raised(session.run, ["other"], {"x": X}), raised(session.run, None, {"x": X}, stop)
        for source in (tmp_path / "missing.onnx", b"no model", model()[:-9], 3):
            yield raised(ort.InferenceSession, source)

    on_both(script)


def test_binding():
    def script(ort):
        session, x, y = ort.InferenceSession(model()), X.copy(), np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("positive")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        x *= -1
        session.run_with_iobinding(binding)
        yield y.copy(), binding.copy_outputs_to_cpu()
        value, result = (
            ort.OrtValue.ortvalue_from_numpy(x),
            ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32),
        )
        binding.clear_binding_outputs()
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", result)
        value.update_inplace(X * 3)
        session.run_with_iobinding(binding)
        yield x, result.numpy().copy(), binding.get_outputs()[0].data_ptr() == result.data_ptr()
        (v,) = session.run_with_ort_values(["positive"], {"x": value})
        yield v.shape(), v.data_type(), v.element_type(), v.device_name(), v.tensor_size_in_bytes(), v.numpy().copy()
        binding.bind_cpu_input("x", X[:1])
        yield raised(session.run_with_iobinding, binding)

    on_both(script)


def test_run_async():
    answers, session = queue.Queue(), ours.InferenceSession(model())
    session.run_async(["y"], {"x": X}, lambda *given: answers.put(given), "mine")
    np.testing.assert_equal(answers.get(timeout=60), ([X + np.float32([10, 20])], "mine", ""))


def test_threads_providers_and_files(tmp_path, caplog):
    options = ours.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling = 3, True
    options.profile_file_prefix, options.optimized_model_filepath = str(tmp_path / "p"), str(tmp_path / "m.onnx")
    session = ours.InferenceSession(model(), options, ["CoreMLExecutionProvider"])
    assert session._session.threads == 3
    assert session.get_providers() == ["CPUExecutionProvider"] and "CoreMLExecutionProvider is not used" in caplog.text
    np.testing.assert_equal(session.run(None, {"x": X}), real.InferenceSession(tmp_path / "m.onnx").run(None, {"x": X}))
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())] == ["model_run"]


def test_the_cuda_provider_runs_on_the_gpu():
    first_device("cuda")
    session = ours.InferenceSession(model(), providers=[("CUDAExecutionProvider", {"device_id": 0})])
    assert (
        session.get_providers() == ours.get_available_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    np.testing.assert_equal(session.run(["y"], {"x": X}), [X + np.float32([10, 20])])
    assert {step.backend for step in session._session.steps} == {"GpuAcc"}


def test_what_would_change_results_is_refused(monkeypatch):
    options, refused = ours.SessionOptions(), ours.capi.onnxruntime_pybind11_state.NotImplemented
    assert issubclass(refused, strop.Error)
    for call in (
        lambda: options.add_initializer("bias", ours.OrtValue.ortvalue_from_numpy(X[0])),
        lambda: options.register_custom_ops_library("ops.so"),
        lambda: options.add_session_config_entry("optimization.enable_gelu_approximation", "1"),
    ):
        with pytest.raises(refused, match="would change the results"):
            call()
    monkeypatch.setattr(ours._session, "_seeded", threading.Event())
    ours.set_seed(1)
    ours.InferenceSession(model()).run(None, {"x": X})
    with pytest.raises(refused, match="set_seed"):
        ours.InferenceSession(parsed("g (float[2,2] x) => (float[2,2] y) { y = RandomNormalLike(x) }")).run(
            None, {"x": X}
        )


SCRIPT = """
import importlib.metadata, multiprocessing, sys
import beside

def home(_):
    import onnxruntime.quantization
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    assert Fail is onnxruntime.capi.onnxruntime_pybind11_state.Fail
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    return onnxruntime.InferenceSession.__module__.split(".")[0]

if __name__ == "__main__":
    {prelude}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(home(0), *pool.map(home, [0]), *sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("words", "prelude"),
    [
        ("-m strop.compat.onnxruntime app/main.py", ""),
        ("app/main.py", "import onnxruntime, strop.compat.onnxruntime as ort; ort.install()"),
    ],
)
def test_import_finds_the_drop_in_in_workers_too(tmp_path, words, prelude):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/beside.py").touch()
    (tmp_path / "app/main.py").write_text(SCRIPT.format(prelude=prelude))
    done = subprocess.run([sys.executable, *words.split(), "--flag"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "strop strop --flag\n", done.stderr
    assert ("keeps the real one" in done.stderr) == bool(prelude)
