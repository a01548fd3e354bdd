"""Each scalar primitive at its edges, and the operators that move data."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest

import strop
from strop.artifact.schedule import choose_default
from strop.backends.gpu.backend import GpuAcc
from strop.backends.gpu.render import dialect
from strop.ir import expr, primitives
from strop.ir.primitives import Rounding
from strop.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U32, U64, TensorType
from strop.ops.arithmetic import Add, Cast
from strop.ops.base import Elementwise
from strop.ops.builder import Builder, constant
from strop.ops.gather import Gather, GatherNd
from strop.ops.interpreter import evaluate
from strop.ops.movement import Broadcast, Concat
from strop.plan.backend import Options
from tests.gpu.cases import build
from tests.gpu.conformance import check

INTEGER = "add sub mul div rem min max neg abs and or xor not lt le eq ne"
FLOAT = "add sub mul div rem min max neg abs floor ceil trunc rint sqrt lt le eq ne"
UNARY = {"neg", "abs", "not", "floor", "ceil", "trunc", "rint", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos"}


@dataclass(frozen=True)
class Primitive(Elementwise):
    kind: str

    def expression(self, a, b):
        operands = [a] if self.kind in UNARY else [a, b & 7 if self.kind in ("shl", "shr") else b]
        return expr.apply(self.kind, *operands).cast(a.dtype)


@dataclass(frozen=True)
class Rescale(Elementwise):
    rounding: Rounding

    def expression(self, x, multiplier, shift):
        return expr.rescale(x, multiplier, shift, self.rounding)


def edges(dtype):
    if dtype.kind == "f":
        return np.array([0, 0.5, -0.5, 1, -1.5, 2.5, 3, -7.25, 0.1, 1000, np.inf, -np.inf, np.nan], dtype)
    low, high = expr.limits(dtype)
    return np.array([n for n in (low, low + 1, -7, -1, 0, 1, 2, 7, 100, high - 1, high) if low <= n <= high], dtype)


def run_all(backend, operators, arrays):
    """Each operator's result on the device and in NumPy. They are joined, so as to need one kernel."""
    b = Builder()
    inputs = [b.input(TensorType.of(array)) for array in arrays]
    graph = b.finish([b.add(Concat(0), *(b.reshape(b.add(op, *inputs), (1, -1)) for op in operators))])
    if reason := next(filter(None, map(backend.declines, graph.nodes)), None):
        pytest.skip(reason)
    return zip(
        operators, backend.compile(graph, choose_default).run(arrays)[0], evaluate(graph, arrays)[0], strict=True
    )


def pairs(dtype):
    return [np.array(side, dtype) for side in zip(*itertools.product(edges(dtype), repeat=2), strict=True)]


@pytest.mark.parametrize("dtype", [BOOL, I8, U8, I16, I32, U32, I64, U64, F16, F32, F64], ids=str)
def test_exact_primitives(gpu, dtype):
    kinds = {"f": FLOAT, "b": "and or xor not min max eq ne"}.get(dtype.kind, f"{INTEGER} shl shr")
    for op, got, want in run_all(gpu(), [Primitive(kind) for kind in kinds.split()], pairs(dtype)):
        np.testing.assert_array_equal(got, want, err_msg=str(op))


