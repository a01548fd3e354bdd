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


def test_it_grows_in_place_on_the_device(sessions, monkeypatch):
    advance(sessions, 7)
    port = sessions[0]._feedback.arrays["past"].buffer.port
    with monkeypatch.context() as patch:
        patch.setattr(Resident, "__array__", lambda *_, **__: pytest.fail("the state came to the host"))
        advance(sessions, 1, 1)
        assert sessions[0]._feedback.arrays["past"].buffer.port is port
        advance(sessions, *[1] * 7, 200, 1, 1, 3)
    assert "append" in {step.kernel for step in sessions[0].steps}
    advance(sessions, 35, 1, 1, 1)  # into a larger buffer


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


GROUPED = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>
grouped (float[2, new, 16] q, float[2, new, 8] k, int32[2] last, bool[2, all] mask,
         float[2, 1, old, depth] past_k, float[2, 1, old, depth] past_v)
    => (float[2, new, 16] y, float[2, 1, all, depth] present_k, float[2, 1, all, depth] present_v) {
    length = Shape<start = 1>(mask)
    total = Cast<to = 6>(length)
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
        q, k, k, past_k, past_v, last, total)
}
""").SerializeToString()


def test_a_ragged_batch_outlasts_a_bad_length(device):
    state, rng = {"past_k": "present_k", "past_v": "present_v"}, np.random.default_rng(0)
    gpu = strop.Session(GROUPED, ["GpuAcc"], device=device, state=state)
    reference = strop.Session(GROUPED, "CpuRef", state=state)
    for count, last in [(5, [4, 2]), (1, [5, 3]), (1, [6, 99]), (1, [6, 4]), (1, [7, 5])]:
        q, k = (rng.standard_normal((2, count, size), np.float32) for size in (16, 8))
        inputs = [q, k, np.int32(last), np.ones((2, last[0] + 1), bool)]
        if 99 in last:
            with pytest.raises(strop.Error, match="out of range"):
                gpu.run(inputs)
        else:
            assert_meets_contract(gpu.run(inputs), reference.run(inputs))
    assert [step.kernel for step in gpu.steps].count("append") == 1
