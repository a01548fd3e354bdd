"""`strop.compile` and `strop.load`."""

import logging
import pickle
import platform
import struct
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import strop
from strop.backends.cpu.target import runnable_targets
from strop.runtime.files import read_compiled
from strop.tuning.entries import Entry, Key, Tuning, choices_of
from strop.tuning.file import update_tuning
from tests.support.contract import assert_meets_contract, random_array
from tests.support.deployed_models import BRANCHING, RESHAPING, SUMMING, SWITCHED, TWO_LENGTHS, WINDOWED, dense
from tests.support.onnx_models import floats, oracle
from tests.support.pythons import bare_aarch64_python, bare_python, output_of
from tests.support.small_models import convolution_network, images, recurrent_network

STORED = Path(__file__).parent / "stored"
X = floats(np.random.default_rng(1), 4, 16)
RUNNING = """
import sys, numpy as np, strop
session = strop.load(sys.argv[1])
np.save(sys.argv[3], session.run(np.load(sys.argv[2]))[0])
compiler = ("strop.backends", "strop.compiler", "strop.importers", "strop.passes", "llvmlite", "onnx", "rich")
print(*(name for name in sys.modules if name.startswith(compiler)))
print(*{each.code.platform.name for each in session.engine.programs[0].executables if hasattr(each.code, "platform")})
"""
on_x86_linux = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it is x86 code")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.strop"


def run_in(python, file, x):
    """The first output, and the target that ran. Nothing of the compiler may have been imported."""
    np.save(given := file.with_name("x.npy"), x)
    imported, target = output_of(*python, "-c", RUNNING, file, given, result := file.with_name("y.npy")).splitlines()
    assert imported == ""
    return [np.load(result)], target


@pytest.mark.parametrize("bare", [False, True])
def test_it_runs_without_the_compiler_and_with_steps_on_cpuref(file, tmp_path, bare):
    strop.compile(model := dense("rows", on_reference=True), file)
    assert {step.backend for step in strop.load(file).steps} == {"CpuAcc", "CpuRef"}
    outputs, _ = run_in(bare_python(tmp_path) if bare else [sys.executable], file, X)
    assert_meets_contract(outputs, oracle(model)([X]))


def test_any_thread_count_gives_the_same_bytes(file, monkeypatch):
    monkeypatch.setattr("strop.runtime.cpus.allowed_cpus", lambda: 8)
    strop.compile(network := convolution_network(48, quantized=True), file, threads=1)
    x = random_array(np.random.default_rng(0), np.dtype("int8"), (1, 48, 48, 8))
    (expected,) = strop.Session(network, "CpuRef").run(x)
    for threads in (1, 2, 3, 7):
        session = strop.load(file, threads=threads)
        assert session.engine.programs[0].executables[0].threads == threads
        np.testing.assert_array_equal(session.run(x)[0], expected)


def test_several_targets_share_weights_and_the_best_one_runs(file):
    best = next(iter(runnable_targets()))
    strop.compile(
        model := dense(), file, device=["cpu:portable", "cpu:neon", f"cpu:{best}"], system="windows,linux,macos"
    )
    compiled, session = read_compiled(file), strop.load(file)
    assert session.engine.programs[0].executables[0].code.platform.name == best
    assert_meets_contract(session.run(X), oracle(model)([X]))
    codes = [build.regions[0].program.partitions[0].code for build in compiled.builds]
    assert {code.platform.system for code in codes} == {"windows", "linux", "macos"}
    constants = [constant for code in codes for constant in code.constants.values() if constant.array.any()]
    content = file.read_bytes()
    assert len(set(constants)) <= len(constants) / 3
    assert [content.count(constant.array.tobytes()) for constant in constants] == [1] * len(constants)


@on_x86_linux
@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"device": "cpu:dotprod"}, "cpu:dotprod is for an aarch64 processor, and this one is x86_64"),
        ({"system": "windows"}, "was compiled for windows, and this system is linux"),
        ({"system": "macos"}, "was compiled for macos, and this system is linux"),
    ],
)
def test_another_machines_file_says_which_it_is_for(file, keywords, reason):
    strop.compile(dense(), file, **keywords)
    with pytest.raises(strop.Error, match=f"cannot run .*model.strop here: .*{reason}"):
        strop.load(file)


def test_an_old_processor_refuses_new_instructions_and_takes_portable_ones(file, tmp_path):
    python, model = bare_python(tmp_path, "Nehalem"), dense()
    strop.compile(model, file, device="cpu:avx2")
    refusal = output_of(*python, "-m", "strop", "run", "--compiled", file, status=1)
    assert "cpu:avx2 needs avx2, fma" in refusal and "which this processor lacks" in refusal
    strop.compile(model, file, device="cpu:avx2,cpu:portable")
    outputs, target = run_in(python, file, X)
    assert target == "portable"
    assert_meets_contract(outputs, oracle(model)([X]))