@pytest.mark.parametrize("error", [-4, 4])
def test_division_and_roots_are_exact_where_the_device_is_not(opencl, monkeypatch, error):
    """The device's own results are spoilt by as many units in the last place as OpenCL allows."""
    backend, rng = GpuAcc(Options(device=opencl)), np.random.default_rng(0)
    spoilt = f"""
        #define DEVICE_DIVIDE(a, b) as_float(as_int((a) / (b)) + ((a) == 0 ? 0 : {error}))
        #define DEVICE_SQRT(a) as_float(as_int(sqrt(a)) + {error})
    """
    monkeypatch.setattr(dialect, "_DEVICE_DIVISION", spoilt)
    any_bits = rng.integers(0, 2**32, (2, 200_000), U32).view(F32)
    scales = rng.uniform(0.001, 1, 50_000).astype(F32)
    near_ties = [(rng.integers(-255, 255, scales.size).astype(F32) + 0.5) * scales, scales]
    subnormal_ties = [np.arange(1, 1000, dtype=U32).view(F32), np.resize(F32.type([2, 4, 6]), 999)]
    squares = [np.arange(1, 4096, dtype=F32) ** 2, np.arange(1, 4096, dtype=F32)]
    limits = np.finfo(F32)
    extremes = F32.type([*edges(F32), -0.0, limits.max, limits.tiny, limits.smallest_subnormal, 1 - limits.epsneg])
    special = [side.ravel() for side in np.meshgrid(extremes, extremes)]
    arrays = list(np.concatenate([any_bits, near_ties, subnormal_ties, squares, special], axis=1))
    for corrected in (False, True):
        monkeypatch.setattr(backend.device, "target", replace(backend.device.target, exact_division=not corrected))
        for op, got, want in run_all(backend, [Primitive("div"), Primitive("sqrt")], arrays):
            same = (got.view(U32) == want.view(U32)) | (np.isnan(got) & np.isnan(want))
            assert same.all() == corrected, op


def test_transcendental_primitives(gpu):
    for op, got, want in run_all(gpu(), list(map(Primitive, primitives.TRANSCENDENTAL)), pairs(F32)):
        np.testing.assert_allclose(got, want, rtol=3e-6, err_msg=str(op))


def test_rescaling(gpu):
    rng = np.random.default_rng(0)
    sums = [*edges(I32), *rng.integers(-(2**31), 2**31, 20), *range(-6, 7)]
    multipliers = [0, 1, 2**29, 2**30, 2**31 - 1, *rng.integers(2**30, 2**31, 3)]
    arrays = [
        np.array(column, I32) for column in zip(*itertools.product(sums, multipliers, range(-31, 31)), strict=True)
    ]
    for op, got, want in run_all(gpu(), list(map(Rescale, Rounding)), arrays):
        np.testing.assert_array_equal(got, want, err_msg=str(op))


def test_casts(gpu):
    b, types = Builder(), [BOOL, I8, U8, I32, F16, F32]
    arrays = [np.array([0, 1, 2.75, 100, 127]).astype(dtype) for dtype in types]
    inputs = [b.input(TensorType.of(array)) for array in arrays]
    graph = b.finish([b.add(Concat(0), *(b.add(Cast(to), x) for x in inputs)) for to in types])
    check(gpu(), graph, arrays, choose_default)


def test_movement_and_views(gpu):
    def moved(b, rng):
        x = b.transpose(b.input(TensorType(I16, (5, 6, 7))), (2, 0, 1))
        x = b.slice(x, [slice(None, None, -2), slice(1, 4)])
        return b.add(Broadcast((2, 4, 3, 3)), b.add(Gather(2), x, constant([5, 0, 2], I32)))

    def view_of_an_input(b, rng):
        return b.reshape(b.input(TensorType(F32, (2, 3))), (6,))

    def scalar(b, rng):
        return b.add(Add(), b.input(TensorType(F32, ())), 2)

    check(gpu(), *build(moved, view_of_an_input, scalar), choose_default)
    assert not check(gpu(), *build(view_of_an_input), choose_default)


def test_a_bad_index_fails_one_run_only(gpu):
    b, table = Builder(), np.arange(12, dtype=F32).reshape(4, 3)
    graph = b.finish([b.add(GatherNd(), constant(table), b.input(TensorType(I32, (2, 1))))])
    executable = gpu().compile(graph, choose_default)
    with pytest.raises(strop.Error, match="out of range"):
        executable.run([np.array([[1], [4]], I32)])
    np.testing.assert_array_equal(executable.run([np.array([[-1], [2]], I32)])[0], table[[-1, 2]])


def test_more_inputs_than_a_kernel_takes(gpu, monkeypatch):
    backend = gpu()
    monkeypatch.setattr(backend.device, "target", replace(backend.device.target, max_arguments=12))
    graph, inputs = build(lambda b, rng: b.add(Concat(0), *(b.input(TensorType(I8, (2,))) for _ in range(20))))
    steps = check(backend, graph, inputs, choose_default)
    assert max(len(step.graph.inputs) for step in steps) <= 12
