"""CUDA tensors in and out of a session, with PyTorch on the other side."""

import gc

import numpy as np
import pytest

import strop
from strop.ir.model import StaticModel
from strop.ops.interpreter import evaluate
from strop.runtime.gpu.drivers import survey
from tests.gpu.cases import build
from tests.gpu.conformance import assert_close_in_fp16
from tests.gpu.test_fp16 import ONES, dense_layers
from tests.support.contract import assert_meets_contract


@pytest.fixture
def torch():
    if not survey("cuda").devices:
        pytest.skip("no CUDA device")
    return pytest.importorskip("torch")


def session_of(graph, **keywords):
    return strop.Session(StaticModel(graph), ["GpuAcc"], device="cuda:0", **keywords)


def test_results_stay_on_the_device_and_outlive_the_session(torch):
    graph, inputs = build("two_layers", "joined")
    with session_of(graph) as session:
        results = session.run([torch.from_numpy(array).cuda() for array in inputs])
        session.run([torch.zeros_like(torch.from_numpy(array)).cuda() for array in inputs])
    tensors = list(map(torch.from_dlpack, results))
    del results
    gc.collect()
    assert all(tensor.is_cuda for tensor in tensors)
    assert_meets_contract([tensor.cpu().numpy() for tensor in tensors], evaluate(graph, inputs))


def test_a_result_feeds_another_run_and_fp16_still_widens(torch):
    with session_of(dense_layers(1000, 1), fp16=True) as session:
        (result,) = session.run(session.run(torch.from_numpy(ONES[0]).cuda()))
        assert_close_in_fp16([torch.from_dlpack(result).cpu().numpy()], [np.float32(1e6) * ONES[0]])
        assert "dense0" in session.kept_in_float32


def test_wrong_tensors_are_refused(torch):
    with session_of(dense_layers(1)) as session:
        with pytest.raises(strop.Error, match=r"must be float32\[4,16\], not float16"):
            session.run(torch.ones(4, 16, device="cuda").half())
        with pytest.raises(strop.Error, match="not contiguous"):
            session.run(torch.ones(16, 4, device="cuda").T)
        with pytest.raises(strop.Error, match="cannot be shared"):
            session.run(torch.ones(4, 16, device="cuda", requires_grad=True))
