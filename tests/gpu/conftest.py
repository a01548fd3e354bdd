import functools

import pytest

from strop.backends.gpu.backend import GpuAcc
from strop.backends.gpu.drivers import survey
from strop.plan.backend import Options


@pytest.fixture(params=["opencl", "cuda"])
def device(request):
    """The first device of each driver. OpenCL must have one: `make test` installs PoCL."""
    if request.param == "cuda" and not (found := survey("cuda")).devices:
        pytest.skip(f"no CUDA device: {found.missing}")
    return f"{request.param}:0"


@pytest.fixture
def gpu(device):
    """Makes the backend, given any further options."""
    return functools.partial(lambda **options: GpuAcc(Options(**options)), device=device)
