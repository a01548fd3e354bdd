"""Tuning and profiling on a remote board, which is here a Python with NumPy alone."""

import shlex
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import strop
from strop.remote import link
from strop.remote.wire import Weights
from strop.runtime.files import read_compiled
from strop.tuning.file import read_tuning
from strop.tuning.levels import LEVELS
from tests.support.deployed_models import dense, looping
from tests.support.pythons import aarch64_folder, aarch64_python, bare_aarch64_python, bare_python, output_of
from tests.support.small_models import convolution_network
from tests.support.tflite_writer import ModelWriter

SESSION = "import sys, pickle, strop; print(strop.Session(sys.argv[1], threads=1, tuning=sys.argv[2]).tuning)"


@pytest.fixture(autouse=True)
def brief_tuning(monkeypatch):
    brief = replace(LEVELS[1], fewest=4, most=4, rounds=7, confirming=0.05)
    monkeypatch.setattr("strop.api.tune.level_named", lambda _: brief)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "board.tuning.json"


def test_entries_are_found_on_the_board_and_by_compile_and_constants_go_once(tmp_path, path, monkeypatch, caplog):
    sent, send = Counter(), link.send

    def counting(stream, message):
        sent.update([message.data] if isinstance(message, Weights) else [])
        send(stream, message)

    monkeypatch.setattr(link, "send", counting)
    report = strop.tune(network := convolution_network(), path, threads=1, remote=shlex.join(bare_python(tmp_path)))
    assert report.finished and (report.kernels, report.candidates, report.discarded) == (1, 4, 0)
    assert "Measured on the board" in str(report) and set(sent.values()) == {1}
    assert [step.tuned for step in strop.Session(network, threads=1, tuning=path).steps] == [True]
    strop.compile(network, tmp_path / "model.strop", tuning=path)
    assert [step.tuned for step in strop.load(tmp_path / "model.strop").steps] == [True] and not caplog.records
    assert strop.tune(network, path, threads=1, remote=bare_python(tmp_path)).candidates == 0


def test_an_aarch64_board(tmp_path, path, models):
    model, board = models / "micro_speech_i8.tflite", bare_aarch64_python(tmp_path, "dotprod")
    report = strop.tune(model, path, threads=1, remote=board)
    assert report.finished and report.candidates and not report.discarded
    assert "aarch64" in report.board and "cpu:dotprod" in report.board
    strop.compile(model, tmp_path / "model.strop", device="cpu:dotprod", tuning=path)
    assert set(read_compiled(tmp_path / "model.strop").builds[0].regions[0].tuning.values()) == {"hit"}
    whole = "env", f"PYTHONPATH={aarch64_folder()}/site:{strop.__path__[0]}/..", *aarch64_python("dotprod")
    assert f"{report.kernels} hits, 0 misses" in output_of(*whole, "-c", SESSION, model, path)
    with pytest.raises(strop.Error, match="on the board, cpu:i8mm needs i8mm"):
        strop.tune(model, path, device="cpu:i8mm", remote=board)


def test_a_dropped_link_keeps_what_was_measured(tmp_path, path, monkeypatch):
    monkeypatch.setattr("strop.tuning.search.usable_cpus", lambda: 1)  # so that a batch is two candidates
    links, greet, searched = [], link.Link._greet, []
    monkeypatch.setattr(link.Link, "_greet", lambda self: (links.append(self), greet(self)))

    def drop_after_the_first_batch(news):
        searched.append(news.activity)
        if searched.count(news.activity) == 2:
            links[0]._process.kill()

    board, network = bare_python(tmp_path), convolution_network()
    with pytest.raises(strop.Error, match=r"has dropped; what was measured is kept in .*board.tuning.json"):
        strop.tune(network, path, threads=1, remote=board, progress=drop_after_the_first_batch)
    (entry,) = read_tuning(path).entries.values()
    assert (entry.level, entry.tried, len(entry.visited)) == (0, 2, 2)
    report = strop.tune(network, path, threads=1, remote=board)
    assert report.finished and report.candidates == 2


def test_a_profile_has_the_boards_steps_and_peak(tmp_path):
    session, board = strop.Session(model := dense(on_reference=True), threads=1), bare_python(tmp_path)
    strop.compile(model, tmp_path / "model.strop")
    whole, loaded = (strop.profile(s, runs=3, remote=board) for s in (session, strop.load(tmp_path / "model.strop")))
    assert [step.layers for step in whole.steps] == [step.layers for step in session.steps]
    assert whole.runs == loaded.runs == 3 and loaded.steps[-1].backend == "CpuRef"
    assert whole.peaks.keys() == {"CpuAcc", "CpuRef"}


def test_a_loop_that_python_drives_goes_to_the_board(tmp_path, path):
    inputs, board = [np.eye(2, dtype=np.float32), np.array(2)], bare_python(tmp_path)
    assert strop.tune(looping("Det"), path, inputs=inputs, remote=board).finished
    assert strop.profile(strop.Session(looping("Det")), inputs, runs=2, peaks=False, remote=board).runs == 2


def test_a_login_may_print_and_a_boards_error_comes_back(tmp_path):
    with closing(
        link.Link(["sh", "-c", 'printf "Welcome\\nno newline"; exec "$@"', "sh", *bare_python(tmp_path)])
    ) as board:
        with pytest.raises(strop.Error, match="cannot read the compiled file"):
            board.call(strop.load, str(tmp_path / "missing"))
        assert board.call(print, "this must not reach the link") is None
        assert board.call(sum, [1, 2]) == 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"remote": "no-such-command python3"}, "cannot start the remote command"),
        ({"remote": [sys.executable, "-S", "-E"]}, "ended without an answer.*pip install --no-deps"),
        ({"remote": "sh -c 'echo strop-board 0.0.1'"}, "the board has Strop 0.0.1"),
        ({"remote": ""}, "remote is a command"),
        ({"remote": sys.executable, "backends": "auto"}, "runs CpuAcc and CpuRef, not auto"),
    ],
)
def test_refusals(path, keywords, message):
    with pytest.raises(strop.Error, match=message):
        strop.tune(convolution_network(), path, **keywords)
    assert not path.exists()


def test_a_fresh_tuning_file_serves_a_compiled_file_with_a_free_batch(tmp_path, caplog):
    """The file's second program, for any batch, fuses a quantised softmax in another way."""
    model, path = ModelWriter(), tmp_path / "board.tuning.json"
    x = model.input((-1, 12), "int8", (0.1, 0))
    data = model.finish(model.op("SOFTMAX", x, beta=1.0, shape=(-1, 12), dtype="int8", quantization=(1 / 256, -128)))
    strop.tune(data, path, "rapid", threads=1, remote=[sys.executable])
    with caplog.at_level("INFO"):
        strop.compile(data, tmp_path / "model.strop", tuning=path)
    assert "0 misses, 0 stale" in caplog.text and "kernels of the program for other batch sizes" in caplog.text
    assert "WARNING" not in caplog.text
    strop.compile(data, tmp_path / "model.strop", tuning=path, shapes=[(3, 12)])
    assert "WARNING" in caplog.text
