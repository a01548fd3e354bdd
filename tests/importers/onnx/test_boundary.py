"""Inputs that have a default value, and outputs that have no type."""

import numpy as np
import pytest

import strop
from tests.support.onnx_models import parsed

X = np.float32([1, 2, 3, 4])
WITH_DEFAULTS = parsed("""g (float[4] x, float[n] shift, int64[2] shape, bool negated) => (float[r, c] y)
    <float[1] shift = {10}, int64[2] shape = {2, 2}, bool negated = {0}> {
    sum = Add(x, shift)
    signed = If(negated) <then_branch = a () => (float[4] n) { n = Neg(sum) },
        else_branch = b () => (float[4] p) { p = Identity(sum) }>
    y = Reshape(signed, shape)
}""")


def test_an_input_with_a_default_may_be_given_by_name(backends):
    with strop.Session(WITH_DEFAULTS, backends) as session:
        assert [info.name for info in session.inputs] == ["x"]
        for given, expected in [
            ({}, [[11, 12], [13, 14]]),
            ({"shift": X}, [[2, 4], [6, 8]]),
            ({"shift": -X}, [[0, 0], [0, 0]]),
            ({"shape": [1, 4], "negated": np.array(True)}, [[-11, -12, -13, -14]]),
            ({}, [[11, 12], [13, 14]]),
        ]:
            assert session.run({"x": X, **given})[0].tolist() == expected
            assert session.run_async({"x": X, **given}).result()[0].tolist() == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [({"x": X, "shift": X.astype("f8")}, "must be float32"), ({"shift": X}, "no input was given for")],
)
def test_a_value_in_place_of_a_default_is_checked(given, message):
    with pytest.raises(strop.Error, match=message):
        strop.Session(WITH_DEFAULTS, ["CpuRef"]).run(given)
