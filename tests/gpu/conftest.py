import functools

import pytest

from strop.backends.gpu.backend import GpuAcc
from strop.plan.backend import Options
from tests.support.devices import first_device


@pytest.fixture(params=["opencl", "cuda"])
def device(request):
    """The first device of each driver."""
    return first_device(request.param)


@pytest.fixture
def gpu(device):
    """Makes the backend, given any further options."""
    return functools.partial(lambda **options: GpuAcc(Options(**options)), device=device)
