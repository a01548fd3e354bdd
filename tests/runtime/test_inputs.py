import pickle

import numpy as np
import pytest

import strop
from strop.runtime.engine import PROGRAMS_KEPT
from tests.support.contract import assert_meets_contract
from tests.support.small_models import convolution_network, images, write_dense_model


def subtraction():
    network = strop.Network()
    network.output(network.add("SUB", network.input("a", (2, 3)), network.input("b", (2, 3))))
    return network


A = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_inputs_come_as_a_list_or_by_name():
    session = strop.Session(subtraction())
    for inputs in ([3 * A, A], (3 * A, A.tolist()), {"b": A, "a": 3 * A}):
        np.testing.assert_array_equal(session.run(inputs), [2 * A])


@pytest.mark.parametrize(
    "inputs, words",
    [
        (A, "takes 2 input"),
        ([A, A.astype(np.float64)], "'b' must be float32, not float64"),
        ([A, A.T], r"must have shape \[2,3\], not \[3,2\]"),
        ({"a": A}, "no input was given for 'b'"),
        ({"a": A, "c": A}, "no input named 'c'"),
        ([A, None], "must be an array"),
        ([A, [[1], [1, 2]]], "not an array"),
    ],
)
def test_a_wrong_input_is_refused_and_the_session_goes_on(inputs, words):
    session = strop.Session(subtraction())
    with pytest.raises(strop.Error, match=words):
        session.run(inputs)
    assert not session.run([A, A])[0].any()


@pytest.mark.parametrize(
    "keywords, words",
    [
        ({"backends": ["Npu"]}, "unknown backend 'Npu'"),
        ({"backends": []}, "list of names"),
        ({"threads": -1}, "threads is a whole number"),
        ({"device": "tpu"}, "unknown device"),
        ({"shapes": [(2, 3), (2, 4)]}, "must have shape"),
        ({"tuning": "absent.json"}, "does not exist"),
        ({"tuning": 3}, "given by its path"),
        ({"cached_network": "absent.kernels"}, "cannot read the cached network"),
    ],
)
def test_a_wrong_option_is_refused(keywords, words):
    with pytest.raises(strop.Error, match=words):
        strop.Session(subtraction(), **keywords)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_awkward_arrays_work_and_results_are_never_overwritten(backends):
    session = strop.Session(convolution_network(), backends)
    x, other = images(2)
    first = session.run(x)
    expected = first[0].copy()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    strided, backwards = np.repeat(x, 2, axis=3)[..., ::2], x[:, ::-1].copy()[:, ::-1]
    for array in (unaligned, read_only, strided, backwards, np.asfortranarray(x), x.astype(">f4"), OnlyDLPack(x)):
        np.testing.assert_array_equal(session.run(array)[0], expected)
    session.run(other)
    session.close()
    np.testing.assert_array_equal(first[0], expected)


def test_free_dimensions_bind_on_each_run(backends):
    network = convolution_network(free_axes=(0, 1, 2))
    session = strop.Session(network, backends)
    for shape in ((1, 5, 7, 8), (2, 4, 4, 8), (1, 5, 7, 8)):
        (x,) = images(1, shape)
        assert_meets_contract(session.run(x), strop.Session(network, ["CpuRef"], shapes=[shape]).run(x))


def test_shapes_bind_early_and_the_program_cache_is_bounded(tmp_path):
    def compiles():
        return sum(phase.name == "compile" for phase in session.engine.watch.phases)

    model = write_dense_model(tmp_path / "m.tflite", 4, rows=-1)
    session = strop.Session(model, ["CpuRef"], shapes=[(1, 4)], cache=False)
    assert (session.outputs[0].shape, compiles()) == ((1, 4), 1)
    for rows in range(2, PROGRAMS_KEPT + 2):
        session.run(np.ones((1, 4), np.float32))
        session.engine.bind([(rows, 4)])
    assert compiles() == PROGRAMS_KEPT + 1, "the shape in constant use stayed"
    session.engine.bind([(2, 4)])
    assert compiles() == PROGRAMS_KEPT + 2, "the least recently used one went"


def test_writing_into_a_loaded_file_changes_nothing(tmp_path):
    path = write_dense_model(tmp_path / "m.tflite", 64, rows=-1)
    session, x = strop.Session(path, ["CpuRef"]), np.ones((2, 64), np.float32)
    expected = strop.Session(path.read_bytes(), ["CpuRef"]).run(x)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(session.run(x), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(session)).run(x), expected)


def test_a_gpu_that_no_backend_uses_is_a_warning(caplog):
    strop.Session(convolution_network(), ["CpuRef"], device="cuda:0").close()
    assert "cuda:0 is not used" in caplog.text
