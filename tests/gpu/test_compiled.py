"""Compiled files, the cache and pickles with GPU code in them."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import strop
from strop.backends.gpu.backend import GpuAcc
from strop.backends.gpu.devices import open_device
from strop.cli.main import main
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import OnnxWriter, floats

LOADING = """
import sys, numpy as np, strop
session = strop.load(sys.argv[1])
np.save(sys.argv[3], session.run(np.load(sys.argv[2]))[0])
assert {step.backend for step in session.steps} == {"GpuAcc"}
compiler = ("strop.backends", "strop.compiler", "strop.importers", "llvmlite", "onnx", "cuda.bindings.nvrtc")
print(*(name for name in sys.modules if name.startswith(compiler)))
"""
X = floats(np.random.default_rng(1), 5, 16)


@pytest.fixture
def model(tmp_path):
    """Two dense layers and a softmax, for any number of rows."""
    w, rng = OnnxWriter(), np.random.default_rng(0)
    hidden = w.Relu(w.MatMul(w.input(X), floats(rng, 16, 24)))
    w.inputs[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    (path := tmp_path / "model.onnx").write_bytes(w.model(w.Softmax(w.MatMul(hidden, floats(rng, 24, 8) / 24))))
    return path


def expected(model, x):
    return strop.Session(model, "CpuRef").run(x)


def test_a_compiled_file_runs_without_the_compiler(device, model, tmp_path):
    files = [tmp_path / name for name in ("model.strop", "x.npy", "y.npy")]
    strop.compile(model, files[0], device=device)
    np.save(files[1], X)
    done = subprocess.run([sys.executable, "-c", LOADING, *files], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
    assert_meets_contract([np.load(files[2])], expected(model, X))


def test_another_kind_of_device_is_refused(device, model, tmp_path, monkeypatch, capsys):
    strop.compile(model, tmp_path / "model.strop", device=device)
    monkeypatch.setattr(found := open_device(device), "target", replace(found.target, capability=1))
    with pytest.raises(strop.Error, match=r"another .* device .* has capability 1 in place of .* Compile it"):
        strop.load(tmp_path / "model.strop")
    assert main(["inspect", "--compiled", str(tmp_path / "model.strop")]) == 0
    assert f"{device} any system cannot run here" in " ".join(capsys.readouterr().out.split())


def test_a_compiled_file_reports_an_overflow(device, model, tmp_path):
    strop.compile(model, tmp_path / "model.strop", device=device, fp16=True)
    with strop.load(tmp_path / "model.strop") as session:
        with pytest.raises(strop.Error, match="does not fit float16"):
            session.run(X * 3e4)
        np.testing.assert_allclose(session.run(X)[0], expected(model, X)[0], atol=2e-3)


def test_a_session_with_fp16_adapts_however_often_it_was_cached(device, model):
    for _ in range(2):
        with strop.Session(model, ["GpuAcc"], device=device, fp16=True) as session:
            assert_meets_contract(session.run(X * 3e4), expected(model, X * 3e4))
            assert session.kept_in_float32


def test_new_sizes_a_warm_cache_and_a_pickle_compile_nothing(device, model, monkeypatch):
    first = strop.Session(model, ["GpuAcc"], device=device)
    first.run(X)
    monkeypatch.setattr(GpuAcc, "compile", lambda *_: pytest.fail("compiled again"))
    for session in (first, strop.Session(model, ["GpuAcc"], device=device), pickle.loads(pickle.dumps(first))):
        for x in (X[:2], np.tile(X, (9, 1))):
            assert_meets_contract(session.run(x), expected(model, x))