@pytest.mark.parametrize("target", ["neon", "dotprod"])
def test_aarch64_takes_its_best_target_and_gives_the_same_bytes(file, tmp_path, models, target):
    python, model = bare_aarch64_python(tmp_path, target), models / "mlperf_kws_i8.tflite"
    strop.compile(model, file, device="cpu:neon,cpu:dotprod", system="linux", shapes=[(1, 49, 10, 1)])
    x = random_array(np.random.default_rng(0), np.dtype("int8"), (1, 49, 10, 1))
    outputs, taken = run_in(python, file, x)
    assert taken == target
    np.testing.assert_array_equal(outputs, strop.Session(model, "CpuRef").run(x))


def test_a_file_that_is_cut_short_says_so(file):
    strop.compile(dense(), file)
    content = file.read_bytes()
    for size in (0, 3, 8, 63, 64, 65, 4096, len(content) - 4096, len(content) - 1):
        file.write_bytes(content[:size])
        with pytest.raises(strop.Error, match=r"model.strop: it is cut short"):
            strop.load(file)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_flipped_byte_anywhere_is_found(file, mapped, monkeypatch):
    monkeypatch.setattr("strop.runtime.files._MAPPED_FROM_BYTES", 1 if mapped else 2**40)
    strop.compile(dense(), file)
    content = file.read_bytes()
    assert_meets_contract(strop.load(file).run(X), oracle(dense())([X]))
    for position in (*range(80), *range(80, len(content), 211), len(content) - 1):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        (broken := file.with_name(f"{position}.strop")).write_bytes(damaged)
        with pytest.raises(strop.Error, match="damaged"):
            strop.load(broken)


