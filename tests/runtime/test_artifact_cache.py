"""A second session for a model file takes its artifact from the cache, unless anything that matters has changed."""

import gc
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import strop
from strop.artifact.container import Container
from strop.importers.files import Contents

X = np.random.default_rng(0).standard_normal((3, 64), np.float32)
PROGRAM = """
import json, sys, numpy, strop
session = strop.Session(sys.argv[1], cache=sys.argv[2])
total = session.run(numpy.ones((5, 64), "f4"))[0].sum()
print(json.dumps([float(total), [*{"llvmlite", "onnx", "google.protobuf", "rich"} & {*sys.modules}]]))
"""


def write_model(folder, seed):
    """Its weights are in a file of their own."""
    weights = np.random.default_rng(seed).standard_normal((64, 48), np.float32)
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[n, 64] x) => (float[n, 48] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    folder.mkdir(exist_ok=True)
    (folder / "weights").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx", weights


def assert_right(session, weights):
    np.testing.assert_allclose(session.run(X)[0], X @ weights, atol=1e-4)


def test_a_warm_session_imports_neither_parser_nor_compiler(tmp_path):
    path, weights = write_model(tmp_path / "model", 1)
    assert_right(strop.Session(path, cache=tmp_path / "cache"), weights)
    done = subprocess.run([sys.executable, "-c", PROGRAM, path, tmp_path / "cache"], capture_output=True, check=True)
    assert json.loads(done.stdout) == [pytest.approx(5 * weights.sum(), abs=1e-2), []]


def test_new_external_weights_are_noticed(tmp_path):
    for seed in (1, 2):
        path, weights = write_model(tmp_path / "model", seed)
        assert_right(strop.Session(path, cache=tmp_path / "cache"), weights)


@pytest.mark.parametrize("damage", ["flipped", "cut", "gone"])
def test_damaged_weights_in_the_cache_cost_only_a_compile(tmp_path, damage):
    path, weights = write_model(tmp_path / "model", 3)
    subprocess.run([sys.executable, "-c", PROGRAM, path, tmp_path / "cache"], capture_output=True, check=True)
    (stored,) = tmp_path.glob("cache/**/*.weights")
    data = stored.read_bytes()
    stored.unlink()
    if damage != "gone":
        middle = len(data) // 2
        stored.write_bytes(data[:middle] if damage == "cut" else data[:middle] + b"\x7f" * 8 + data[middle + 8 :])
    assert_right(strop.Session(path, cache=tmp_path / "cache"), weights)


def test_a_pickle_takes_external_weights_along(tmp_path):
    path, weights = write_model(tmp_path / "model", 4)
    sent = pickle.dumps(strop.Session(path, cache=False))
    shutil.rmtree(tmp_path / "model")
    assert_right(pickle.loads(sent), weights)


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """A model whose files the cache holds copies of, and its weights."""
    monkeypatch.setattr("strop.compiler.file_copies._WORTH_A_COPY", 1)
    monkeypatch.setattr("strop.importers.files._SETTLED_NANOSECONDS", -(10**9))
    path, weights = write_model(tmp_path / "model", 5)
    assert_right(strop.Session(path, cache=tmp_path / "cache"), weights)
    assert len(list(tmp_path.glob("cache/**/*.model"))) == 2
    return path, weights


@pytest.mark.skipif(os.name != "posix", reason="only there do a file's times show that it is unchanged")
class TestCopiesOfModelFiles:
    def test_a_session_keeps_its_model_when_the_file_is_written_over(self, copied, tmp_path):
        path, weights = copied
        session = strop.Session(path, cache=tmp_path / "cache")
        for file in path.parent.iterdir():
            file.write_bytes(bytes(file.stat().st_size))
        shutil.rmtree(tmp_path / "cache")
        assert_right(session, weights)
        assert_right(pickle.loads(pickle.dumps(session)), weights)

    @pytest.mark.parametrize("where", [100, -1])
    def test_a_damaged_copy_is_not_used(self, copied, tmp_path, where):
        for copy in tmp_path.glob("cache/**/*.model"):
            data = bytearray(copy.read_bytes())
            data[where] ^= 0x55
            copy.write_bytes(data)
        assert_right(strop.Session(copied[0], cache=tmp_path / "cache", shapes=[X.shape]), copied[1])


def test_a_closed_session_from_the_cache_is_freed_without_the_cycle_collector(tmp_path):
    path, weights = write_model(tmp_path / "model", 5)
    assert_right(strop.Session(path, cache=tmp_path / "cache"), weights)
    gc.collect()
    gc.disable()
    try:
        before = sum(isinstance(each, Contents | Container) for each in gc.get_objects())
        with strop.Session(path, cache=tmp_path / "cache") as session:
            assert_right(session, weights)
        del session
        assert sum(isinstance(each, Contents | Container) for each in gc.get_objects()) == before
    finally:
        gc.enable()
