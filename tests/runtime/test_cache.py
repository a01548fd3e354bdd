import os

import numpy as np
import pytest

import strop
from strop.backends.cpu import kernel_cache
from strop.backends.cpu.codegen import worker
from strop.compiler.cache import FolderCache
from tests.support.onnx_models import OnnxWriter, floats
from tests.support.small_models import convolution_network, images

NETWORK = convolution_network(size=4)
(X,) = images(1, (1, 4, 4, 8))


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows whenever CpuAcc has to generate code."""
    calls, start_compiling = [], kernel_cache.start_compiling
    monkeypatch.setattr(kernel_cache, "start_compiling", lambda *given: calls.append(1) or start_compiling(*given))
    return calls


def test_the_cache_is_automatic_and_a_damaged_entry_is_rebuilt(tmp_path, monkeypatch, compiles):
    monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path))
    expected = strop.Session(NETWORK).run(X)
    (entry,) = tmp_path.glob("*/*")
    good = entry.read_bytes()
    for content, rebuilt in ((good, False), (good[:-1], True), (b"", True), (good[:99] + b"?" + good[100:], True)):
        entry.write_bytes(content)
        compiles.clear()
        np.testing.assert_array_equal(strop.Session(NETWORK).run(X), expected)
        assert bool(compiles) == rebuilt
        compiles.clear()
        strop.Session(NETWORK)
        assert not compiles


def repeated_layers(width):
    rng, w = np.random.default_rng(0), OnnxWriter()
    x = w.input(floats(rng, 3, width))
    for _ in range(4):
        x = w.Relu(w.MatMul(x, floats(rng, width, width)))
    return w.model(x)


@pytest.mark.parametrize("threads", [1, 2])
def test_layers_that_differ_only_in_their_weights_are_compiled_once(compiles, threads):
    assert len(strop.Session(repeated_layers(20), threads=threads, cache=False).steps) == 4
    assert len(compiles) == 1


def test_running_out_of_memory_in_llvm_reaches_the_caller(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(worker, "generate", exhausted)
    with pytest.raises(strop.Error, match="memory"):
        strop.Session(repeated_layers(23), threads=2, cache=False)


def test_an_entry_answers_only_its_own_key(tmp_path):
    cache = FolderCache(tmp_path)
    cache.put("first", b"one")
    cache.put("second", b"two")
    assert cache.get("first") == b"one"
    a, b = tmp_path.glob("*/*")
    a.replace(b)
    assert cache.get("first") is cache.get("second") is None


def test_the_folder_is_bounded_and_keeps_what_is_in_use(tmp_path):
    cache = FolderCache(tmp_path, capacity=200_000)
    (tmp_path / "bystander").touch()
    cache.put("in use", b"code")
    for number in range(60):
        for entry in tmp_path.glob("*/*"):
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert cache.get("in use") == b"code"
        cache.put(str(number), bytes(10_000))
        assert sum(entry.stat().st_size for entry in tmp_path.glob("*/*")) <= 200_000
    assert cache.get("59") and not cache.get("0")
    assert (tmp_path / "bystander").exists()


def test_a_folder_that_cannot_be_written_costs_only_a_compile(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert strop.Session(NETWORK, cache=tmp_path / "file" / "below").run(X)[0].any()
    assert not caplog.records


def test_one_file_ships_every_kernel(tmp_path):
    shipped = tmp_path / "model.kernels"
    shipped.touch()
    strop.Session(NETWORK, cache=tmp_path / "here")
    session = strop.Session(NETWORK, cache=tmp_path / "here")
    session.save_cached_network(shipped)
    elsewhere = strop.Session(NETWORK, cache=tmp_path / "there", cached_network=shipped)
    np.testing.assert_array_equal(elsewhere.run(X), session.run(X))
    assert list(tmp_path.glob("here/*/*")) and not (tmp_path / "there").exists(), "nothing was compiled there"


def test_a_damaged_shipped_file_is_a_warning_and_another_file_is_left_alone(tmp_path, caplog, compiles):
    session, shipped = strop.Session(NETWORK), tmp_path / "model.kernels"
    session.save_cached_network(shipped)
    shipped.write_bytes(shipped.read_bytes()[:-5])
    np.testing.assert_array_equal(strop.Session(NETWORK, cache=False, cached_network=shipped).run(X), session.run(X))
    assert compiles and "damaged" in caplog.text
    shipped.write_bytes(b"somebody's model")
    for use in (session.save_cached_network, lambda path: strop.Session(NETWORK, cached_network=path)):
        with pytest.raises(strop.Error, match="not a cached network"):
            use(shipped)
    assert shipped.read_bytes() == b"somebody's model"


@pytest.mark.parametrize("quantized", [False, True])
def test_layers_that_share_code_keep_their_own_weights_biases_and_scales(compiles, quantized):
    rng, w = np.random.default_rng(0), OnnxWriter()
    x = w.input(floats(rng, 5, 48))
    for scale in (0.01, 0.02, 0.03):
        if quantized:
            stored, step, zero_point = w.DynamicQuantizeLinear(x, outputs=3)
            sums = w.MatMulInteger(stored, rng.integers(-9, 9, (48, 48)).astype(np.int8), zero_point)
            x = w.Mul(w.Mul(w.Cast(sums, to=1), step), np.float32(scale))
        else:
            x = w.MatMul(x, floats(rng, 48, 48))
        x = w.Mul(w.Tanh(w.Add(x, floats(rng, 48))), floats(rng, 48))
    session = strop.Session(w.model(x), cache=False)
    assert len(compiles) == len(session.steps) // 3
    np.testing.assert_allclose(session.run(w.arrays), strop.Session(w.model(x), "CpuRef").run(w.arrays), atol=1e-4)
