import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import strop
from tests.support.small_models import convolution_network, images, recurrent_network

ONES = np.ones((1, 4), np.float32)
PATIENCE = 120


def test_many_threads_get_the_serial_results(backends):
    session, inputs = strop.Session(convolution_network(48), backends, threads=2), images(8, (1, 48, 48, 8))
    expected = [session.run(x) for x in inputs]
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_array_equal(list(pool.map(session.run, inputs * 10)), expected * 10)


def test_threads_may_bind_shapes_at_once():
    session = strop.Session(convolution_network(free_axes=(0,)))
    inputs = [images(1, (batch, 12, 12, 8))[0] for batch in (1, 2, 1, 2, 2, 1)]
    with ThreadPoolExecutor(6) as pool:
        for x, outputs in zip(inputs, pool.map(session.run, inputs), strict=True):
            np.testing.assert_array_equal(outputs, session.run(x))
    assert sum(phase.name == "compile" for phase in session.engine.watch.phases) == 2


def test_runs_of_a_model_with_state_take_turns():
    session = strop.Session(recurrent_network())
    with ThreadPoolExecutor(4) as pool:
        assert sorted(outputs[0][0, 0] for outputs in pool.map(session.run, [ONES] * 50)) == list(range(1, 51))
    session.reset_state()
    futures = [session.run_async(ONES) for _ in range(50)]
    assert [future.result()[0][0, 0] for future in futures] == list(range(1, 51))


def test_a_run_and_a_reset_wait_for_the_futures_of_a_model_with_state():
    session = strop.Session(recurrent_network())
    for _ in range(200):
        session.run_async(ONES)
    assert session.run(ONES)[0][0, 0] == 201
    futures = [session.run_async(ONES) for _ in range(200)]
    session.reset_state()
    assert (futures[-1].result()[0][0, 0], session.run(ONES)[0][0, 0]) == (401, 1)


def test_futures_copy_their_inputs_and_outlive_the_session():
    inputs, buffer, futures = images(20), np.empty((1, 12, 12, 8), np.float32), []
    with strop.Session(convolution_network(), threads=1) as session:
        expected = [session.run(x) for x in inputs]
        with pytest.raises(strop.Error, match="must have shape"):
            session.run_async(buffer[0])
        for x in inputs:
            buffer[...] = x
            futures.append(session.run_async(buffer))
    np.testing.assert_array_equal([future.result(PATIENCE) for future in futures], expected)
    for use in (session.run, session.run_async, lambda _: session.steps):
        with pytest.raises(strop.Error, match="closed"):
            use(buffer)


class Gate:
    """An observer that holds up each run."""

    def __init__(self):
        self.entered, self.opened, self.was_closed = threading.Event(), threading.Event(), threading.Event()

    def ran(self, inference):
        self.entered.set()
        self.opened.wait(PATIENCE)

    def closed(self):
        self.was_closed.set()


def test_an_exception_in_a_with_block_cancels_the_futures_not_yet_begun():
    session, gate = strop.Session(recurrent_network()), Gate()
    session.engine.watch.attach(gate)
    with pytest.raises(KeyboardInterrupt), session:
        begun, waiting = session.run_async(ONES), session.run_async(ONES)
        gate.entered.wait(PATIENCE)
        raise KeyboardInterrupt
    assert waiting.cancelled() and not gate.was_closed.is_set()
    gate.opened.set()
    np.testing.assert_array_equal(begun.result(PATIENCE), [ONES])
    assert gate.was_closed.wait(PATIENCE)


def test_closing_during_runs_gives_right_results_or_a_clear_error(backends):
    def run_until_closed():
        with pytest.raises(strop.Error, match="closed"):
            while True:
                np.testing.assert_array_equal(session.run(x), expected)
                running.set()

    session, (x,) = strop.Session(convolution_network(48), backends, threads=2), images(1, (1, 48, 48, 8))
    expected, running = session.run(x), threading.Event()
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(run_until_closed) for _ in range(3)]
        running.wait(PATIENCE)
        session.close()
    assert [future.result() for future in futures] == [None] * 3


def test_closing_frees_large_weights_at_once():
    session = strop.Session(convolution_network(2, 512, 512)._as_model(), ["CpuRef"])
    weights = weakref.ref(session.steps[0].nodes[0].inputs[1])
    session.close()
    assert weights() is None


def test_a_closed_session_holds_neither_program_nor_model():
    session = strop.Session(convolution_network())
    session.run_async(images(1)[0]).result()
    held = [weakref.ref(session.engine.programs[0]), weakref.ref(session.engine.model)]
    session.close()
    for thread in threading.enumerate():
        if thread.name.startswith("strop-run"):
            thread.join(1)
    gc.collect()
    assert [reference() for reference in held] == [None, None]
