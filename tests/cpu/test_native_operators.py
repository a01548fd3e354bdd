"""Operators without a formula, run by CpuAcc alone, through whole models."""

import numpy as np
import pytest

import strop
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import OnnxWriter, floats, oracle, parsed
from tests.support.tflite_writer import ModelWriter

NATIVE = ["CpuAcc"]


def test_one_compile_serves_every_number_of_boxes(tmp_path):
    model = parsed("""
        detect (float[1,200,4] boxes, float[1,3,200] scores) => (int64[?,3] rows, float[?,4] kept)
        <int64[1] most = {20}, float[1] overlap = {0.4}, float[1] least = {1.5}, int64 two = {2},
        int64[1] first = {0}> {
            rows = NonMaxSuppression(boxes, scores, most, overlap, least)
            numbers = Gather<axis = 1>(rows, two)
            plain = Squeeze(boxes, first)
            kept = Gather(plain, numbers)
        }""")
    rng = np.random.default_rng(0)
    runs = [[floats(rng, 1, 200, 4), floats(rng, 1, 3, 200) * spread] for spread in (0, 1, 0.6, 3, 0)]
    strop.compile(model, tmp_path / "detect.strop", backends=NATIVE)
    for session in (strop.Session(model, NATIVE), strop.load(tmp_path / "detect.strop")):
        for inputs in runs:
            assert_meets_contract(session.run(inputs), oracle(model)(inputs))
        (first,) = session.engine.regions
        assert len(first.successors) == 1


def test_counts_may_follow_each_other_and_decide_shapes():
    model = parsed("""
        choose (float[n,5] x) => (int64[2,?] where, float[?,5] rows, int64[2,?] again, float[?,?] filled)
        <float one = {1}, int64[1] across = {1}, int64 first = {0}> {
            large = Greater(x, one)
            where = NonZero(large)
            top = ReduceMax<keepdims = 0>(x, across)
            wanted = Greater(top, one)
            rows = Compress<axis = 0>(x, wanted)
            positive = Relu(rows)
            again = NonZero(positive)
            shape = Shape(again)
            filled = ConstantOfShape(shape)
        }""")
    session, rng = strop.Session(model, NATIVE), np.random.default_rng(0)
    for x in (floats(rng, 40, 5), floats(rng, 7, 5), np.zeros((3, 5), np.float32)):
        assert_meets_contract(session.run([x]), oracle(model)([x]))


def test_the_values_of_a_counted_result_may_decide_a_shape():
    model = parsed("""
        grow (int64[4] sizes, bool[4] wanted) => (float[?,?] y) {
            shape = Compress(sizes, wanted)
            y = ConstantOfShape(shape)
        }""")
    session = strop.Session(model, ["CpuAcc", "CpuRef"])
    for wanted, shape in (([1, 0, 1, 0], (2, 4)), ([0, 1, 0, 1], (3, 5))):
        assert session.run([np.int64([2, 3, 4, 5]), np.array(wanted, bool)])[0].shape == shape


@pytest.mark.parametrize("count", [3, 40, 400])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_orders_ties_zeros_and_nan_as_the_reference_does(count, largest):
    special = np.float32([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1, 1e-40])
    w = OnnxWriter()
    x = w.input(np.random.default_rng(0).choice(special, (4, 400)))
    model = w.model(*w.TopK(x, [count], largest=largest, outputs=2), dtypes=["f4", "i8"])
    native, reference = (strop.Session(model, backends).run(w.arrays) for backends in (NATIVE, ["CpuRef"]))
    assert [array.tobytes() for array in native] == [array.tobytes() for array in reference]


def test_a_spectrogram_takes_signals_of_any_length():
    model = parsed("""
        frames (float[1,n,1] x, float[400] window) => (float[1,?,201,2] y) <int64 hop = {160}> {
            y = STFT(x, hop, window)
        }""")
    session, rng = strop.Session(model, NATIVE), np.random.default_rng(0)
    for length in (4000, 400, 1111):
        x, window = floats(rng, 1, length, 1), floats(rng, 400)
        spectra = [np.fft.rfft(x[0, start : start + 400, 0] * window) for start in range(0, length - 399, 160)]
        assert_meets_contract(
            session.run([x, window]), [np.float32(np.stack([np.real(spectra), np.imag(spectra)], -1))[None]]
        )
    assert len(session.engine.regions) == 1


