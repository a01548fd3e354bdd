"""The command as a whole: its help, and its refusals."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from strop.cli.main import COMMANDS, main
from tests.support.tflite_writer import ModelWriter


def in_new_process(*words, **environment):
    command = [sys.executable, *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def test_help_lists_every_command_and_loads_nothing_heavy():
    finished = in_new_process("-X", "importtime", "-m", "strop", "--help")
    assert finished.returncode == 0
    assert all(f"\n  {name} " in finished.stdout for name in COMMANDS)
    assert not [name for name in ("numpy", "llvmlite", "rich", "onnx") if name in finished.stderr]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: strop {command}")


def test_run_alone_prints_its_help(strop):
    finished = strop("run")
    assert (finished.status, finished.err) == (0, "")
    assert "--input-tensor-data" in finished.out


@pytest.mark.parametrize("command", ["run -m", "inspect -c CpuRef", "compare"])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("missing.tflite", "cannot read the model missing.tflite"),
        ("cut.tflite", "cut.tflite is damaged"),
        ("x.txt", "x.txt is not a TFLite, ONNX or Arm NN model"),
        ("junk.armnn", "junk.armnn is damaged"),
        ("junk.onnx", "junk.onnx"),
        ("neg.tflite -d five.npy", "five.npy holds 5 values, but input 'x' [1,4] takes 4"),
        ("neg.tflite -s 2,4", "must have shape [1,4], not [2,4]"),
        ("byte.tflite -d x.txt", "3.5, which input 'x' [1,4] cannot store as int8; add -q"),
        ("neg.tflite -c Npu", "unknown backend 'Npu'; choose from CpuAcc, GpuAcc, CpuRef"),
        ("odd.tflite", "does not support this model's Odd, Odder"),
        ("neg.tflite --no-such-flag", "unrecognized arguments: --no-such-flag"),
    ],
)
def test_a_refusal_is_one_clear_line(strop, command, words, cause):
    Path("cut.tflite").write_bytes(Path("neg.tflite").read_bytes()[:60])
    for name in ("junk.armnn", "junk.onnx"):
        Path(name).write_bytes(b"\xf0\xff\xff\x7f" * 9)
    np.save("five.npy", np.zeros(5))
    model = ModelWriter()
    Path("odd.tflite").write_bytes(model.finish(model.op("Odder", model.op("Odd", model.input((2,)), shape=(2,)))))
    finished = strop(f"{command} {words}")
    assert cause in finished.refusal
    assert not finished.out or command.startswith("inspect")


def test_the_process_exits_with_1_and_no_traceback():
    finished = in_new_process("-m", "strop", "run", "-m", "missing.tflite")
    assert (finished.returncode, finished.stdout, len(finished.stderr.splitlines())) == (1, "", 1)


def test_an_unknown_command(strop):
    assert "unknown command 'rn'; choose from run" in strop("rn").refusal


def test_names_cannot_steer_the_terminal_or_break_its_encoding(strop):
    model = ModelWriter()
    Path("odd.tflite").write_bytes(model.finish(model.op("NEG", model.input((1,), name="é\x1b[2J\n"))))
    finished = in_new_process("-m", "strop", "inspect", "odd.tflite", PYTHONIOENCODING="ascii")
    assert finished.returncode == 0
    assert "\\xe9\\x1b[2J\\n  [1]" in finished.stdout
