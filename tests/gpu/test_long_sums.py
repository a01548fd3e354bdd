"""Sums of many equal floats, whose rounding errors all lean one way, against the same sums in float64."""

from dataclasses import replace

import numpy as np
import pytest

from strop.artifact.schedule import choose_default
from strop.ir.types import F32, TensorType
from strop.ops.arithmetic import Abs
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv, MatMul
from strop.ops.reduction import Pool, Reduce
from strop.ops.window import Window
from tests.gpu.conformance import random_chooser
from tests.support.contract import assert_meets_contract

VALUE, WEIGHT = F32.type(0.1), F32.type(0.7)
SUMS = {
    # operator, input shape, weights' shape, whether those are constant, terms in each sum
    "dense": (Conv(Window.valid((1, 1))), (1, 1, 1, 1_100_000), (2, 1, 1, 1_100_000), True, 1_100_000),
    "convolution": (Conv(Window.valid((31, 33))), (1, 32, 34, 70), (3, 31, 33, 70), True, 31 * 33 * 70),
    "product": (MatMul(), (2, 300_001), (300_001, 3), False, 300_001),
    "depthwise": (Conv(Window.valid((300, 301)), 2), (1, 301, 301, 2), (2, 300, 301, 1), True, 300 * 301),
    "pool": (Pool("add", Window.valid((500, 501))), (1, 501, 501, 2), None, False, 500 * 501),
    "reduction": (Reduce("add", (0,)), (4_500_007, 2), None, False, 4_500_007),
}


def sums(names, value=VALUE, weight=WEIGHT):
    """A graph with an output for each of `names`, its inputs and its exact results."""
    b, inputs, outputs, expected = Builder(), [], [], []

    def given(array):
        inputs.append(array)
        return b.input(TensorType.of(array))

    for op, shape, weights_shape, is_constant, terms in map(SUMS.get, names):
        operands = [given(np.full(shape, value, F32))]
        if weights_shape:
            operands.append((constant if is_constant else given)(np.full(weights_shape, weight, F32)))
        outputs.append(b.add(op, *operands))
        expected.append(np.full(outputs[-1].shape, terms * float(value) * float(weight if weights_shape else 1), F32))
    return b.finish(outputs), inputs, expected


def unsplit(algorithm):
    """Chooses schedules in which one thread adds up all the terms of a sum."""

    def choose(problem, space):
        options = {name: values for name, values in space.options.items() if name != "split"}
        return random_chooser(0, algorithm)(
            problem, replace(space, default=replace(space.default, split=1), options=options)
        )

    return choose


@pytest.mark.parametrize(
    "choose",
    [choose_default, unsplit("registers"), unsplit("local"), random_chooser(0)],
    ids=["default", "registers", "local", "random"],
)
def test_long_sums_keep_their_accuracy(gpu, choose):
    graph, inputs, expected = sums(SUMS)
    assert_meets_contract(gpu().compile(graph, choose).run(inputs), expected)


@pytest.mark.parametrize("algorithm", ["tensor", "pipeline"])
def test_long_sums_on_tensor_cores(gpu, algorithm):
    backend = gpu(fp16=True)
    if not backend.device.target.tensor_cores:
        pytest.skip("the device has no tensor cores")
    graph, inputs, expected = sums(["dense"], np.float16(VALUE), np.float16(WEIGHT))
    b = Builder()  # only a tensor between layers is stored as float16, and so can be copied as it is
    (product,) = graph.nodes
    graph = b.finish([b.add(product.op, b.add(Abs(), b.input(graph.inputs[0].type)), product.inputs[1])])
    executable = backend.compile(graph, unsplit(algorithm))
    assert executable.steps[1].tunable.schedule.algorithm == algorithm
    assert_meets_contract(executable.run(inputs), expected)


def test_an_infinity_stays_one(gpu):
    graph, inputs, _ = sums(["product"])
    inputs[0][0, 5] = np.inf
    (result,) = gpu().compile(graph, choose_default).run(inputs)
    assert np.isposinf(result[0]).all() and np.isfinite(result[1]).all()
