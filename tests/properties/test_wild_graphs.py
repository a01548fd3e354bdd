"""Random graphs with wide ranges, masks, long sums, empty axes and extreme scales."""

import pytest

from tests.properties.test_random_graphs import SEEDS, assert_agrees, formats


@formats
@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_processor(draw, seed):
    case = draw(seed, wild=True)
    assert_agrees(case, ["CpuRef"])
    assert_agrees(case, ["CpuAcc", "CpuRef"], threads=1 + seed % 2)


@formats
@pytest.mark.parametrize("seed", SEEDS[::8])
def test_on_the_gpu(draw, seed):
    assert_agrees(draw(seed, wild=True), ["GpuAcc", "CpuRef"])
