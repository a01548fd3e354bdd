"""Strop's commands in two other Pythons: one with the lowest declared versions, and Windows's under Wine."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, save

import strop
from tests.support.contract import assert_meets_contract, random_array

ROOT = Path(__file__).parents[2]
PYTHONS = {"lowest": "python/bin/python", "windows": "python.sh"}
ONLY_LOWEST = pytest.mark.parametrize("python", ["lowest"], indirect=True)


@pytest.fixture(params=PYTHONS)
def python(request, tmp_path):
    """Runs the other Python with the given arguments, and returns what it printed."""
    variable = f"STROP_{request.param.upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"run .ci/{request.param} FOLDER and set {variable}=FOLDER")
    program = Path(os.environ[variable]).resolve() / PYTHONS[request.param]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "STROP_CACHE_DIR": str(tmp_path / "cache")}

    def run(*arguments):
        done = subprocess.run([program, *arguments], cwd=tmp_path, env=environment, capture_output=True, timeout=600)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout.decode(errors="replace")

    return run


def assert_runs_as_here(python, folder, model, *flags):
    """The other Python's outputs for random inputs meet the contract, against CpuRef in this one."""
    with strop.Session(model, backends=["CpuRef"]) as session:
        (info,) = session.inputs
        x = random_array(np.random.default_rng(0), info.dtype, [n if isinstance(n, int) else 1 for n in info.shape])
        expected = session.run(x)
    np.save(folder / "x.npy", x)
    names = [f"y{number}.npy" for number in range(len(expected))]
    python("-m", "strop", "run", model, "-N", "-d", "x.npy", "-w", ",".join(names), *flags)
    assert_meets_contract([np.load(folder / name) for name in names], expected)


def test_a_picture_gets_its_label(python, models):
    files = ["-d", models / "inputs/parrot.jpg", "--labels", models / "inputs/labels_imagenet_1001.txt"]
    assert "macaw" in python("-m", "strop", "run", models / "mobilenet_v1_025_224_f32.tflite", *files, "--top", "1")


@pytest.mark.parametrize("name", ["mlperf_resnet8_i8.tflite", "mnist_lstm_f32.tflite", "fastestdet_f32.onnx"])
def test_real_models(python, models, tmp_path, name):
    assert_runs_as_here(python, tmp_path, models / name, "--number-of-threads", "2")


def test_bench_tunes_and_gives_peak_memory_and_profile_reads_the_tuning(python, models):
    model, tuning = models / "micro_speech_i8.tflite", ["--tuning-path", "tuning.json"]
    printed = python("-m", "strop", "bench", model, "--format", "json", "--iterations", "20", "--budget", "2", *tuning)
    (result,) = json.loads(printed)["results"]
    assert 10 < result["tuned"]["peak_memory_mb"] < 2000
    assert "CpuAcc" in python("-m", "strop", "profile", model, *tuning)


@ONLY_LOWEST
def test_every_module_imports(python):
    script = """
import importlib, pkgutil, strop
names = [each.name for each in pkgutil.walk_packages(strop.__path__, "strop.") if not each.name.endswith("__main__")]
print(*(importlib.import_module(name).__name__ for name in names))
"""
    assert "strop.compat.pyarmnn" in python("-c", script).split()


@ONLY_LOWEST
def test_opencl(python, models, tmp_path, opencl):
    assert_runs_as_here(python, tmp_path, models / "micro_speech_i8.tflite", "-c", "GpuAcc", "--device", opencl)


@ONLY_LOWEST
def test_cuda_12_compiles_the_kernels(python):
    tests = f"{ROOT}/tests/gpu/test_families.py::test_cuda_kernels_compile"
    assert "2 passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", tests, "-k", "Orin or Maxwell")


@ONLY_LOWEST
@pytest.mark.parametrize("kind", [TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN])
def test_narrow_float_weights(python, tmp_path, kind):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    nodes = [
        helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["x", "wide"], ["y"]),
    ]
    graph = helper.make_graph(nodes, "narrow", [x], [y], [helper.make_tensor("w", kind, [3], [1.5, -0.25, 3])])
    save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]), tmp_path / "narrow.onnx")
    assert_runs_as_here(python, tmp_path, tmp_path / "narrow.onnx")
