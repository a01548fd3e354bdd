"""Random graphs on each backend, against the format's own runtime. STROP_SEEDS=1000:3000 chooses other seeds."""

import os

import pytest

import strop
from tests.properties.onnx_graphs import onnx_case
from tests.properties.tflite_graphs import tflite_case
from tests.support.contract import assert_meets_contract

SEEDS = range(*map(int, os.environ.get("STROP_SEEDS", "0:48").split(":")))
formats = pytest.mark.parametrize("draw", [tflite_case, onnx_case], ids=["tflite", "onnx"])


def assert_agrees(case, backends, threads=None):
    with strop.Session(case.data, backends, threads=threads, cache=False) as session:
        assert_meets_contract(session.run(case.inputs), case.expected)


@formats
@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_processor(draw, seed):
    case = draw(seed)
    assert_agrees(case, ["CpuRef"])
    assert_agrees(case, ["CpuAcc", "CpuRef"], threads=1 + seed % 2)


@formats
@pytest.mark.parametrize("seed", SEEDS[::16])
def test_on_the_gpu(draw, seed):
    assert_agrees(draw(seed), ["GpuAcc", "CpuRef"])
