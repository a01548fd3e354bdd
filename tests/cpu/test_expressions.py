"""Every primitive and every form of rescaling, on every target, against its meaning in NumPy."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from strop.artifact.schedule import choose_default
from strop.backends.cpu.target import runnable_targets
from strop.errors import Error, InvalidModel
from strop.ir import expr
from strop.ir.expr import Table
from strop.ir.primitives import COMPARISONS, Rounding
from strop.ir.types import BOOL, F32, F64, I8, I16, I32, I64, U8, U32, TensorType
from strop.kernel.approximations import APPROXIMATIONS
from strop.ops.arithmetic import Cast, Clamp, Lookup, Requantize
from strop.ops.base import Elementwise
from strop.ops.builder import Builder, constant
from strop.ops.gather import Gather
from strop.ops.interpreter import evaluate
from strop.remote.runner import HERE
from tests.cpu.conformance import backend_for
from tests.support.contract import random_array

pytestmark = pytest.mark.parametrize("target", list(runnable_targets()))
RUNNER = HERE


@dataclass(frozen=True)
class Primitive(Elementwise):
    kind: str

    def expression(self, *args):
        return expr.apply(self.kind, *args)


def run(target, make, *inputs, fast_math=False):
    """CpuAcc's outputs, and CpuRef's, for the values that `make(builder, *inputs)` gives."""
    b = Builder()
    graph = b.finish(make(b, *(b.input(TensorType.of(array)) for array in inputs)))
    executable = backend_for(target, fast_math=fast_math).compile(graph, choose_default)
    return RUNNER.call(type(executable).run, executable, [*map(np.ascontiguousarray, inputs)]), evaluate(graph, inputs)


def assert_equal(got, want):
    assert len(got) == len(want) > 0
    for number, (a, b) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_array_equal(a, b, err_msg=f"output {number}", strict=True)


def edge_values(dtype):
    if dtype.kind == "f":
        return np.array([0, 1, -1, 0.5, -2.5, 3.5, 7, 1e-18, -3e38, np.inf, -np.inf, np.nan], dtype)
    low, high = expr.limits(dtype)
    return np.array([0, 1, -1, 2, 7, -7, low, high, low + 1]).astype(dtype)


@pytest.mark.parametrize("dtype", [F32, F64, I8, U32, I64, BOOL], ids=str)
def test_exact_primitives_on_edge_values(target, dtype):
    unary = ("neg", "abs", "not", "floor", "ceil", "trunc", "rint", "sqrt")
    binary = ("add", "sub", "mul", "div", "rem", "min", "max", "and", "xor", *COMPARISONS)

    def make(b, x, y):
        for kind in unary + binary:
            try:
                yield b.add(Primitive(kind), *((x,) if kind in unary else (x, y)))
            except InvalidModel:
                continue
        if dtype != BOOL:
            yield from (b.add(Primitive(kind), x, y) for kind in ("div", "rem", "max") for y in (0, 3))

    got, want = run(target, make, *map(np.ravel, np.meshgrid(*[edge_values(dtype)] * 2)))
    assert_equal(got, [y if y.dtype != F32 else np.where(abs(y) < np.finfo(F32).tiny, 0, y) for y in want])


def test_casts(target):
    dtypes = (BOOL, U8, I16, I64, F32, F64)
    inputs = [np.abs(random_array(np.random.default_rng(0), I8, 37) * 0.99).astype(dtype) for dtype in dtypes]
    assert_equal(*run(target, lambda b, *xs: [b.add(Cast(t), x) for x in xs for t in dtypes if t != x.dtype], *inputs))


@pytest.mark.parametrize(("kind", "dtype"), APPROXIMATIONS, ids=str)
def test_functions_are_within_a_few_units_in_the_last_place(target, kind, dtype):
    limits, special = np.finfo(dtype), np.append(edge_values(dtype), dtype.type([-0.0, 2, -3, 0.25, 16, 1.5]))
    wide = np.geomspace(float(limits.smallest_normal), float(limits.max) / 1.1, 999)
    x = np.concatenate([np.linspace(-110, 90, 2001), wide, -wide, np.linspace(-4, 4, 999), wide.clip(1, 700)])
    inputs = [np.concatenate([x, special], dtype=dtype)]
    if kind in ("pow", "atan2"):
        others = (x, np.random.default_rng(0).permutation(np.resize(np.arange(-160, 160) / 8, x.size)))
        pairs = map(np.ravel, np.meshgrid(special, special))
        inputs = [np.concatenate(both, dtype=dtype) for both in zip(others, pairs, strict=True)]
    (got,), _ = run(target, lambda b, *xs: [b.add(Primitive(kind), *xs)], *inputs)
    with np.errstate(over="ignore"):
        want = Primitive(kind).evaluate(*(x.astype(F64) for x in inputs)).astype(dtype)
    tolerance = 6e-7 if dtype == F32 else 3e-13 if kind == "pow" else 2e-15
    np.testing.assert_allclose(got, want, tolerance, limits.smallest_normal)


def test_whole_powers_are_exact(target):
    x, y = map(np.ravel, np.meshgrid(np.arange(-12.0, 13) ** 3, np.arange(5.0)))
    x, y = np.append(x, np.arange(30.0) ** 2), np.append(y, [1.5] * 30)
    assert_equal(*run(target, lambda b, x, y: [b.add(Primitive("pow"), x, y)], x, y))


def test_the_logarithm_of_a_subnormal_is_finite(target):
    (got,), (want,) = run(target, lambda b, x: [b.add(Primitive("log"), x)], np.geomspace(2e-45, 1e-37, 50, dtype=F32))
    np.testing.assert_allclose(got, want, 6e-7)


def test_subnormals_are_flushed_within_a_run_only(target):
    x = np.float32([1e-40, 1e-38, 1e-30, 1])
    (got,), _ = run(target, lambda b, x: [b.add(Primitive("mul"), x, 0.25)], x)
    np.testing.assert_array_equal(got, [0, 0, *x[2:] / 4])
    assert (x * np.float32(0.25)).view(U32).all()


@pytest.mark.parametrize("rounding", list(Rounding))
def test_rescaling_is_exact_in_every_form(target, rounding):
    rng, channels = np.random.default_rng(0), 19
    small = rng.integers(-600, 600, (400, channels))
    x = np.concatenate([small, small << 9, rng.integers(-(2**31), 2**31, (400, channels))]).astype(I32)
    odd = rng.integers(2**30, 2**31, channels)
    multipliers = (odd, np.where(np.arange(channels) % 3, odd >> 28 << 28, 0), 2**30)
    shifts = (rng.integers(-12, 0, channels), rng.integers(-3, 3, channels), rng.integers(-31, -20, channels), 0)

    def make(b, x, given_multiplier, given_shift):
        bounded = b.add(Clamp(-(2**20), 2**20), x)
        for (multiplier, shift), low in itertools.product(
            zip(multipliers * 4, shifts * 3, strict=True), (-5, -(2**30))
        ):
            source = b.add(Clamp(-(2**20), 2**20), x) if np.max(shift) >= 0 or low < -5 else x
            op = Requantize(rounding, -5, low, 2**30, I32)
            yield b.add(op, source, constant(multiplier, I32), constant(shift, I32))
        yield b.add(Requantize(rounding, 0, -(2**31), 2**31 - 1, I32), x, constant(odd, I32), constant(shifts[0], I32))
        yield b.add(Requantize(rounding, 3, -128, 127, I8), bounded, given_multiplier, given_shift)

    assert_equal(*run(target, make, x, odd.astype(I32), shifts[1].astype(I32)))


def test_fast_math_rescales_to_within_one_step(target):
    x = np.random.default_rng(0).integers(-70000, 70000, (50, 32)).astype(I32)
    op = Requantize(Rounding.TWICE, 3, -128, 127, I8)
    (got,), (want,) = run(
        target, lambda b, x: [b.add(op, b.add(Clamp(-(2**20), 2**20), x), 1234567890, -8)], x, fast_math=True
    )
    assert np.abs(got.astype(I32) - want).max() <= 1


@pytest.mark.parametrize(("index", "entry"), [(I8, U8), (U8, I8), (I8, F32), (I16, I16)], ids=str)
def test_lookups(target, index, entry):
    table = Table(random_array(np.random.default_rng(0), entry, 256**index.itemsize))
    assert_equal(*run(target, lambda b, x: [b.add(Lookup(table), x)], (np.arange(1003) * 67).astype(index)))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("wrong", [20, -21, 2**40])
def test_an_index_out_of_range_fails_the_run(target, axis, wrong):
    data, indices = np.arange(400, dtype=F32).reshape(20, 20), np.arange(-20, 20)

    def make(b, data, indices):
        return [b.add(Gather(axis), data, indices)]

    assert_equal(*run(target, make, data, indices))
    indices[33] = wrong
    b = Builder()
    graph = b.finish(make(b, b.input(TensorType.of(data)), b.input(TensorType.of(indices))))
    with pytest.raises(Error, match="out of range"):
        backend_for(target).compile(graph, choose_default).run([data, indices])
