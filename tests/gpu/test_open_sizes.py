"""One compile serves every size: kernels with open sizes, run at sizes below, at and above their tiles."""

import pytest

from strop.artifact.schedule import choose_default
from tests.gpu.conformance import check_open, random_chooser
from tests.gpu.open_cases import OPEN_CASES


@pytest.mark.parametrize("case", OPEN_CASES)
def test_kernels(gpu, case):
    backend = gpu()
    for choose in [choose_default, random_chooser(0)][not backend.is_gpu :]:
        check_open(backend, case, choose)


@pytest.mark.parametrize("case", ["image", "attention"])
def test_half_precision(gpu, case):
    """These kernels can return early and end on a check of their values, which a driver has miscompiled."""
    check_open(gpu(fp16=True), case, choose_default, fp16=True)


@pytest.mark.parametrize("algorithm", ["tensor", "pipeline", "warpgroup"])
@pytest.mark.parametrize("case", ["image", "attention"])
def test_tensor_cores(gpu, case, algorithm):
    backend = gpu(fp16=True)
    if not backend.device.target.tensor_cores:
        pytest.skip("the device has no tensor cores")
    check_open(backend, case, random_chooser(0, algorithm), fp16=True)
