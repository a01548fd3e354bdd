"""Strop works outside its checkout, with no compiler and no other runtime present."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

APPLICATION = """
import importlib.metadata, sys, numpy, onnxruntime, strop.compat.litert
strop.compat.litert.install()
from tflite_runtime.interpreter import Interpreter
session = onnxruntime.InferenceSession(f"{sys.argv[1]}/mnist_cnn_f32.onnx")
(scores,) = session.run(None, {arg.name: numpy.ones(arg.shape, "float32") for arg in session.get_inputs()})
(output,) = Interpreter(f"{sys.argv[1]}/mobilenet_v2_224_u8.tflite").get_output_details()
print(importlib.metadata.version("onnxruntime"), scores.shape, output["shape"][1])
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def test_from_a_wheel_and_from_a_git_url(tmp_path, models):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("strop-*-py3-none-any.whl")
    assert "strop/py.typed" in zipfile.ZipFile(wheel).namelist()
    venv.create(tmp_path / "venv", symlinks=True)
    programs = tmp_path / "venv/bin"
    command = ["strop", "run", "-m", models / "mobilenet_v2_224_u8.tflite", "-d", models / "inputs/parrot.jpg"]
    command += ["--labels", models / "inputs/labels_imagenet_1001.txt"]
    (tmp_path / "app.py").write_text(APPLICATION)
    drop_ins = ["python", "-m", "strop.compat.onnxruntime", "app.py", models]
    for source in ([wheel], ["--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"]):
        pip("--python", programs / "python", "install", "--no-compile", *source)
        environment = {"PATH": str(programs), "HOME": str(tmp_path)}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0 and "macaw" in result.stdout, result.stdout + result.stderr
        result = subprocess.run(drop_ins, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.stdout == "1.32.0 (1, 10) 1001\n", result.stderr
    installed = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert "strop" in installed and installed.isdisjoint({"ai_edge_litert", "onnxruntime", "openvino", "torch"})
