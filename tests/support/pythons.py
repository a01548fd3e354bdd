"""Commands that start other Pythons: one that has NumPy alone, and emulated ones."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import strop

PROCESSORS = {"neon": "cortex-a72", "dotprod": "neoverse-n1", "i8mm": "max,sve=off,pauth=off"}


def _site(folder, numpy_home):
    """What `pip install --no-deps strop numpy` would leave, and these tests."""
    folder.mkdir(exist_ok=True)
    for package in (Path(strop.__file__).parent, Path(__file__).parents[1], *numpy_home.glob("numpy*")):
        if not (folder / package.name).exists():
            (folder / package.name).symlink_to(package)
    return ["env", f"PYTHONPATH={folder}", "OPENBLAS_NUM_THREADS=1"]


def bare_python(folder, emulated_cpu=None):
    """This Python with nothing but Strop and NumPy, perhaps on another x86-64 processor."""
    if emulated_cpu and not (shutil.which("qemu-x86_64") and os.uname().machine == "x86_64"):
        pytest.skip("this needs an x86-64 machine with qemu-user")
    # On an AMD host, NumPy's OpenBLAS otherwise picks kernels that the emulated processor cannot run.
    emulator = [f"OPENBLAS_CORETYPE={emulated_cpu}", "qemu-x86_64", "-cpu", emulated_cpu] if emulated_cpu else []
    return [*_site(folder / "bare", Path(np.__file__).parents[1]), *emulator, sys.executable, "-S"]


def aarch64_folder():
    if not (os.environ.get("STROP_AARCH64") and shutil.which("qemu-aarch64")):
        pytest.skip("install qemu-user, run .ci/aarch64 FOLDER and set STROP_AARCH64=FOLDER")
    return Path(os.environ["STROP_AARCH64"]).resolve()


def aarch64_python(target):
    """An emulated Python on a processor for which `target` is the best."""
    root = aarch64_folder() / "root"
    return ["qemu-aarch64", "-cpu", PROCESSORS[target], "-L", str(root), str(root / "usr/bin/python3.11")]


def bare_aarch64_python(folder, target):
    return [*_site(folder / "bare-aarch64", aarch64_folder() / "site"), *aarch64_python(target), "-S"]


def bare_armv7_python(folder, cpu="cortex-a9"):
    """An emulated 32-bit Python with Strop, NumPy and these tests. A Cortex-A9 has neither division nor VFPv4."""
    if not (os.environ.get("STROP_ARMV7") and shutil.which("qemu-arm")):
        pytest.skip("install qemu-user, run .ci/armv7 FOLDER and set STROP_ARMV7=FOLDER")
    root = Path(os.environ["STROP_ARMV7"]).resolve() / "root"
    environment = _site(folder / "bare-armv7", root / "usr/lib/python3/dist-packages")
    return [*environment, "qemu-arm", "-cpu", cpu, "-L", str(root), str(root / "usr/bin/python3"), "-S"]


def output_of(*command, status=0, **keywords):
    """Both streams of a command that must end with this status."""
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **keywords)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr
