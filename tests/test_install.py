"""Strop works outside its checkout, with no compiler and no other runtime present."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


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
    for source in ([wheel], ["--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"]):
        pip("--python", programs / "python", "install", "--no-compile", *source)
        environment = {"PATH": str(programs), "HOME": str(tmp_path)}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0 and "macaw" in result.stdout, result.stdout + result.stderr
    installed = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert "strop" in installed and installed.isdisjoint({"ai_edge_litert", "onnxruntime", "openvino", "torch"})
