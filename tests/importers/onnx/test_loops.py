"""Loop: its results against ONNX Runtime's, and which loops run without Python."""

import numpy as np
import pytest

import strop
from tests.importers.onnx.test_control import X, agree
from tests.support.onnx_models import floats, nodes_of, parsed

RNG = np.random.default_rng(0)


def agree_natively(text, *runs):
    """CpuAcc alone cannot run a body that is bound at run time."""
    agree(text, *runs, backends=["CpuRef"])
    session = agree(text, *runs, backends=["CpuAcc"])
    assert {part.backend for program in session.engine.programs for part in program.data.partitions} == {"CpuAcc"}
    assert nodes_of(session, "Scan") or nodes_of(session, "Repeat")
    return session


LOOP = """g (float[3] x, int64 n) => (float[3] y, float[?,3] all)
    <bool yes = {1}, float most = {20}, int64 four = {4}, int64 forty = {40}> {
    half = Abs(x)
    y, all = Loop(%s, yes, x) <body = b (int64 i, bool c, float[3] a) => (bool go, float[3] next, float[3] row) {
        f = Cast<to=1>(i)
        row = Mul(half, f)
        next = Add(a, row)
        top = ReduceMax<keepdims=0>(next)
        go = %s
    }>
}"""


def test_a_few_passes_are_unrolled():
    assert not nodes_of(agree(LOOP % ("four", "Identity(c)"), (X, 0), backends=["CpuAcc"]), "Scan")


@pytest.mark.parametrize("count", ["n", "forty", '""'])
@pytest.mark.parametrize("condition", ["Identity(c)", "Less(top, most)"])
def test_trip_counts_and_early_exits_with_a_scan_output(count, condition):
    if (count, condition) == ('""', "Identity(c)"):
        with pytest.raises(strop.Error, match="has not ended"):
            strop.Session(parsed(LOOP % (count, condition))).run([X, np.array(0)])
        return
    agree_natively(LOOP % (count, condition), (X, 3), (X, 0), (X, -2), (X / 9, 30), (X / 99, 1), (X / 99, 25))


def test_a_scan_output_that_outgrows_its_buffer():
    agree(LOOP % ('""', "Less(top, most)"), (X * np.float32(1e-7), 0), (X, 0), backends=["CpuAcc"])


def test_a_loop_runs_on_every_backend(backends):
    agree(LOOP % ("forty", "Less(top, most)"), (X, 0), (X / 99, 0), backends=backends)


def test_a_pass_slices_and_writes_at_its_number():
    text = """g (float[2,t,3] x, float[2,t] first) => (float[2,t] y, float[?,2,2,3] pairs)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2,1] batch = {0, 1},
         int64[2] last = {1, 2}> {
        length = Shape<start=1, end=2>(x)
        n = Sub(length, one)
        y, pairs = Loop(n, "", first) <body = b (int64 i, bool c, float[2,t] a)
            => (bool c, float[2,t] next, float[2,2,3] part) {
            start = Unsqueeze(i, zero)
            end = Add(start, two)
            part = Slice(x, start, end, one)
            sums = ReduceSum<keepdims=0>(part, last)
            like = Shape(batch)
            at = Expand(start, like)
            where = Concat<axis=1>(batch, at)
            next = ScatterND(a, where, sums)
        }>
    }"""
    session = agree_natively(text, *((floats(RNG, 2, t, 3), floats(RNG, 2, t)) for t in (9, 2, 30)))
    assert len(session.engine.regions) == 1


WRITES = """g (float[6,3] first, int64[1,1] at, int64 n) => (float[6,3] y, float[6,3] z) {
    y, z = Loop(n, "", first, first) <body = b (int64 i, bool c, float[6,3] a, float[6,3] s)
        => (bool c, float[6,3] next, float[6,3] sum) {
        place = Add(at, i)
        m = Constant<value_ints=[0]>()
        row = ReduceSum(a, m)
        next = ScatterND(a, place, row)
        sum = %s
    }>
}"""


@pytest.mark.parametrize("reader", ["Add(s, next)", "Sub(a, next)", "Identity(a)"])
def test_a_write_leaves_the_old_state_for_whoever_still_reads_it(reader):
    first = floats(RNG, 6, 3)
    session = agree_natively(WRITES % reader, (first, [[0]], 6), (first, [[-3]], 5), (first, [[9]], 0))
    for at in (2, -7, 2**40):
        with pytest.raises(strop.Error, match="out of range"):
            session.run([first, np.array([[at]]), np.array(5)])


def test_a_row_is_written_without_copying_the_others():
    session = agree_natively(WRITES % "Add(s, next)", (floats(RNG, 6, 3), [[0]], 6))
    assert "scatter" not in {step.kernel for step in session.steps}


def test_a_slice_that_the_last_pass_cuts_short():
    text = """g (float[?] x, int64 n) => (float y) <int64[1] three = {3}, float zero = {0}> {
        y = Loop(n, "", zero) <body = b (int64 i, bool c, float a) => (bool c, float next) {
            start = Mul(i, three)
            end = Add(start, three)
            part = Slice(x, start, end)
            square = ReduceSumSquare<keepdims=0>(part)
            next = Add(a, square)
        }>
    }"""
    agree_natively(text, (floats(RNG, 21), 7))
    agree(text, *((floats(RNG, size), 7) for size in (21, 20, 4)))


