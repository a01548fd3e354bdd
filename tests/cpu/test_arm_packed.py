"""Dense layers with packed weights and 8-bit inputs, on Arm's dot products."""

import itertools
from functools import partial

import numpy as np
import pytest

from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.codegen.jit import assembly
from strop.ir.types import F32, I8, U8, TensorType
from strop.ops.builder import Builder, constant
from strop.ops.quantized_dense import QuantizedDense
from strop.plan.backend import Options
from tests.cpu.cross import check_emulated, runs_of
from tests.support.contract import assert_meets_contract, random_array
from tests.support.pythons import aarch64_folder


def layer(bits, block, rows, seed, _assumed=None):
    b, rng, grid = Builder(), np.random.default_rng(seed), (21, -(-100 // block))
    weights = random_array(rng, (U8, I8)[seed % 2], (grid[0], grid[1] * block * bits // 8))
    zero_points = rng.integers(0, 2**bits, grid if seed % 3 else (1, 1)).astype(U8)
    parameters = constant(weights), constant(rng.integers(1, 100, grid) / 300, F32), constant(zero_points)
    return b.finish([b.add(QuantizedDense(bits, block, True), b.input(TensorType(F32, (rows, 100))), *parameters)])


@pytest.mark.parametrize("target", ["dotprod", "i8mm"])
def test_they_conform(target, tmp_path):
    aarch64_folder()
    shapes = [*itertools.product((2, 4, 8), (16, 64), (1, 7)), (4, 8, 6), (8, 4, 2), (4, 32, 3)]
    runs = [run for seed, shape in enumerate(shapes) for run in runs_of(partial(layer, *shape, seed), target, seed)]
    check_emulated(runs, target, tmp_path, assert_meets_contract)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("target", "rows", "wanted"), [("dotprod", 12, ".4b["), ("i8mm", 1, ".4b["), ("i8mm", 12, "smmla")]
)
def test_they_use_the_dot_products(target, rows, wanted, bits):
    (kernel,) = CpuAcc(Options(1, f"cpu:{target}", system="linux")).kernels(layer(bits, 32, rows, 0))[1]
    (phase,) = kernel.emit(kernel.space().default)
    assert assembly(phase.source(), phase.target).count(wanted) >= 8
