"""`strop compile`, and the commands that take `--compiled` or `--remote`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from strop.ir.types import TensorType
from strop.ops.arithmetic import Neg
from tests.support.deployed_models import RESHAPING, SUMMING, WINDOWED, dense
from tests.support.onnx_models import parsed
from tests.support.pythons import bare_python, output_of


@pytest.fixture
def compiled(strop):
    assert strop("compile neg.tflite -o neg.strop").out.startswith("Wrote neg.strop")


def test_every_command_takes_a_compiled_file_with_numpy_alone(strop, compiled, tmp_path):
    def bare(line, status=0):
        return output_of(*bare_python(tmp_path), "-m", "strop", *line.split(), status=status)

    Path("x.dat").write_text(Path("x.txt").read_text())
    assert "y: -1.000000 2.000000 -3.500000 -4.000000" in bare("run --compiled neg.strop -d x.dat -e")
    assert "Steps: 1 on CpuAcc" in bare("inspect --compiled neg.strop")
    assert "NEG" in bare("profile --compiled neg.strop -I 3 --html page.html --trace trace")
    (result,) = json.loads(bare("bench --compiled neg.strop --iterations 3 --format json"))["results"]
    assert result["compiled"]["runs"] == 3 and result["compiled"]["peak_memory_mb"] > 1
    assert "is missing; run 'pip install strop'" in bare("run -m neg.tflite", status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "run -m neg.strop",
            "is a compiled file, which is code and not a model; open it with strop.load, or give it to --compiled",
        ),
        ("inspect neg.strop", "--compiled"),
        ("profile neg.strop", "--compiled"),
        ("bench neg.strop", "--compiled"),
        ("run --compiled neg.tflite", "not a compiled file"),
        ("run --compiled neg.strop -c CpuRef", "-c needs the model itself"),
        ("run --compiled neg.strop -m neg.tflite", "not allowed with"),
        ("run --compiled neg.strop -w neg.strop", "would write over"),
        ("run --compiled neg.strop --memory-limit 8", "memory"),
        ("run -m neg.tflite --memory-limit 8B", "memory"),
        ("run -m neg.tflite --memory-limit lots", "not a number of bytes"),
        ("compile neg.tflite -o neg.tflite", "a file that this command reads"),
        ("compile neg.tflite -o out --max-sizes n=4", "not a free dimension"),
        ("compile neg.tflite -o out --max-sizes n", "NAME=VALUE"),
        ("compile neg.tflite -o out --system dos", "unknown system"),
        ("compile neg.tflite -o x.txt --format c", "is a file"),
    ],
)
def test_refusals(strop, compiled, line, message):
    assert message in strop(line).refusal


def test_targets_sizes_and_assumptions_are_listed(strop):
    Path("windowed.onnx").write_bytes(WINDOWED)
    strop("compile windowed.onnx -o out --device cpu:neon --device cpu:avx2 --system windows --max-sizes width=640")
    listing = strop("inspect --compiled out").out
    assert "cpu:neon  aarch64 windows  cannot run here" in listing and "cpu:avx2" in listing
    assert "  height is open\n  width is open, up to 640\n" in listing
    for each in (listing, strop("inspect windowed.onnx").out):
        assert "assumed: height >= " in each and "for the layer 'pool'" in each


def test_inspect_names_the_layer_that_specialises_a_dimension(strop, monkeypatch):
    monkeypatch.setattr(Neg, "infer", lambda _, x: TensorType(x.dtype, tuple(map(int, x.shape))))
    Path("needy.onnx").write_bytes(parsed("g (float[n] x) => (float[n] y) { [needy] y = Neg(x) }"))
    assert "n is specialised to 7: the layer 'needy' needs its value" in strop("inspect needy.onnx -s 7").out
    assert "the layer 'needy' needs the value of the dimension 'n'" in strop("compile needy.onnx -o out").refusal


def test_a_sample_shapes_and_state(strop):
    for name, model in {"reshaping.tflite": RESHAPING, "summing.onnx": SUMMING, "dense.onnx": dense("rows")}.items():
        Path(name).write_bytes(model)
    np.savez("sample.npz", x=np.arange(6, dtype=np.float32), shape=np.int32([2, 3]))
    strop("compile reshaping.tflite -o out -d sample.npz")
    assert strop("run --compiled out -d sample.npz").values("y") == [[0, -1, -2, -3, -4, -5]]
    strop("compile summing.onnx -o out --state before=after")
    Path("x.txt").write_text("1 2")
    assert strop("run --compiled out -d x.txt -I 2").values("y") == [[-1, -2], [-2, -4]]
    strop("compile dense.onnx -o out -s 3,16")
    assert len(strop("run --compiled out").values("MatMul2_0")[0]) == 27
    strop("compile dense.onnx -o out")
    assert len(strop("run --compiled out -s 5,16").values("MatMul2_0")[0]) == 45
    assert strop("profile --compiled out -s 5,16 -I 2").status == 0


def test_c_is_named_after_the_model(strop):
    assert "model.h, model.o" in strop("compile neg.tflite --format c -o a/b").out
    assert "int neg_run(" in Path("a/b/model.h").read_text()


def test_a_warm_run_does_not_parse_the_model(strop, monkeypatch):
    strop("run -m neg.tflite")
    monkeypatch.setattr("strop.compiler.source.parse_model", lambda *_: pytest.fail("parsed again"))
    assert strop("run -m neg.tflite -d x.txt").values("y") == [[-1, 2, -3.5, -4]]


def test_the_commands_that_measure_take_a_board(strop, compiled, tmp_path):
    remote = "--remote", shlex.join(bare_python(tmp_path))
    assert "Measured on the board" in strop("tune neg.tflite --level rapid", *remote).out
    for source in ("neg.tflite --no-peak", "--compiled neg.strop"):
        assert "NEG" in strop(f"profile {source} -I 3", *remote).out
    for source, row in (("neg.tflite", "tuned"), ("--compiled neg.strop", "compiled")):
        (result,) = json.loads(strop(f"bench {source} --iterations 3 --format json", *remote).out)["results"]
        assert result[row]["runs"] == 3
