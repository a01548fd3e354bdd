"""State that a session feeds back stays on the device, and is never lost."""

import pickle

import numpy as np
import onnx
import pytest

import strop
from strop.runtime.gpu.workspace import Resident
from tests.support.contract import assert_meets_contract

MODEL = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18]>
cache (float[1, new, 4] x, int64[1] pick, float[1, old, 4] past, float[4] total)
    => (float[1, 1, 4] y, float[1, all, 4] present, float[4] more) <int64[2] axes = {0, 1}> {
    present = Concat<axis = 1>(past, x)
    sum = ReduceSum<keepdims = 0>(present, axes)
    more = Add(total, sum)
    row = Gather<axis = 1>(present, pick)
    y = Add(row, more)
}
""").SerializeToString()
STATE = {"past": "present", "total": "more"}


@pytest.fixture
def sessions(device):
    return strop.Session(MODEL, ["GpuAcc"], device=device, state=STATE), strop.Session(MODEL, "CpuRef", state=STATE)


def advance(sessions, *lengths, **keywords):
    for length in lengths:
        inputs = [np.random.default_rng(length).standard_normal((1, length, 4), np.float32), np.int64([-1])]
        assert_meets_contract(*(session.run(inputs, **keywords) for session in sessions))


def test_it_stays_on_the_device_as_it_grows(sessions, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Resident, "__array__", lambda *_, **__: pytest.fail("the state came to the host"))
        advance(sessions, 7, *[1] * 9, 200, 1, 1, 3)


def test_it_can_be_read_copied_and_reset(sessions):
    advance(sessions, 5, 1)
    advance(sessions, 1, outputs=["present", "y"])
    advance(sessions, 1, 1)
    advance([pickle.loads(pickle.dumps(session)) for session in sessions], 1, 2)
    advance(sessions, 1)
    for session in sessions:
        session.reset_state()
    advance(sessions, 2, 1)


def test_a_run_that_fails_leaves_it_as_it_was(sessions):
    advance(sessions, 9, 1, 1)
    with pytest.raises(strop.Error, match="out of range"):
        sessions[0].run([np.ones((1, 1, 4), np.float32), np.int64([99])])
    advance(sessions, 1, 1)
