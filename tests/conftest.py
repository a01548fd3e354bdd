import os
from pathlib import Path

import pytest

from tests.support.devices import first_device

BACKEND_LISTS = [["CpuRef"], ["CpuAcc", "CpuRef"], ["GpuAcc", "CpuRef"]]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Compiled kernels go to a folder of the test run's own, not to the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STROP_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(scope="session")
def models():
    """The folder of real models and inputs."""
    if not os.environ.get("STROP_MODELS"):
        pytest.skip("set STROP_MODELS to the folder of real models")
    return Path(os.environ["STROP_MODELS"]).resolve()


@pytest.fixture(scope="session")
def golden(models):
    """The folder of files written by the real Arm NN."""
    return models.parent / "golden"


@pytest.fixture(params=BACKEND_LISTS, ids=lambda names: names[0])
def backends(request):
    """Each backend in turn, with CpuRef behind it."""
    if "GpuAcc" in request.param:
        first_device("opencl")
    return request.param


@pytest.fixture(scope="session")
def opencl():
    """The address of the first OpenCL device."""
    return first_device("opencl")


@pytest.fixture(autouse=True)
def device_for_gpu_cases(request):
    """A case that has "GpuAcc" as a parameter is skipped where there is no device."""
    parameters = request.node.callspec.params.values() if hasattr(request.node, "callspec") else ()
    if any(isinstance(value, str) and value == "GpuAcc" for value in parameters):
        first_device("opencl")


@pytest.fixture
def quick_pocl(monkeypatch):
    """PoCL takes over a minute to optimise a large model's kernels. `tests/gpu` runs every family optimised."""
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
