import pickle
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"
SYSTEM_PYTHON = "/usr/bin/python3"


class RealArmNN:
    """Debian's Arm NN 20.08. `folder` takes the networks that it serialises, if it `can_serialize`."""

    def __init__(self, folder):
        self.folder, self._library = folder, folder / "serialize.so"
        if shutil.which("g++"):
            command = ["g++", "-shared", "-fPIC", SCRIPTS / "serialize.cpp", "-larmnnSerializer", "-larmnn"]
            subprocess.run([*command, "-o", self._library], capture_output=True, check=False)
        self.can_serialize = self._library.exists()

    def run(self, script, *arguments):
        results, library = self.folder / f"{script}.pickle", self._library if self.can_serialize else ""
        command = [SYSTEM_PYTHON, "-IB", SCRIPTS / "on_armnn.py", SCRIPTS / script, results, library, *arguments]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return pickle.loads(results.read_bytes())

    def serialized(self, name):
        if not self.can_serialize:
            pytest.skip("install Debian's libarmnn-dev and g++ to test files from Arm NN's serializer")
        return self.folder / f"{name}.armnn"


@pytest.fixture(scope="session")
def real_armnn(tmp_path_factory):
    probe = "import pyarmnn as a; r = a.IRuntime(a.CreationOptions()); assert r.GetDeviceSpec().GetSupportedBackends()"
    found = shutil.which(SYSTEM_PYTHON)
    if not found or subprocess.run([found, "-Ic", probe], capture_output=True, check=False).returncode:
        pytest.skip("install Debian's python3-pyarmnn and libarmnn-cpuref-backend22 to compare with the real Arm NN")
    return RealArmNN(tmp_path_factory.mktemp("armnn"))
