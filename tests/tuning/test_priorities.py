"""The tuner spends its time far from the roofline, and starts each search with what helped the others."""

from types import SimpleNamespace

import pytest

from strop.artifact.schedule import Space
from strop.tuning.priorities import CostModel, headroom
from strop.tuning.strategy import Strategy
from strop.tuning.workload import DistinctKernel
from tests.support.toy_backend import Tile


def kernel(seconds, macs, bytes_moved):
    return DistinctKernel(None, None, None, None, False, [SimpleNamespace(macs=macs, bytes_moved=bytes_moved)], seconds)


def test_a_kernel_at_either_roof_has_little_headroom():
    computing, copying, wasteful = kernel(4, 400, 4), kernel(4, 0, 40), kernel(2, 20, 2)
    room = headroom([computing, copying, wasteful])
    assert room[computing] == pytest.approx(room[copying])
    assert room[wasteful] > 3 * room[computing] > 0


def test_a_change_that_helped_one_kernel_is_tried_first_on_the_next():
    default = Tile()
    field, value = next(iter(default.choices().items()))
    space, costs = Space(default, {field: tuple(range(value, value + 8))}), CostModel()
    good = space.vary(default, {field: value + 6})
    assert Strategy(space, default, [], effect=costs.effect).propose() != good
    costs.learn(default, good, 0.7)
    assert Strategy(space, default, [], effect=costs.effect).propose() == good
