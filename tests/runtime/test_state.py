"""State that a session feeds back gives the answers of a caller who does, and a cache grows where it lies."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import strop
from strop.runtime.growing_state import Buffered
from tests.support.contract import assert_meets_contract

TEXT = """
<ir_version: 9, opset_import: ["": 18]>
decoder (float[1, 2, new, 16] x, int64[1] pick, float[1, 2, old, 16] past, float[16] total)
    => (float[1, 2, new, 16] y, float[1, 2, all, 16] present, float[16] more) <int64[3] axes = {0, 1, 2}> {
    keys = Tanh(x)
    present = Concat<axis = 2>(past, keys)
    turned = Transpose<perm = [0, 1, 3, 2]>(present)
    scores = MatMul(x, turned)
    weights = Softmax(scores)
    mixed = MatMul(weights, present)
    sum = ReduceSum<keepdims = 0>(past, axes)
    more = Add(total, sum)
    row = Gather<axis = 2>(present, pick)
    y = Add(mixed, row)
}
"""
MODEL = onnx.parser.parse_model(TEXT).SerializeToString()
STATE = {"past": "present", "total": "more"}


class Oracle:
    def __init__(self):
        self._session = onnxruntime.InferenceSession(MODEL)
        self._state = {"past": np.zeros((1, 2, 0, 16), "f4"), "total": np.zeros(16, "f4")}

    def check(self, session, *lengths, outputs=("y",)):
        for length in lengths:
            x = np.random.default_rng(length).standard_normal((1, 2, length, 16), np.float32)
            inputs = {"x": x, "pick": np.int64([-1])}
            results = self._session.run([*STATE.values(), *outputs], inputs | self._state)
            self._state = dict(zip(STATE, results, strict=False))
            assert_meets_contract(session.run(inputs, list(outputs)), results[2:])


@pytest.mark.parametrize("backends", ["CpuAcc", "CpuRef"])
def test_it_grows_past_its_buffer_and_can_be_read(backends):
    session, oracle = strop.Session(MODEL, backends, state=STATE), Oracle()
    assert [info.name for info in (*session.inputs, *session.outputs)] == ["x", "pick", "y"]
    oracle.check(session, 250, 1, 5, 1, 1, 300)
    oracle.check(session, 1, outputs=("present", "more"))
    oracle.check(session, 2, outputs=("present", "y"))
    oracle.check(session, 1, 1)
    session.reset_state()
    Oracle().check(session, 3, 1)


def test_a_cache_is_not_copied_while_its_buffer_has_room(monkeypatch):
    session, oracle = strop.Session(MODEL, state=STATE), Oracle()
    oracle.check(session, 20)
    buffer = session._feedback.arrays["past"].buffer
    monkeypatch.setattr(Buffered, "view", property(lambda _: pytest.fail("the cache was copied")))
    oracle.check(session, 1, 1, 30)
    assert session._feedback.arrays["past"].buffer is buffer
    assert {"append", "attention"} <= {step.kernel for step in session.steps}


def test_it_outlasts_a_failed_run_a_profile_and_a_pickle():
    session, oracle = strop.Session(MODEL, state=STATE), Oracle()
    oracle.check(session, 9, 1)
    with pytest.raises(strop.Error, match="out of range"):
        session.run([np.ones((1, 2, 1, 16), np.float32), np.int64([99])])
    oracle.check(session, 1)
    session.profiler.enabled = True
    oracle.check(session, 2, 1)
    session.profiler.enabled = False
    oracle.check(session, 1)
    oracle.check(pickle.loads(pickle.dumps(session)), 1, 2)


@pytest.mark.parametrize("compiled_for_it", [False, True])
def test_a_compiled_file_keeps_it_too(tmp_path, compiled_for_it):
    strop.compile(MODEL, tmp_path / "decoder.strop", state=STATE if compiled_for_it else None)
    session = strop.load(tmp_path / "decoder.strop", state=None if compiled_for_it else STATE)
    Oracle().check(session, 4, 1, 1)
    assert ("append" in {step.kernel for step in session.steps}) == compiled_for_it


@pytest.mark.parametrize("state", [{"past": "presnt"}, {"pst": "present"}, {"pick": "more"}, ["past"]])
def test_a_wrong_pair_is_refused(state, tmp_path):
    with pytest.raises(strop.Error, match="state"):
        strop.Session(MODEL, state=state)
    with pytest.raises(strop.Error, match="state"):
        strop.compile(MODEL, tmp_path / "decoder.strop", state=state)


GROUPED = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>
grouped (float[b, new, 32] q, float[b, new, 16] k, int32[b] last, bool[b, all] mask,
         float[b, 1, old, depth] past_k, float[b, 1, old, depth] past_v)
    => (float[b, new, 32] y, float[b, 1, all, depth] present_k, float[b, 1, all, depth] present_v) {
    length = Shape<start = 1>(mask)
    total = Cast<to = 6>(length)
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
        q, k, k, past_k, past_v, last, total)
}
""").SerializeToString()


def test_a_cache_whose_depth_is_free_and_whose_batch_is_ragged():
    session = strop.Session(GROUPED, state={"past_k": "present_k", "past_v": "present_v"})
    oracle, rng = onnxruntime.InferenceSession(GROUPED), np.random.default_rng(0)
    past = [np.zeros((2, 1, 0, 16), "f4")] * 2
    for count, last in [(5, [4, 2]), (1, [5, 3]), (1, [6, 4]), (1, [7, 5])]:
        inputs = {name: rng.standard_normal((2, count, size), np.float32) for name, size in (("q", 32), ("k", 16))}
        inputs |= {"last": np.int32(last), "mask": np.ones((2, last[0] + 1), bool)}
        expected, *past = oracle.run(None, inputs | {"past_k": past[0], "past_v": past[1]})
        assert_meets_contract([session.run(inputs)[0][:, :3]], [expected[:, :3]])
    assert [step.kernel for step in session.steps].count("append") == 2
