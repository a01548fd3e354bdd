"""Random graphs on each backend, against the format's own runtime. STROP_SEEDS=1000:3000 chooses other seeds."""

import os
import random

import pytest

import strop
from tests.properties.onnx_graphs import onnx_case
from tests.properties.tflite_graphs import tflite_case
from tests.support.contract import assert_meets_contract
from tests.support.open_sizes import assert_open_sizes_agree, at_other_sizes, fixed_result, with_free_dimensions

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
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_with_free_dimensions(draw, seed):
    """The program is compiled for the drawn sizes or for others, and then meets the rest."""
    case, choices = draw(seed), random.Random(seed)
    others = at_other_sizes(case.inputs)
    runs = [case.inputs, *choices.sample(others, min(len(others), 4))]
    choices.shuffle(runs)
    data = with_free_dimensions(case.data, lambda: choices.random() < 0.7)
    runs = [arrays for arrays in runs if fixed_result(data, arrays)]
    session = assert_open_sizes_agree(data, runs, ["CpuAcc", "CpuRef"])
    assert_meets_contract(session.run(case.inputs), case.expected)


@formats
@pytest.mark.parametrize("seed", SEEDS[::16])
def test_on_the_gpu(draw, seed):
    assert_agrees(draw(seed), ["GpuAcc", "CpuRef"])
