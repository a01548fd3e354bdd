import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import strop
from tests.support.small_models import convolution_network, images, recurrent_network, write_dense_model

PATIENCE = 300
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")

PRELUDE = """
import os, pickle, signal, sys, threading
import numpy as np
import strop

model, x, backend = pickle.load(sys.stdin.buffer)
session = strop.Session(model, [backend], threads=2)
expected = session.run(x)

def forever():
    while True:
        session.run(x)
"""


def start(script, backend="CpuAcc"):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-W", "ignore", "-c", PRELUDE + script], **pipes)
    process.stdin.write(pickle.dumps((convolution_network(48)._as_model(), images(1, (1, 48, 48, 8))[0], backend)))
    process.stdin.flush()
    return process


def finish(process):
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return process.returncode, output.decode(), errors.decode()


@posix
def test_cpu_sessions_work_after_a_fork_in_the_middle_of_runs_and_compiles():
    script = """
def compile_forever():
    while True:
        strop.Session(model, cache=False)

session.run_async(x).result()
for target in (forever, compile_forever):
    threading.Thread(target=target, daemon=True).start()
for _ in range(6):
    if not (child := os.fork()):
        signal.alarm(50)
        results = [session.run(x), session.run_async(x).result(), strop.Session(model, threads=2, cache=False).run(x)]
        session.close()
        os._exit(not np.array_equal(results, [expected] * 3))
    if status := os.waitpid(child, 0)[1]:
        os._exit(status & 127 or 1)
os._exit(0)
"""
    assert finish(start(script)) == (0, "", "")


@posix
def test_an_inherited_gpu_context_is_a_clear_error(opencl):
    script = """
if not (child := os.fork()):
    signal.alarm(50)
    for use in (lambda: session.run(x), lambda: strop.Session(model, [backend]).run(x)):
        try:
            use()
        except strop.Error as error:
            print(error)
    sys.exit()
sys.exit(os.waitpid(child, 0)[1] or not np.array_equal(session.run(x), expected))
"""
    status, output, _ = finish(start(script, "GpuAcc"))
    assert status == 0
    assert ["fork" in line for line in output.splitlines()] == [True, True]


@posix
@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_ctrl_c_ends_a_loop_of_runs_and_the_session_still_works(backend):
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print(flush=True)
    forever()
except KeyboardInterrupt:
    print(np.array_equal(session.run(x), expected))
"""
    process = start(script, backend)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process)[:2] == (0, "True\n")


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_python_exits_with_a_session_open_and_running(backend):
    script = """
threading.Thread(target=forever, daemon=True).start()
futures = [session.run_async(x) for _ in range(20)]
"""
    assert finish(start(script, backend))[:2] == (0, "")


def test_a_session_pickles_with_its_model_and_tuning(tmp_path):
    model, tuning = write_dense_model(tmp_path / "model.tflite", 32, rows=-1), tmp_path / "tuning.json"
    keywords = {"threads": 1, "shapes": [(16, 32)]}
    strop.tune(model, tuning, "rapid", **keywords)
    session = strop.Session(model, tuning=tuning, **keywords)
    write_dense_model(tmp_path / "other.tflite", 8).replace(model)
    tuning.unlink()
    copy, (x,) = pickle.loads(pickle.dumps(session)), images(1, (16, 32))
    np.testing.assert_array_equal(copy.run(x), session.run(x))
    assert (copy.inputs, copy.threads, copy.tuning.hits) == (session.inputs, 1, 1)
    session.close()
    with pytest.raises(strop.Error, match="closed"):
        pickle.dumps(session)


def test_a_free_batch_dimension_is_tuned_and_reported_at_one(tmp_path):
    model = write_dense_model(tmp_path / "model.tflite", 32, rows=-1)
    strop.tune(model, tmp_path / "tuning.json", "rapid")
    assert strop.Session(model, tuning=tmp_path / "tuning.json").tuning.hits == 1


def test_a_copy_goes_on_from_the_same_state():
    session, ones = strop.Session(recurrent_network()), np.ones((1, 4), np.float32)
    session.run(ones)
    copy = pickle.loads(pickle.dumps(session))
    assert [each.run(ones)[0][0, 0] for each in (copy, copy, session)] == [2, 3, 2]


def test_the_dask_example_matches_a_local_run(tmp_path):
    model = write_dense_model(tmp_path / "model.tflite", 32)
    np.save(tmp_path / "inputs.npy", inputs := images(10, (16, 32)))
    example = Path(__file__).parents[2] / "examples" / "dask_batch.py"
    command = [sys.executable, example, model, "inputs.npy", "outputs.npz", "--workers", "2", "--chunk", "3"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=PATIENCE)
    session = strop.Session(model, threads=1)
    (outputs,) = np.load(tmp_path / "outputs.npz").values()
    np.testing.assert_array_equal(outputs, [session.run(x)[0] for x in inputs])


FORK_WHILE_LOADING = """
import os, sys, threading, time
import strop

def load():
    strop.Session(sys.argv[1], threads=1, cache=False).steps

threading.Thread(target=load).start()
children = []
for delay in (0.005, 0.02, 0.1):
    time.sleep(delay)
    if (child := os.fork()) == 0:
        load()
        os._exit(0)
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children])
"""


@posix
def test_a_child_that_is_forked_during_the_first_load_can_load_too(tmp_path):
    write_dense_model(tmp_path / "dense.tflite", 8)
    command = [sys.executable, "-W", "ignore", "-c", FORK_WHILE_LOADING, tmp_path / "dense.tflite"]
    assert subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout.strip() == "[0, 0, 0]"
