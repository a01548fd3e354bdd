"""First layers, whose windows Arm gathers into patches."""

from functools import partial

import pytest

from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.stages.convolution import Convolution
from strop.backends.cpu.stages.dense import dense_product
from strop.backends.cpu.target import TARGETS
from strop.ir.types import I8, U8, TensorType
from strop.kernel.fusion import fuse
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.window import Window
from tests.cpu.cases import Case
from tests.cpu.cross import check_emulated, runs_of
from tests.support.contract import assert_meets_contract
from tests.support.pythons import aarch64_folder


def stem(seed, assumed):
    case = Case(seed, assumed)
    x = case.image(case.pick(I8, U8), 3, least=7)
    size, stride = case.pick(3, 3, 7), case.pick(1, 2)
    window = Window.valid((size, size), (stride, stride), (case.pick(1, 1, 2), 1)).same(x.shape[1:3])
    y = case.convolve(x, case.pick(32, 40), window)
    return case.b.finish([case.convolve(y, y.shape[3], case.window(y, (3,)), y.shape[3]) if seed % 2 else y])


@pytest.mark.parametrize("target", ["neon", "dotprod", "i8mm"])
def test_they_give_the_references_bytes(target, tmp_path):
    aarch64_folder()
    seeds = range(10 * len(target), 10 * len(target) + 5)
    runs = [run for seed in seeds for run in runs_of(partial(stem, seed), target, seed, is_open=seed % 5 == 4)]
    check_emulated(runs, target, tmp_path, assert_meets_contract)


@pytest.mark.parametrize(("target", "outputs", "runs"), [("dotprod", 32, 1), ("dotprod", 8, 3), ("avxvnni", 32, 3)])
def test_they_are_gathered_only_where_that_pays(target, outputs, runs):
    b = Builder()
    x, weights = b.input(TensorType(I8, (1, 32, 32, 3))), constant([[[[1] * 3] * 3] * 3] * outputs, I8)
    (group,) = fuse(b.finish([b.add(Conv(Window.valid((3, 3))), x, weights)])).groups
    assert dense_product(Convolution(group), Machine(TARGETS[target], 1), False).runs == runs
