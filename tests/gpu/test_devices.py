"""Finding devices, and what happens when memory, a process or a launch goes wrong."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import strop
from strop.artifact.schedule import choose_default
from strop.backends.gpu.backend import GpuAcc
from strop.backends.gpu.render import dialect
from strop.cli.main import main
from strop.errors import ScheduleRefused, Unavailable
from strop.ir.types import F32, F64, TensorType
from strop.ops.arithmetic import Add
from strop.ops.builder import Builder
from strop.ops.interpreter import evaluate
from strop.plan.backend import Options
from strop.runtime.gpu.drivers.protocol import BlockTooLarge
from tests.gpu.cases import build
from tests.gpu.conformance import check
from tests.support.contract import assert_meets_contract


def test_the_listing_names_devices_and_what_is_missing(capsys, opencl):
    assert main(["devices"]) == 0
    lines = [line.split(None, 1) for line in capsys.readouterr().out.splitlines()]
    names = {line[0] for line in lines}
    assert {"CpuAcc", "cpu:portable", "GpuAcc", "opencl:0", "CpuRef"} <= names
    assert "cuda:0" in names or any(line[0] == "cuda" and line[1].startswith("unavailable: ") for line in lines)


def test_a_device_that_is_not_there(opencl):
    with pytest.raises(Unavailable, match="no device opencl:99; choose from opencl:0"):
        GpuAcc(Options(device="opencl:99"))
    with pytest.raises(strop.Error, match="unknown device 'opencl:first'"):
        GpuAcc(Options(device="opencl:first"))


def test_without_any_device_the_cure_is_named(monkeypatch):
    monkeypatch.setattr("pyopencl.get_platforms", list)
    opencl = pytest.importorskip("strop.runtime.gpu.drivers.opencl")
    monkeypatch.setattr(opencl, "_devices", opencl._devices.__wrapped__)
    monkeypatch.setitem(sys.modules, "strop.runtime.gpu.drivers.cuda", None)
    with pytest.raises(Unavailable, match=r"strop\[pocl\].*strop\[cuda\]"):
        GpuAcc(Options())


def test_a_pocl_that_is_older_than_the_processor_is_left_out(opencl, monkeypatch):
    driver = pytest.importorskip("strop.runtime.gpu.drivers.opencl")
    monkeypatch.setattr(driver, "_devices", driver._devices.__wrapped__)
    monkeypatch.setattr("pyopencl.Device.version", "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic")
    with pytest.raises(Unavailable, match="too old to compile for this processor; install a newer one"):
        GpuAcc(Options(device=opencl))


def test_out_of_memory_is_an_error_that_leaves_the_device_working(gpu):
    backend, b = gpu(), Builder()
    column, row = b.input(TensorType(F64, (1 << 15, 1))), b.input(TensorType(F64, (1 << 15,)))
    outputs = [b.add(Add(), column, row) for _ in range(backend.device.memory_bytes // 2**33 + 1)]
    with pytest.raises(strop.Error, match="out of memory"):
        backend.compile(b.finish(outputs), choose_default)
    queue = backend.device.queue()
    with pytest.raises(strop.Error, match="out of memory"), queue:
        queue.port(4 * backend.device.memory_bytes)
    queue.close()
    check(backend, *build("two_layers"), choose_default)


def test_a_kernel_with_a_lower_limit_than_the_device(gpu, monkeypatch):
    backend = gpu()
    load = backend.device.load

    def limited(partition):
        if any(launch.function.threads > 16 for launch in partition.launches):
            raise BlockTooLarge("too many threads")
        return load(partition)

    monkeypatch.setattr(backend.device, "load", limited)
    check(backend, *build("max_pool"), choose_default)
    with pytest.raises(ScheduleRefused):
        backend.compile(build("max_pool")[0], lambda problem, space: replace(space.default, lanes=2, threads=32))


class Cache(dict):
    put = dict.__setitem__


def test_compiled_code_is_cached_and_a_stale_entry_is_rebuilt(gpu, monkeypatch):
    cache = Cache()
    backend, case = gpu(cache=cache), build("joined")
    monkeypatch.setattr(backend.device, "target", replace(backend.device.target, is_gpu=True))
    check(backend, *case, choose_default)
    _, key = cache  # the source, then the machine code
    with monkeypatch.context() as warm:
        warm.setattr(Cache, "put", lambda *_: pytest.fail("compiled again"))
        check(backend, *case, choose_default)
    cache[key] = b"not a program" * 10
    check(backend, *case, choose_default)
    assert not cache[key].startswith(b"not a program")
    # OpenCL's compiler is in the driver. CUDA's is NVRTC, whose machine code outlasts an update of the driver.
    if backend.device.target.language == "cuda":
        monkeypatch.setattr("strop.backends.gpu.nvrtc.version", lambda: "a newer compiler")
    else:
        monkeypatch.setattr(backend.device, "identity", "a newer driver")
    check(backend, *case, choose_default)
    assert len(cache) == 3


@pytest.mark.parametrize(
    ("khronos_from", "arm_from", "expected"),
    [(120, 120, "khronos"), (300, 120, "arm"), (300, 999, "khronos"), (999, 999, "plain")],
)
def test_a_listed_dot_product_is_used_only_if_it_builds(opencl, monkeypatch, khronos_from, arm_from, expected):
    """Each extension is imitated, from the given version of OpenCL C on."""
    backend = GpuAcc(Options(device=opencl))
    device, driver = backend.device, pytest.importorskip("strop.runtime.gpu.drivers.opencl")
    if khronos_from == 300 and not device.handle.version.startswith("OpenCL 3"):
        pytest.skip("the device has no OpenCL 3")
    for dot, version in (("khronos", khronos_from), ("arm", arm_from)):
        missing = f"\n#if __OPENCL_C_VERSION__ < {version}\n#error missing\n#endif\n"
        monkeypatch.setitem(driver._DOT_PRODUCTS, dot, (driver._DOT_PRODUCTS[dot][0], f"{missing}a + b"))
        monkeypatch.setitem(dialect._DOTS, dot, f"{missing}return plain_dot4(a, b, sum);")
    monkeypatch.setattr(device, "target", replace(device.target, dot="plain"))
    monkeypatch.setattr(device, "_standards", driver._STANDARDS)
    monkeypatch.setattr(device, "_standard", device._standard)
    with monkeypatch.context() as listing:
        listing.setattr(type(device.handle), "extensions", "cl_arm_integer_dot_product_int8 cl_khr_integer_dot_product")
        device._find_dot_product()
    assert device.target.dot == expected
    check(backend, *build("pointwise-int8"), choose_default)


def test_launches_are_replayed_from_a_command_buffer(opencl, monkeypatch):
    backend, driver = GpuAcc(Options(device=opencl)), pytest.importorskip("strop.runtime.gpu.drivers.opencl")
    if "cl_khr_command_buffer" not in backend.device.handle.extensions.split():
        pytest.skip("the device has no command buffers; conda-forge's pocl-cpu does")
    monkeypatch.setattr(driver, "one_by_one", lambda *_: lambda: pytest.fail("launched one by one"))
    graph, _ = build("two_layers")
    executable = backend.compile(graph, choose_default)
    for inputs in (build("two_layers", seed=seed)[1] for seed in range(3)):
        assert_meets_contract(executable.run(inputs), evaluate(graph, inputs))


def test_threads_share_an_executable(gpu):
    graph, _ = build("two_layers")
    executable = gpu().compile(graph, choose_default)
    inputs = [build("two_layers", seed=seed)[1] for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for given, outputs in zip(inputs, pool.map(executable.run, inputs), strict=True):
            assert_meets_contract(outputs, evaluate(graph, given))
    executable.close()
    with pytest.raises(strop.Error, match="closed"):
        executable.run(inputs[0])


def test_timing(gpu):
    graph, inputs = build("two_layers")
    executable = gpu().compile(graph, choose_default)
    outputs, spans = executable.run_timed(inputs)
    assert_meets_contract(outputs, evaluate(graph, inputs))
    assert len(spans) == len(executable.steps)
    assert 0 <= spans[0][0] < spans[0][1] <= spans[1][0] < spans[1][1]
    assert executable.stopwatch(inputs)() > 0


FORKING = """
import gc, os, sys, strop
from tests.gpu.conformance import *
from strop.artifact.schedule import choose_default
options = Options(device=sys.argv[1])
graph, inputs = build("two_layers")
executable = GpuAcc(options).compile(graph, choose_default)
executable.run(inputs)
if os.fork() == 0:
    for attempt in (lambda: executable.run(inputs), lambda: GpuAcc(options)):
        try:
            attempt()
        except strop.Error as error:
            print(error, flush=True)
    executable.close()
    del executable
    gc.collect()
    sys.exit(0)
assert os.wait()[1] == 0
assert_meets_contract(executable.run(inputs), evaluate(graph, inputs))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on(device):
    done = subprocess.run(
        [sys.executable, "-c", FORKING, device], capture_output=True, text=True, check=True, timeout=300
    )
    assert done.stdout.count("'spawn'") == 2


def test_device_tensors_need_cuda(opencl):
    graph, inputs = build(lambda b, rng: b.reshape(b.input(TensorType(F32, (2, 3))), (6,)))
    with pytest.raises(strop.Error, match="cuda:0"):
        GpuAcc(Options(device="opencl:0")).compile(graph, choose_default).run_on_device(inputs)


def test_outputs_belong_to_the_caller(gpu):
    graph, inputs = build("two_layers")
    executable = gpu().compile(graph, choose_default)
    (first,) = executable.run(inputs)
    executable.run([np.zeros_like(array) for array in inputs])
    executable.close()
    assert first.flags.writeable
    assert_meets_contract([first], evaluate(graph, inputs))
