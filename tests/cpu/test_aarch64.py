"""CpuAcc in an AArch64 Python under emulation, on processors with and without dot products."""

import subprocess
from pathlib import Path

import pytest

from tests.support.pythons import PROCESSORS, aarch64_folder, aarch64_python

ROOT = Path(__file__).parents[2]


def emulate(target, *arguments):
    folder, command = aarch64_folder(), aarch64_python(target)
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
