"""`strop profile`, and the profiling flags of `strop run`."""

import json
import socket
import subprocess
import sys

import pytest

import strop
from strop.cli.main import main
from tests.support.tflite_writer import ModelWriter


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    model = ModelWriter()
    (tmp_path / "m.tflite").write_bytes(model.finish(model.op("SQRT", model.input((1, 16), name="x"))))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("a socket was opened"))
    return tmp_path


def command(capsys, line, status=0):
    assert main(line.split()) == status
    return capsys.readouterr()


def printed_json(text):
    return json.JSONDecoder().raw_decode(text, text.index('{\n\t"ArmNN"'))[0]["ArmNN"]


@pytest.mark.parametrize(
    ("flags", "members"),
    [
        ("", "optimize loaded inference"),
        ("--output-network-details", "Graph optimize loaded inference"),
        ("--output-network-details --output-network-details-only", "Graph"),
    ],
)
def test_e_prints_one_report_of_all_iterations(capsys, flags, members):
    printed = command(capsys, f"run -m m.tflite -I 3 -e {flags}").out
    document = printed_json(printed)
    assert [key.partition("_")[0] for key in document] == members.split() and printed.count('"ArmNN"') == 1
    if "inference" in members:
        _, wall_clock, *_ = [*document.values()][-1].values()
        assert len(wall_clock["raw"]) == 3


def test_a_file_only_run_is_decoded(capsys, folder):
    command(capsys, "run -m m.tflite -I 3 -a -g --timeline-profiling -j out.bin -k in.bin -u 150 --file-format binary")
    assert command(capsys, "timeline out.bin").out.count("execution: Entity") == 3 * 4
    assert command(capsys, "timeline out.bin --counters").out.endswith("Inferences run 3\n")
    assert strop.Timeline.read("in.bin").errors == []
    assert "no effect without -a" in "".join(command(capsys, "run -m m.tflite -j other.bin"))
    assert not (folder / "other.bin").exists()


def test_a_capture_is_complete_although_its_runtime_is_never_closed():
    script = """import numpy, strop
runtime = strop.Runtime(external_profiling=True, timeline=True, file_only=True, outgoing_capture="out.bin")
session = runtime.load("m.tflite", "CpuRef")
session.run(numpy.ones((1, 16), "float32"))"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""
    assert len(strop.Timeline.read("out.bin").description().splitlines()) == 34


def test_a_profile_is_printed_saved_shown_again_and_compared(capsys, folder):
    before = command(capsys, "profile m.tflite -c CpuRef -I 5 --no-peak --save before.json").out
    assert "median of 5" in before and "Advice" in before
    assert command(capsys, "profile before.json").out == before
    line = "profile m.tflite -I 5 --number-of-threads 1 --compare before.json --html p.html --trace p.pftrace"
    after = command(capsys, line).out
    assert "Peak for CpuAcc" in after and "CpuRef Sqrt -> CpuAcc" in after
    assert "Comparison" in (folder / "p.html").read_text("utf-8") and b"CpuAcc" in (folder / "p.pftrace").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -m m.tflite --output-network-details", "You must enable profiling"),
        ("run -m m.tflite --output-network-details-only", "You must enable profiling"),
        ("run -m m.tflite --timeline-profiling", "requires external profiling"),
        ("run -m m.tflite -a -g --file-format text", "binary"),
        ("run -m m.tflite -a -g -j missing/out.bin", "cannot write the capture"),
        ("run -m m.tflite -a -g -j m.tflite", "is the model"),
        ("profile missing.tflite", "cannot read the model"),
        ("profile m.tflite --compare m.tflite", "is not a profile"),
        ("profile m.tflite --html m.tflite", "already uses"),
        ("profile m.tflite --html page --trace page", "already uses"),
        ("profile m.tflite --trace missing/trace", "a folder that exists"),
        ("profile m.tflite --save profile", ".json"),
        ("profile p.json -c CpuRef", "saved profile"),
    ],
)
def test_mistakes_give_one_line_and_harm_no_file(capsys, folder, line, message):
    model = (folder / "m.tflite").read_bytes()
    (error,) = command(capsys, line, status=1).err.splitlines()
    assert message in error and (folder / "m.tflite").read_bytes() == model
