"""`outputs=` picks tensors by name, and `out=` takes arrays that the caller owns."""

import numpy as np
import onnx
import pytest

import strop

MODEL = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18]>
graph (float[n, 4] x) => (float[n, 4] doubled, float[n, 4] rectified, float[n, 4] same) {
    doubled = Add(x, x)
    negated = Neg(doubled)
    rectified = Relu(negated)
    same = Identity(x)
}
""").SerializeToString()
X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
EXPECTED = {"doubled": 2 * X, "negated": -2 * X, "rectified": np.maximum(-2 * X, 0), "same": X}
OUTPUTS = ["doubled", "rectified", "same"]


@pytest.fixture(params=["CpuAcc", "CpuRef"])
def session(request):
    return strop.Session(MODEL, request.param)


@pytest.mark.parametrize("names", [["rectified"], ["negated", "doubled"], ["same", "same"]])
def test_tensors_come_by_name_and_in_that_order(session, names):
    results = session.run(X, names)
    np.testing.assert_array_equal(results, [EXPECTED[name] for name in names])
    assert not np.shares_memory(results[0], X) and len({*map(id, results)}) == len(names)
    np.testing.assert_array_equal(session.run_async(X, names).result(), results)


def test_results_go_to_the_callers_arrays(session):
    out = [np.empty_like(X), np.empty((4, 3), np.float32).T, np.empty_like(X)]
    assert [*map(id, session.run(X, out=out))] == [*map(id, out)]
    np.testing.assert_array_equal(out, [EXPECTED[name] for name in OUTPUTS])
    assert session.run(X, out={"rectified": out[0]})[1] is out[0]
    np.testing.assert_array_equal(out[0], EXPECTED["rectified"])


def test_an_input_may_be_its_own_output(session):
    x = X.copy()
    results = session.run(x, out={"doubled": x})
    np.testing.assert_array_equal(results, [EXPECTED[name] for name in OUTPUTS])


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"outputs": ["dubled"]}, "dubled"),
        ({"outputs": "doubled"}, "a list of names"),
        ({"out": {"doubled": np.zeros((2, 4), np.float32)}}, "doubled"),
        ({"out": {"doubled": np.zeros((3, 4))}}, "float32"),
        ({"out": {"doubled": np.broadcast_to(np.float32(0), (3, 4))}}, "doubled"),
        ({"out": {"other": X.copy()}}, "other"),
    ],
)
def test_a_wrong_request_is_refused(session, keywords, words):
    with pytest.raises(strop.Error, match=words):
        session.run(X, **keywords)
