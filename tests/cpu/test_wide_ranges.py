"""Float kernels keep the numeric contract on inputs that are far from tame: masks, huge values and long sums."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from strop.artifact.schedule import choose_default
from strop.backends.cpu.target import runnable_targets
from strop.ir.types import F32, F64, TensorType
from strop.ops import functions as f
from strop.ops.arithmetic import Clamp
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv, MatMul
from strop.ops.interpreter import evaluate
from strop.ops.reduction import Pool, Reduce
from strop.ops.window import Window
from tests.cpu.conformance import backend_for
from tests.support.contract import assert_meets_contract

TARGETS = list(dict.fromkeys([next(iter(runnable_targets())), "portable"]))
SAME = replace(Window.valid((3, 3)), pads=((1, 1), (1, 1)))
LOWEST = float(np.finfo(F32).min)


def graph_of(make, inputs, dtype):
    b = Builder()
    return b.finish([make(b, dtype, *(b.input(TensorType(dtype, x.shape)) for x in inputs))])


def in_float64(make, *inputs):
    return [y.astype(F32) for y in evaluate(graph_of(make, inputs, F64), [x.astype(F64) for x in inputs])]


def winograd(target, size, weights, shape):
    def make(b, dtype, x):
        return b.add(Clamp(0, np.inf), b.add(Conv(SAME), x, constant(weights, dtype)))

    graph = graph_of(make, [np.empty(shape)], F32)
    return make, backend_for(target).compile(graph, lambda _, space: replace(space.default, winograd=size))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("kind", ["positive", "shift", "pruned"])
def test_winograd_beside_a_mask(target, size, kind):
    rng, shape = np.random.default_rng(0), (1, 14, 19, 40)
    weights = rng.random((24, 3, 3, 40), F32) / 100
    weights *= {"positive": 1, "shift": np.arange(9).reshape(3, 3, 1) == 0, "pruned": np.eye(3)[..., None]}[kind]
    make, executable = winograd(target, size, weights, shape)
    places = (np.s_[:, :, 10:], np.s_[:, 7:, :, :3], np.s_[:, 4, 7], np.s_[:, ::5, ::3])
    for mask in (*-np.geomspace(1, 1e5, 31), -1e9, -1e25, LOWEST / 4):
        for place in places:
            x = rng.random(shape, F32)
            x[place] = mask
            assert_meets_contract(executable.run([x]), in_float64(make, x))


def test_winograd_is_kept_on_usual_data_and_says_when_it_is_not(caplog):
    rng, shape = np.random.default_rng(0), (1, 30, 30, 64)
    _, executable = winograd(TARGETS[0], 4, rng.standard_normal((64, 3, 3, 64), F32), shape)
    x = rng.standard_normal(shape, F32).clip(0)
    with caplog.at_level(logging.INFO, "strop"):
        executable.run([x])
        assert not caplog.records
        x[0, 9, 9] = np.nan
        (y,) = executable.run([x])
    assert "Winograd" in caplog.text
    assert np.argwhere(np.isnan(y).any(-1)[0]).tolist() == [[i, j] for i in (8, 9, 10) for j in (8, 9, 10)]


def convolution(window, weights, groups=1):
    return lambda b, dtype, x: b.add(Conv(window, groups), x, constant(np.full(weights, np.float32(0.7)), dtype))


LONG_SUMS = {
    "dense": (convolution(Window.valid((1, 1)), (16, 1, 1, 70001)), [(1, 1, 3, 70001)]),
    "very long dense": (convolution(Window.valid((1, 1)), (2, 1, 1, 3_000_001)), [(1, 1, 1, 3_000_001)]),
    "large window": (convolution(Window.valid((40, 40)), (16, 40, 40, 48)), [(1, 40, 42, 48)]),
    "dilated": (convolution(Window.valid((2, 90), (1, 1), (1, 2)), (16, 2, 90, 500)), [(1, 2, 181, 500)]),
    "tall window": (convolution(Window.valid((50000, 1)), (16, 50000, 1, 2)), [(1, 50000, 1, 2)]),
    "depthwise": (convolution(Window.valid((1, 50000)), (16, 1, 50000, 1), 16), [(1, 1, 50001, 16)]),
    "product": (lambda b, _, x, y: b.add(MatMul(), x, y), [(5, 66000), (66000, 17)]),
    "columns": (lambda b, _, x: b.add(Reduce("add", (0,)), x), [(4_000_000, 2)]),
    "pool": (lambda b, _, x: b.add(Pool("add", Window.valid((1, 60000))), x), [(1, 1, 60002, 8)]),
}


@pytest.mark.parametrize("target", [*TARGETS, "CpuRef"])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_of_equal_terms(target, name):
    make, shapes = LONG_SUMS[name]
    inputs = [np.full(shape, 0.1, F32) for shape in shapes]
    graph = graph_of(make, inputs, F32)
    got = (
        evaluate(graph, inputs)
        if target == "CpuRef"
        else backend_for(target).compile(graph, choose_default).run(inputs)
    )
    assert_meets_contract(got, in_float64(make, *inputs))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", [f.Gelu(), f.Gelu(True), f.HardSwish(), f.Elu(), f.Sigmoid(), f.Tanh()], ids=str)
def test_activations_at_every_scale(target, op):
    def make(b, dtype, x):
        return b.add(op, x)

    tame = np.linspace(-3, 3, 40, dtype=F32)
    executable = backend_for(target).compile(graph_of(make, [tame], F32), choose_default)
    masked = (np.where(tame < -2, np.float32(mask), tame) for mask in (-1e4, -1e9, LOWEST))
    for x in (*masked, *(tame * np.float32(scale) for scale in (1e-30, 1e-6, 1e-2, 1e10, 1e38))):
        assert_meets_contract(executable.run([x]), in_float64(make, x))
