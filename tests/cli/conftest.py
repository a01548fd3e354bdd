from typing import NamedTuple

import numpy as np
import pytest

from strop.cli.main import main
from tests.support.tflite_writer import ModelWriter


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def values(self, name):
        """The printed values of an output, for each iteration."""
        rows = (line.removeprefix(f"{name}: ") for line in self.out.splitlines() if line.startswith(f"{name}: "))
        return [[float(word) for word in row.split()] for row in rows]

    @property
    def refusal(self):
        """The one line of a run that was refused."""
        assert self.status == 1
        (line,) = self.err.splitlines()
        assert line.startswith("Error: ")
        return line


@pytest.fixture
def strop(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder with these files.

    neg.tflite: y = -x, float [1,4]. pair.tflite: difference = a - b, sum = a + b, float [2].
    byte.tflite: y = x, int8 [1,4] with scale 0.5 and zero point 1. x.txt: 1 -2 3.5 4.
    """
    monkeypatch.chdir(tmp_path)
    model = ModelWriter()
    (tmp_path / "neg.tflite").write_bytes(model.finish(model.op("NEG", model.input((1, 4), name="x"), name="y")))
    model = ModelWriter()
    a, b = model.input((2,), name="a"), model.input((2,), name="b")
    outputs = model.op("SUB", a, b, name="difference"), model.op("ADD", a, b, name="sum")
    (tmp_path / "pair.tflite").write_bytes(model.finish(*outputs))
    model = ModelWriter()
    x = model.input((1, 4), "int8", (0.5, 1), name="x")
    (tmp_path / "byte.tflite").write_bytes(model.finish(model.op("RESHAPE", x, np.int32([1, 4]), name="y")))
    (tmp_path / "x.txt").write_text("1 -2 3.5 4\n")

    def run(line, *more):
        status = main([*line.split(), *map(str, more)])
        return Finished(status, *capsys.readouterr())

    return run
