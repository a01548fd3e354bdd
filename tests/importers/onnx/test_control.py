"""If, Loop, functions, sequences, and shapes that only a run can tell."""

import tracemalloc

import numpy as np
import pytest

import strop
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import nodes_of, oracle, parsed

X = np.array([1, -2, 3], np.float32)


def agree(text, *runs, backends=("CpuAcc", "CpuRef")):
    model = parsed(text)
    session, expected = strop.Session(model, list(backends)), oracle(model)
    for inputs in runs:
        arrays = [np.asarray(array) for array in inputs]
        assert_meets_contract(session.run(arrays), expected(arrays))
    return session


def test_a_switch_among_the_inputs_leaves_one_generated_region():
    text = """g (float[3] x, int64 rate) => (float[?] y) <int64 usual = {16000}> {
        c = Equal(rate, usual)
        y = If(c) <then_branch = a () => (float[3] r) { r = Relu(x) },
                   else_branch = b () => (float[6] r) { r = Concat<axis=0>(x, x) }>
    }"""
    assert len(agree(text, (X, 16000), (X, 8000), (-X, 16000), backends=["CpuAcc"]).engine.programs) == 1


def test_a_computed_condition_chooses_between_generated_branches():
    text = """g (float[3] x) => (float[3] y) <float zero = {0}> {
        s = ReduceSum<keepdims=0>(x)
        c = Greater(s, zero)
        y = If(c) <then_branch = a () => (float[3] r) { r = Mul(x, s) },
                   else_branch = b () => (float[3] r) { r = Exp(x) }>
    }"""
    assert nodes_of(agree(text, [X], [-X], [2 * X], backends=["CpuAcc"]), "Branch")


def test_the_branch_that_is_not_taken_does_not_run(backends):
    text = """g (float[3] x, int64[1] at) => (float[1] y) <int64[1] three = {3}> {
        s = ReduceMax(x)
        f = Cast<to=7>(s)
        i = Add(at, f)
        c = Less(i, three)
        y = If(c) <then_branch = a () => (float[1] r) { r = Gather(x, i) },
                   else_branch = b () => (float[1] r) { r = Identity(s) }>
    }"""
    assert nodes_of(agree(text, (X, [-2]), (X, [50]), backends=backends), "Branch")


def test_a_branch_with_a_shape_of_its_own_making():
    text = """g (float[3] x, bool c) => (float[?,?] y) {
        z = If(c) <then_branch = a () => (float[1,?] r) { p = Relu(x)  n = NonZero(p)  r = Gather(x, n) },
                   else_branch = b () => (float[?,?] r) { s = Abs(x)  i = Cast<to=7>(s)  t = Unique(i)
                       m = Constant<value_ints=[1]>()  e = Constant<value_ints=[3]>()
                       k = Slice(t, m, e)  r = Expand(x, k) }>
        y = Neg(z)
    }"""
    agree(text, (X, True), (-X, True), (X, False))


def test_sequences_cross_a_loop_and_a_region():
    text = """g (float[?,3] x, int64 at) => (float[?,3] y, float[3] one) <bool yes = {1}> {
        rows = SplitToSequence<keepdims=0>(x)
        n = SequenceLength(rows)
        none = SequenceEmpty()
        out = Loop(n, yes, none) <body = b (int64 i, bool c, seq(float[3]) s) => (bool go, seq(float[3]) t) {
            go = Identity(c)
            row = SequenceAt(rows, i)
            e = Exp(row)
            t = SequenceInsert(s, e)
        }>
        less = SequenceErase(out)
        y = ConcatFromSequence<axis=0, new_axis=1>(less)
        one = SequenceAt(out, at)
    }"""
    agree(text, (np.stack([X, -X, X / 2]), 1), (np.stack([X, -X]), -2))


@pytest.mark.parametrize("length", [3, 100])
def test_scan_with_axes_directions_and_an_outer_tensor(length):
    text = """g (float[3] first, float[3,?] xs) => (float[3] last, float[3,?] ys) {
        gain = Sigmoid(first)
        last, ys = Scan(first, xs) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], body = b (float[3] s, float[3] x) => (float[3] t, float[3] y) {
                g = Neg(gain)
                p = Mul(s, g)
                t = Add(p, x)
                y = Abs(t)
            }>
    }"""
    agree(text, (X, np.random.default_rng(0).standard_normal((3, length), np.float32)))


def test_a_models_own_functions_with_attributes_and_defaults():
    text = """g (float[3] x) => (float[3] y, float[3] z) { y = local.Twice<slope=0.5>(x)  z = local.Leak(x) }
    <domain: "local", opset_import: ["": 21]>
    Leak <a: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x) => (y) { t = local.Leak<a: float = @slope>(x)  y = local.Leak<a: float = @slope>(t) }"""
    y, z = strop.Session(parsed(text), ["CpuAcc"]).run(X)
    assert (y.tolist(), z.tolist()) == ([1, -0.5, 3], [1, -0.5, 3])


def test_a_shape_that_is_an_input_binds_at_each_run():
    text = "g (float[6] x, int64[2] s) => (float[?,?] y) { e = Exp(x)  r = Reshape(e, s)  y = Softmax(r) }"
    agree(text, *((np.arange(6, dtype=np.float32), shape) for shape in ([2, 3], [-1, 2], [2, 3])))


def test_an_input_that_is_an_output_comes_back_as_a_copy(backends):
    session = strop.Session(
        parsed("g (float[3] x) => (float[3] x, float[3] y, float[3] y) { y = Identity(x) }"), backends
    )
    outputs = session.run(X)
    session.run(-X)
    assert [output.tolist() for output in outputs] == [X.tolist()] * 3
    assert not any(np.shares_memory(output, other) for output, other in zip(outputs, [X, *outputs], strict=False))


def test_an_input_is_copied_once_however_many_regions_it_passes():
    text = "g (float[n, 4] x, bool[n] keep) => (float[n, 4] x, float[?, 4] y) { y = Compress<axis = 0>(x, keep) }"
    session, x, keep = strop.Session(parsed(text)), np.ones((1 << 18, 4), np.float32), np.arange(1 << 18) < 2
    session.run([x, keep])
    tracemalloc.start()
    same, chosen = session.run([x, keep])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(same, x) and not np.shares_memory(same, x) and chosen.shape == (2, 4)
    assert peak < 1.5 * x.nbytes
