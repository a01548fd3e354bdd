"""Whatever CpuRef runs, any list of backends that ends in it runs; and the common operators need no fallback."""

import numpy as np
import pytest

import strop
from strop.compiler.placement import create_backends
from strop.importers import load_model
from strop.ir.types import TensorType
from strop.passes import simplify
from strop.plan.backend import Options
from strop.plan.composites import decomposed
from tests.support.contract import assert_meets_contract, random_array
from tests.support.onnx_models import OnnxWriter

LISTS = [["CpuAcc", "CpuRef"], ["GpuAcc", "CpuRef"], ["GpuAcc", "CpuAcc", "CpuRef"]]
TYPES = ("int8", "uint16", "int64", "uint64", "float16", "float64")


def noise(*shape, dtype="float32"):
    return random_array(np.random.default_rng(0), dtype, shape)


def every_type(w):
    inputs = [w.input(noise(3, 5, dtype=dtype)) for dtype in TYPES]
    return [w.Cast(w.Max(w.Transpose(x), noise(3, dtype=t)), to=1) for x, t in zip(inputs, TYPES, strict=True)]


def empty_tensors(w):
    x, nothing = w.input(noise(3, 4)), w.input(noise(3, 0))
    return [w.Add(w.MatMul(nothing, noise(0, 4)), w.Concat(nothing, x, axis=1)), w.Relu(nothing)]


def interleaved(w):
    x = w.input(noise(4, 3, 3))
    return [w.Mul(w.Det(w.Relu(w.CumSum(w.Neg(x), 1))), w.ReduceSum(x, keepdims=0))]


def computed_shapes(w):
    x = w.Relu(w.input(noise(9)))
    return [w.Sqrt(w.Gather(x, w.NonZero(x)))]


def nothing_to_compute(w):
    x = w.input(noise(2, 3))
    return [x, w.Identity(x), w.Reshape(x, [6]), w.Neg(noise(2))]


@pytest.mark.parametrize("build", [every_type, empty_tensors, interleaved, computed_shapes, nothing_to_compute])
def test_every_list_that_ends_in_the_reference_runs(build):
    w = OnnxWriter()
    model = w.model(*build(w))
    expected = strop.Session(model, "CpuRef").run(w.arrays)
    for backends in LISTS:
        assert_meets_contract(strop.Session(model, backends).run(w.arrays), expected)


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_without_the_reference_the_refusal_comes_at_load(backend):
    w = OnnxWriter()
    with pytest.raises(strop.Error, match=r"no listed backend runs .*Det .*; add CpuRef"):
        strop.Session(w.model(*interleaved(w)), backend)


GENERATED = {
    "element-wise": lambda w, x: w.Where(w.Less(x, w.Erf(x)), w.Pow(x, x), w.Mod(x, x, fmod=1)),
    "reductions": lambda w, x: w.ReduceL2(w.ReduceProd(w.ReduceLogSumExp(x, [1]), [-1]), [0, 2]),
    "softmax": lambda w, x: w.LogSoftmax(w.Softmax(x, axis=1)),
    "normalisations": lambda w, x: w.LayerNormalization(w.LRN(w.InstanceNormalization(x, *noise(2, 4)), size=3), x),
    "pooling": lambda w, x: w.LpPool(w.AveragePool(w.MaxPool(x, **WINDOW), **WINDOW), **WINDOW),
    "resize": lambda w, x: w.Resize(x, None, None, [2, 4, 7, 13], mode="cubic"),
    "movement": lambda w, x: w.Tile(
        w.Gather(w.Pad(w.Concat(x, x, axis=2), [1] * 8, mode="edge"), [1, 0]), [1, 2, 1, 1]
    ),
    "matmul": lambda w, x: w.MatMul(x, w.Transpose(x, perm=[0, 1, 3, 2])),
    "grouped and dilated convolution": lambda w, x: w.Conv(x, noise(6, 2, 2, 3), group=2, dilations=[3, 2]),
    "transposed convolution": lambda w, x: w.ConvTranspose(x, noise(4, 3, 3, 2), group=2, strides=[2, 3]),
}
WINDOW = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}


@pytest.mark.parametrize("family", GENERATED)
def test_both_generators_take(family):
    w = OnnxWriter()
    model = load_model(w.model(GENERATED[family](w, w.input(noise(2, 4, 6, 9)))))
    graph = simplify(model.bind([TensorType.of(w.arrays[0])], {}).graph)
    backends = create_backends(("CpuAcc", "GpuAcc"), Options(), None)
    reasons = {backend.declines(node) for backend in backends for node in decomposed(graph, [backend]).nodes}
    assert reasons == {None}
