import functools
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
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

    @functools.cached_property
    def _runner(self):
        if not self.can_serialize:
            pytest.skip("install Debian's libarmnn-dev and g++ to run files on Arm NN's deserializer")
        program, libraries = self.folder / "run_file", ["-larmnnSerializer", "-larmnn"]
        subprocess.run(["g++", "-std=c++17", SCRIPTS / "run_file.cpp", *libraries, "-o", program], check=True)
        return program

    def run_file(self, data, inputs, like):
        """The outputs of a `.armnn` file's bytes, with the types and shapes of the arrays `like`."""
        path = self.folder / "given.armnn"
        path.write_bytes(data)
        for position, array in enumerate(inputs):
            array.tofile(f"{path}.in{position}")
        command = [self._runner, path, str(len(inputs)), str(len(like))]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return [np.fromfile(f"{path}.out{i}", x.dtype).reshape(x.shape) for i, x in enumerate(like)]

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