def test_a_newer_version_asks_for_an_upgrade(file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("strop.artifact.container.VERSION", 7)
        strop.compile(dense(), file, cache=False)
    assert file.read_bytes()[8:16] == struct.pack("<Q", 7)
    with pytest.raises(strop.Error, match=r"format version 7, .* upgrade Strop") as refusal:
        strop.load(file)
    assert "damaged" not in str(refusal.value)


def test_only_load_takes_a_compiled_file(file, tmp_path):
    strop.compile(dense(), file)
    (model := tmp_path / "model.onnx").write_bytes(dense())
    (disguised := tmp_path / "disguised.onnx").write_bytes(file.read_bytes())
    for source in (file, disguised, file.read_bytes()):
        with pytest.raises(strop.Error, match=r"is a compiled file.*strop.load"):
            strop.Session(source)
    with pytest.raises(strop.Error, match=r"is a compiled file.*strop.load"):
        strop.Session(model, cached_network=file)
    with pytest.raises(strop.Error, match="not a compiled file"):
        strop.load(model)


def test_a_failed_compile_keeps_the_older_file(file):
    strop.compile(dense(), file)
    before = file.read_bytes()
    with pytest.raises(strop.Error, match="unknown target 'pentium'"):
        strop.compile(dense(), file, device="cpu:pentium")
    assert file.read_bytes() == before


def test_sizes_stay_open_up_to_their_maximum(file):
    strop.compile(model := dense("rows"), file, max_sizes={"rows": 40})
    session = strop.load(file)
    for rows in (1, 7, 40):
        x = floats(np.random.default_rng(rows), rows, 16)
        assert_meets_contract(session.run(x), oracle(model)([x]))
    with pytest.raises(strop.Error, match="the dimension 'rows' is 41, and its maximum is 40"):
        session.run(np.zeros((41, 16), np.float32))


def test_sizes_that_break_an_assumption_are_named(file):
    strop.compile(TWO_LENGTHS, file)
    with pytest.raises(strop.Error, match="disagree on the dimension 'length': it is 2, but 5 in 'b'"):
        strop.load(file).run([np.zeros((2, 3), np.float32), np.zeros((5, 3), np.float32)])
    strop.compile(WINDOWED, file)
    x = floats(np.random.default_rng(0), 1, 1, 9, 14)
    assert_meets_contract(strop.load(file).run(x), oracle(WINDOWED)([x]))
    with pytest.raises(strop.Error, match=r"needs .*height.* 'height' is 0"):
        strop.load(file).run(x[:, :, :0])


def test_shapes_fix_the_sizes(file):
    strop.compile(dense("rows"), file, shapes=[(4, 16)])
    session = strop.load(file)
    assert (session.inputs[0].shape, session.outputs[0].shape) == ((4, 16), (4, 9))
    with pytest.raises(strop.Error, match=r"must have shape \[4,16\], not \[3,16\]"):
        session.run(X[:3])


def test_both_branches_are_compiled(file):
    strop.compile(BRANCHING, file)
    session, x = strop.load(file), np.float32([1, 2, 3, 4])
    assert [session.run(each)[0].tolist() for each in (x, -x)] == [[1, 2, 3, 4] * 2, [1, 2, 3, 4]]


def test_a_shape_that_is_an_input_needs_a_sample_and_stays_open(file):
    x = np.arange(6, dtype=np.float32)
    with pytest.raises(strop.Error, match="give a sample with inputs="):
        strop.compile(RESHAPING, file)
    strop.compile(RESHAPING, file, inputs=[x, np.int32([2, 3])])
    assert strop.load(file).run([x, np.int32([2, 3])])[0].tolist() == [[0, -1, -2], [-3, -4, -5]]
    with pytest.raises(strop.Error, match="use inputs that the file was compiled for"):
        strop.load(file).run([x, np.int32([3, 3])])


def test_a_number_that_picks_a_branch_is_the_samples(file):
    x = np.float32([1, 2])
    with pytest.raises(strop.Error, match=r"value of input 'rate' decides .* inputs="):
        strop.compile(SWITCHED, file)
    strop.compile(SWITCHED, file, inputs=[x, 16000])
    assert strop.load(file).run([x, 16000])[0].tolist() == [-1, -2]
    with pytest.raises(strop.Error, match="'rate' must be 16000"):
        strop.load(file).run([x, 8000])


def test_a_loaded_session_pickles_with_its_state_and_without_its_file(file):
    strop.compile(recurrent_network(), file)
    session, x = strop.load(file, threads=1), np.ones((1, 4), np.float32)
    session.run(x)
    file.unlink()
    copy = pickle.loads(pickle.dumps(session))
    assert copy.threads == 1 and copy.run(x)[0].tolist() == [[2] * 4]


def test_outputs_are_fed_back_as_at_the_compile(file):
    strop.compile(SUMMING, file, state={"before": "after"})
    session, x = strop.load(file), np.float32([[1, 2]])
    session.run(x)
    assert [each.run(x)[0].tolist() for each in (pickle.loads(pickle.dumps(session)), session)] == [[[-2, -4]]] * 2


def test_another_machines_tuning_is_used_for_its_target(file, tmp_path, caplog):
    network, tuning = convolution_network(), tmp_path / "board.tuning.json"
    (step,) = strop.Session(network, threads=1, device="cpu:portable").steps
    problem, space = step.tunable.problem, step.tunable.space
    other = next(
        found
        for name, values in space.options.items()
        for value in values
        if (found := space.vary(space.default, {name: value})) not in (None, space.default)
    )
    key = Key(
        "CpuAcc", "x86_64 other, portable, exact, threads 3", problem.family, problem.description, problem.version
    )
    update_tuning(tuning, Tuning({key: Entry(choices_of(space, other), 1, 1, 2.0, 1.0)}))
    strop.compile(network, file, device="cpu:portable", tuning=tuning)
    (step,) = (session := strop.load(file)).steps
    assert step.tuned and step.tunable.schedule.choices() == other.choices() and not caplog.records
    assert_meets_contract(session.run(images(1)), strop.Session(network, "CpuRef").run(images(1)))
    strop.compile(network, file, device="cpu:neon", tuning=tuning)
    assert "0 hits, 1 misses" in caplog.text and "x86_64 other, portable" in caplog.text


@pytest.mark.parametrize(
    ("change", "reason"),
    [("model", "another model"), ("option", "another fast_math"), ("damage", "damaged"), ("processor", "needs sve9")],
)
def test_a_cached_network_that_cannot_be_used_warns_with_the_reason(tmp_path, caplog, change, reason):
    strop.Session(dense(), cache=False).save_cached_network(path := tmp_path / "cached")
    if change == "damage":
        path.write_bytes(path.read_bytes()[:-1] + b"x")
    elif change == "processor":
        compiled = read_compiled(path)
        builds = [replace(each, platform=replace(each.platform, features=("sve9",))) for each in compiled.builds]
        with path.open("wb") as stream:
            replace(compiled, builds=builds).write(stream)
    model = dense(seed=int(change == "model"))
    session = strop.Session(model, cache=False, cached_network=path, fast_math=change == "option")
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and "is not used" in record.message and reason in record.message
    np.testing.assert_allclose(session.run(X)[0], oracle(model)([X])[0], atol=0.1)


@on_x86_linux
def test_a_file_of_format_version_1_keeps_running():
    session = strop.load(STORED / "version1.strop")
    assert session.run(np.float32([[[-2, 5], [-1, -3]], [[-1, -2], [-3, -4]]]))[0].round(4).tolist() == [6, -2]
    assert [step.backend for step in session.steps] == ["CpuAcc", "CpuRef"]


@pytest.mark.parametrize(("name", "x", "y"), [("file", [[[-2, 5], [-1, -3]]], [6]), ("network", [[1, 1]], [[13, 27]])])
def test_the_first_releases_pickles_keep_opening(name, x, y):
    session = pickle.loads((STORED / f"{name}.pickle").read_bytes())
    np.testing.assert_allclose(session.run(np.float32(x))[0], y, rtol=1e-6)
