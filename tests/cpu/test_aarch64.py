"""CpuAcc in an AArch64 Python under emulation, on processors with and without dot products."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROCESSORS = {"neon": "cortex-a72", "dotprod": "neoverse-n1", "i8mm": "max,sve=off,pauth=off"}


def emulate(target, *arguments):
    if not (os.environ.get("STROP_AARCH64") and shutil.which("qemu-aarch64")):
        pytest.skip("install qemu-user, run .ci/aarch64 FOLDER and set STROP_AARCH64=FOLDER")
    folder = Path(os.environ["STROP_AARCH64"]).resolve()
    command = ["qemu-aarch64", "-cpu", PROCESSORS[target], "-L", folder / "root", folder / "root/usr/bin/python3.11"]
    environment = {"PYTHONPATH": f"{folder}/site:{ROOT}/src:{ROOT}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run([*command, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("target", PROCESSORS)
def test_kernels_and_quantised_models(target, models):
    paths = [models / f"mlperf_{name}_i8.tflite" for name in ("kws", "resnet8")]
    assert emulate(target, "-m", "tests.cpu.emulated", target, *paths) == f"{target}: 2 models match\n"


def test_expressions():
    selection = ("tests/cpu/test_expressions.py", "-k", "neon and (rescaling or lookups or float32 or exp- or -exp)")
    assert " passed" in emulate("neon", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", *selection)
