"""Random TFLite graphs with wide ranges, masks, long sums, empty axes and extreme scales."""

import pytest

from tests.properties.test_random_graphs import SEEDS, assert_agrees
from tests.properties.tflite_graphs import tflite_case


@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_processor(seed):
    case = tflite_case(seed, wild=True)
    assert_agrees(case, ["CpuRef"])
    assert_agrees(case, ["CpuAcc", "CpuRef"], threads=1 + seed % 2)


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_on_the_gpu(seed):
    assert_agrees(tflite_case(seed, wild=True), ["GpuAcc", "CpuRef"])