def test_complex_numbers_between_a_transform_and_its_magnitude_need_no_reference():
    writer, x = ModelWriter(), floats(np.random.default_rng(0), 9, 1, 50)
    spectrum = writer.op("RFFT2D", writer.input(x.shape), [1, 64], dtype="complex64")
    model = writer.finish(writer.op("COMPLEX_ABS", writer.op("RESHAPE", spectrum, [9, 33]), dtype="float32"))
    assert_meets_contract(strop.Session(model, NATIVE).run([x]), [np.float32(np.abs(np.fft.rfft(x[:, 0], 64)))])


@pytest.mark.parametrize(
    ("box", "image", "message"),
    [([0, 0, 1e9, 2], 0, "too large"), ([0, np.nan, 2, 2], 0, "too large"), ([0, 0, 2, 2], 1, "out of range")],
)
def test_a_box_that_cannot_be_pooled_is_refused(box, image, message):
    w = OnnxWriter()
    inputs = map(w.input, (np.ones((1, 3, 5, 5), np.float32), np.float32([box]), np.int64([image])))
    with pytest.raises(strop.Error, match=message):
        strop.Session(w.model(w.RoiAlign(*inputs)), NATIVE).run(w.arrays)


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_a_scatter_outside_its_tensor_is_refused(index):
    w = OnnxWriter()
    inputs = map(w.input, (np.ones(5, np.float32), np.int64([[index]]), np.float32([1])))
    with pytest.raises(strop.Error, match="out of range"):
        strop.Session(w.model(w.ScatterND(*inputs)), NATIVE).run(w.arrays)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("covered", [(3, 2, 5), (3, 2, 4), (3, 1, 5)])
def test_a_scatter_by_expanded_indices_is_a_step_of_its_own(covered, reduction):
    w, rng = OnnxWriter(), np.random.default_rng(0)
    indices = w.Expand(w.input(np.int64([4, 0, -1]).reshape(3, 1, 1)), list(covered))
    y = w.ScatterElements(w.input(floats(rng, 7, 2, 5)), indices, w.input(floats(rng, *covered)), reduction=reduction)
    assert [step.kernel for step in w.check(y, backends=NATIVE).steps] == ["scatter"]


def test_suppression_in_a_branch_needs_no_reference():
    """As torchvision guards against having no boxes."""
    model = parsed("""
        guarded (float[1,n,4] boxes, float[1,1,n] scores) => (int64[?] twice) <int64 zero = {0}> {
            count = Size(scores)
            none = Equal(count, zero)
            kept = If(none) <
                then_branch = empty () => (int64[0] numbers) { numbers = Constant<value = int64[0] {}>() },
                else_branch = some () => (int64[?] numbers) <int64[1] most = {9}, float[1] overlap = {0.2}> {
                    rows = NonMaxSuppression(boxes, scores, most, overlap)
                    two = Constant<value = int64 {2}>()
                    numbers = Gather<axis = 1>(rows, two)
                }>
            twice = Add(kept, kept)
        }""")
    session, rng = strop.Session(model, NATIVE), np.random.default_rng(0)
    for count in (30, 4):
        inputs = [floats(rng, 1, count, 4), floats(rng, 1, 1, count)]
        assert_meets_contract(session.run(inputs), oracle(model)(inputs))


def test_a_detector_may_be_given_no_boxes():
    model = parsed("""
        detect (float[1,n,4] boxes, float[1,2,n] scores) => (int64[?,3] rows, float[1,2,n] sums, int64[1,2,n] order)
        <int64[1] most = {5}, int64 last = {2}> {
            rows = NonMaxSuppression(boxes, scores, most)
            sums = CumSum(scores, last)
            count = Shape<start = 2>(scores)
            sorted, order = TopK(scores, count)
        }""")
    session, reference, rng = strop.Session(model, NATIVE), strop.Session(model, ["CpuRef"]), np.random.default_rng(0)
    for count in (90, 0, 1):
        inputs = [floats(rng, 1, count, 4), floats(rng, 1, 2, count)]
        assert_meets_contract(session.run(inputs), reference.run(inputs))