def test_branches_and_loops_within_a_loop():
    text = """g (float[3] x, int64 n) => (float[3] y) <float zero = {0}, float[3] step = {-1, 0.5, -2}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[3] a) => (bool c, float[3] next) {
            s = ReduceSum<keepdims=0>(a)
            up = Greater(s, zero)
            next = If(up) <then_branch = t () => (float[3] r) {
                r = Loop(i, "", a) <body = d (int64 j, bool e, float[3] u) => (bool e, float[3] v) { v = Add(u, step) }>
            }, else_branch = f () => (float[3] r) { r = Abs(a) }>
        }>
    }"""
    assert len(agree_natively(text, (X, 7), (-X, 12), (X, 0)).engine.programs) == 1


def test_states_may_swap_and_pass_through():
    text = """g (float[3] x, float[3] w, int64 n) => (float[3] p, float[3] q, float[3] r) <int64[1] three = {3}> {
        p, q, r, s = Loop(n, "", x, w, w, three)
            <body = b (int64 i, bool c, float[3] a, float[3] d, float[3] k, int64[1] z)
            => (bool c, float[3] sum, float[3] old, float[3] same, int64[1] shape) {
            old = Reshape(a, z)
            sum = Sum(a, d, k)
            same = Identity(k)
            shape = Identity(z)
        }>
    }"""
    agree_natively(text, (X, X / 3, 6), (X, -X, 0))


def test_a_tensor_and_a_sequence_that_only_grow():
    text = """g (float[2,1] x, float[2,?] start) => (float[2,?] wide, float[2,?,1] deep, int64 count)
        <float most = {50}> {
        some = SequenceConstruct(x)
        last, wide, all = Loop("", "", x, start, some)
            <body = b (int64 i, bool c, float[2,1] v, float[2,?] w, seq(float[2,1]) s)
            => (bool go, float[2,1] next, float[2,?] wider, seq(float[2,1]) longer) {
            next = Add(v, v)
            wider = Concat<axis=-1>(w, next)
            longer = SequenceInsert(s, next)
            top = ReduceMax<keepdims=0>(next)
            go = Less(top, most)
        }>
        deep = ConcatFromSequence<axis=1, new_axis=1>(all)
        count = SequenceLength(all)
    }"""
    agree_natively(text, *((np.float32([[top], [-1]]), floats(RNG, 2, n)) for top, n in ((1, 2), (0.01, 0), (99, 1))))


def test_a_growing_tensor_that_the_body_reads_is_compiled_twice_at_most():
    text = """g (float[3] x, int64 n) => (float[?] y) {
        z = Loop(n, "", x) <body = b (int64 i, bool c, float[?] a) => (bool c, float[?] next) {
            mean = ReduceMean(a)
            more = Sin(mean)
            next = Concat<axis=0>(a, more)
        }>
        y = Softmax(z)
    }"""
    (node,) = nodes_of(agree(text, (X, 30), (X, 0), (X, 2)), "RepeatSubprogram")
    regions = node.op.compiled[0].__self__.regions
    assert len(regions) == 2
    assert {step.backend for region in regions for step in region.program.steps} == {"CpuAcc"}


def test_a_growing_sequence_that_the_body_reads():
    text = """g (float[3] x) => (float[?] y) <int64 one = {1}, int64 six = {6}> {
        none = SequenceEmpty()
        all = Loop("", "", none) <body = b (int64 i, bool c, seq(float[3]) s) => (bool go, seq(float[3]) t) {
            n = SequenceLength(s)
            f = Cast<to=1>(n)
            row = Add(x, f)
            t = SequenceInsert(s, row)
            top = ReduceMax<keepdims=0>(row)
            whole = Cast<to=7>(top)
            go = Less(whole, six)
        }>
        y = ConcatFromSequence<axis=0>(all)
    }"""
    agree(text, [X], [X + 9], [X - 4])


def test_a_body_that_needs_numpy_for_one_layer_has_the_others_generated(tmp_path):
    text = """g (float[n,5] x) => (float[n,5] y) <int64 ten = {10}, int64[1] one = {1}> {
        five = Constant<value_ints=[5, 5]>()
        zeros = ConstantOfShape(five)
        unit = EyeLike(zeros)
        y = Loop(ten, "", x) <body = b (int64 i, bool c, float[n,5] a) => (bool c, float[n,5] next) {
            s = Sin(a)
            square = Einsum<equation="ni,nj->nij">(s, s)
            shifted = Add(square, unit)
            determinants = Det(shifted)
            best = Unsqueeze(determinants, one)
            next = Div(x, best)
        }>
    }"""
    session = agree(text, [x := floats(RNG, 4, 5)], [floats(RNG, 1, 5)])
    ((part,),) = (program.data.partitions for program in session.engine.programs)
    assert [inner.backend for inner in part.code.bodies[0].partitions] == ["CpuAcc", "CpuRef", "CpuAcc"]
    strop.compile(parsed(text), tmp_path / "loop.strop")
    np.testing.assert_array_equal(strop.load(tmp_path / "loop.strop").run(x)[0], session.run(x)[0])


def test_a_loop_draws_afresh_in_each_pass():
    text = """g (float[3] x) => (float[20,3] y) <int64 n = {20}> {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float[3] row) { row = RandomUniform<shape=[3]>() }>
    }"""
    session = strop.Session(parsed(text))
    assert len(np.unique([session.run(X), session.run(X)])) > 110
