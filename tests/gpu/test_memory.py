"""How OpenCL kernels and the host reach a tensor's memory: through images, and by mapping."""

import pickle
from dataclasses import replace

import pytest

from strop.artifact.schedule import choose_default
from strop.backends.gpu.backend import GpuAcc
from strop.backends.gpu.lowering import lower
from strop.errors import Unavailable
from strop.ops.interpreter import evaluate
from strop.plan.backend import Options
from strop.runtime.gpu.placement import load_partition
from tests.gpu.cases import build
from tests.gpu.conformance import check
from tests.gpu.test_families import TARGETS
from tests.support.contract import assert_meets_contract


def through_images(problem, space):
    changes = {"images": "both"} | ({"channels": 4} if problem.family == "depthwise" else {})
    return space.vary(space.default, changes) or space.default


def test_images_of_every_pixel_size(opencl, monkeypatch):
    backend = GpuAcc(Options(device=opencl))
    if not backend.device.target.image_pixels:
        pytest.skip("the device has no images")
    graph, inputs = build("padded-float", "depthwise-uint8")
    stored = pickle.loads(pickle.dumps(backend.compile(graph, through_images).code))
    assert {image.pixel_bytes for launch in stored.launches for image in launch.images} == {4, 8, 16}
    assert_meets_contract(load_partition(stored).run(inputs), evaluate(graph, inputs))
    monkeypatch.setattr(backend.device, "target", replace(backend.device.target, image_pixels=0))
    with pytest.raises(Unavailable, match="has image_pixels 0 in place of"):
        load_partition(stored)


def test_images_are_off_by_default_and_never_pass_the_limit():
    graph, _ = build("padded-float")  # its weights have 2880 pixels, and its two inputs have fewer than 1000

    def images(choose, image_pixels):
        (source,) = lower(graph, replace(TARGETS["Mali"], image_pixels=image_pixels), choose).sources
        return source.images

    assert not images(choose_default, 1 << 16) + images(through_images, 0)
    assert 0 < max(image.pixels for image in images(through_images, 1000)) <= 1000


def test_memory_that_the_host_shares_is_mapped(opencl, monkeypatch):
    backend = GpuAcc(Options(device=opencl))
    if not backend.device.handle.host_unified_memory:
        pytest.skip("the device has memory of its own")
    for transfer in ("read", "write", "copy"):
        monkeypatch.setattr(f"pyopencl._cl._enqueue_{transfer}_buffer", lambda *_, **__: pytest.fail("a transfer"))
    check(backend, *build("joined"), choose_default)
