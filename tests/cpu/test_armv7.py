"""Code for 32-bit Arm, compiled here and run in an emulated Python that has NumPy alone."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import strop
from strop.ir.types import F32, F64, I32, I64, U8, U32, U64
from strop.ops.arithmetic import Cast
from strop.remote.link import Link
from strop.tuning.levels import LEVELS
from tests.cpu import test_c, test_expressions
from tests.cpu.cases import CASES
from tests.cpu.conformance import check, check_open
from tests.cpu.test_expressions import (  # noqa: F401 - they are run again here, on the board
    Primitive,
    assert_equal,
    run,
    test_casts,
    test_exact_primitives_on_edge_values,
    test_fast_math_rescales_to_within_one_step,
    test_functions_are_within_a_few_units_in_the_last_place,
    test_lookups,
    test_rescaling_is_exact_in_every_form,
    test_subnormals_are_flushed_within_a_run_only,
    test_the_logarithm_of_a_subnormal_is_finite,
)
from tests.support.contract import assert_meets_contract, random_array
from tests.support.deployed_models import WINDOWED, dense
from tests.support.onnx_models import floats, oracle
from tests.support.pythons import bare_armv7_python, output_of
from tests.support.small_models import convolution_network

WITHOUT_NEON = "cortex-a9,neon=off"


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with closing(Link(bare_armv7_python(tmp_path_factory.mktemp("board")))) as link:
        yield link


@pytest.fixture
def target(board, monkeypatch):
    monkeypatch.setattr(test_expressions, "RUNNER", board)
    return "armv7"


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)), ids=list(CASES))
def test_kernels_match_the_reference_and_stay_within_their_buffers(board, seed, case):
    assert check(case, "armv7", seed, board)
    check_open(case, "armv7", seed + 1, 2, board)


def of_every_length(dtype, seed):
    """Integers with any number of bits, and some just beside a tie of rounding to a float."""
    rng, bits = np.random.default_rng(seed), 8 * dtype.itemsize
    ties = [(1 << bits - 2) + (1 << bits - 2 - kept) + by for kept in (24, 53) if kept < bits for by in (-1, 0, 1)]
    drawn = rng.integers(0, 256, 4000 * dtype.itemsize, np.uint8).view(dtype) >> rng.integers(0, bits, 4000, dtype)
    return np.append(drawn, np.array(ties, dtype))


@pytest.mark.parametrize("dtype", [I32, U32, I64, U64], ids=str)
def test_division_and_conversions_that_have_no_instruction(target, dtype):
    def make(b, x, y, *floats):
        yield from (b.add(Primitive(kind), x, y) for kind in ("div", "rem"))
        yield from (b.add(Cast(other), x) for other in (F32, F64))
        yield from (b.add(Cast(dtype), each) for each in floats)

    x, y = of_every_length(dtype, 0), of_every_length(dtype, 1)
    assert_equal(*run(target, make, x, y, (x * 0.99).astype(F32), x * 0.99))


@pytest.mark.parametrize("width", [3, 9, 11])
def test_conversions_of_vectors_of_odd_widths(target, width):
    def make(b, x):
        scaled = b.add(Primitive("mul"), b.add(Cast(F32), x), 0.5)
        return [b.add(Cast(U8), b.add(Primitive("mul"), scaled, scaled))]

    assert_equal(*run(target, make, np.arange(width, dtype=U8)))


@pytest.mark.parametrize("name", test_c.REFERENCE_MODELS)
def test_the_reference_models_as_files_with_threads_and_as_c(board, name, models, tmp_path):
    session, file = strop.Session(path := models / f"{name}.tflite"), tmp_path / "model.strop"
    (info,) = session.inputs
    expected = session.run(x := random_array(np.random.default_rng(0), info.dtype, info.shape))
    strop.compile(path, file, device="cpu:armv7", shapes=[x.shape])
    outputs = board.keep(strop.load, file, 2).run(x)
    assert_meets_contract(outputs, expected)
    test_c.assert_same_bytes(test_c.run(test_c.build(path, tmp_path, arm="armv7"), [x], expected), outputs)


def test_open_sizes_and_a_layer_on_the_reference(board, tmp_path):
    strop.compile(model := dense("rows", on_reference=True), tmp_path / "model.strop", device="cpu:cortex-a7")
    session = board.keep(strop.load, tmp_path / "model.strop")
    for x in (floats(np.random.default_rng(0), rows, 16) for rows in (1, 9)):
        assert_meets_contract(session.run(x), oracle(model)([x]))
    with pytest.raises(strop.Error, match=r"is for a 32-bit Arm processor"):
        strop.load(tmp_path / "model.strop")


def test_c_refuses_sizes_that_its_addresses_do_not_reach(tmp_path):
    program, x = test_c.build(WINDOWED, tmp_path, arm="armv7"), floats(np.random.default_rng(0), 1, 1, 9, 14)
    expected = oracle(WINDOWED)([x])
    assert_meets_contract(test_c.run(program, [x], expected, "height=9"), expected)
    assert "does not take" in test_c.run(program, [x], (), "height=32768", "width=32769", status=1)
    program[2] = WITHOUT_NEON
    assert "processor lacks" in test_c.run(program, [x], status=1)


def test_a_remote_board_is_tuned_and_profiled(tmp_path, monkeypatch):
    brief = replace(LEVELS[1], fewest=2, most=2, rounds=3, confirming=0.05)
    monkeypatch.setattr("strop.api.tune.level_named", lambda _: brief)
    network, python = convolution_network(quantized=True), bare_armv7_python(tmp_path)
    report = strop.tune(network, tmp_path / "tuning.json", threads=2, remote=python)
    assert report.finished and report.candidates and not report.discarded and "cpu:armv7" in report.board
    profile = strop.profile(strop.Session(network), runs=3, peaks=False, remote=python)
    assert profile.steps and all(step.seconds > 0 for step in profile.steps)


def test_other_processors_and_systems_are_refused(board, tmp_path):
    strop.compile(dense(), file := tmp_path / "model.strop", device="cpu:cortex-a53")
    with pytest.raises(strop.Error, match="this Python is for 32-bit Arm, which takes cpu:armv7"):
        board.keep(strop.load, file)
    with pytest.raises(strop.Error, match="no code on macos; choose the system linux"):
        strop.compile(dense(), file, device="cpu:armv7", system="macos")
    strop.compile(dense(), file, device="cpu:armv7")
    python = bare_armv7_python(tmp_path, WITHOUT_NEON)
    assert "needs neon, which this" in output_of(*python, "-m", "strop", "run", "--compiled", file, status=1)
