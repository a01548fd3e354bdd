"""OpenCL 1.2 devices, through pyopencl."""

import functools
import itertools
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyopencl

from strop.backends.gpu.drivers import fork
from strop.backends.gpu.drivers.protocol import BlockTooLarge, Buffer, Launch, cache_key, out_of_memory
from strop.backends.gpu.drivers.slots import plan_slots
from strop.backends.gpu.render.dialect import program
from strop.backends.gpu.render.frame import Source
from strop.backends.gpu.target import DP4A_CAPABILITY, Target
from strop.errors import Error, ScheduleRefused, Unavailable
from strop.ir.graph import Value
from strop.ir.types import U8, Array
from strop.plan.backend import CodeCache
from strop.plan.memory import Arena

cl: Any = pyopencl

_NO_DEVICE = (
    "no OpenCL device was found; install the GPU's OpenCL driver (Mesa's also needs RUSTICL_ENABLE, and Mali's libmali "
    "a file in /etc/OpenCL/vendors), or PoCL to run on the CPU (on Linux x86-64, pip install 'strop[pocl]')"
)
_UNKNOWN_PROCESSOR = re.compile(r"PoCL HSTR: \S*x86_64\S*-generic$")
"""The version of a PoCL device whose LLVM is older than the processor. It is listed, but can build no kernel."""
_OLD_POCL = (
    "the installed PoCL is too old to compile for this processor; install a newer one, such as conda-forge's pocl-cpu, "
    "and set OCL_ICD_VENDORS to its folder etc/OpenCL/vendors"
)
_EXHAUSTED = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_STANDARDS = ("CL1.2", "CL3.0")
"""Kernels are written in the first. They are built as the second only where that alone offers a dot product."""
_DOT_PRODUCTS: dict[str, Literal["khronos", "arm"]] = {
    "cl_khr_integer_dot_product": "khronos",
    "cl_arm_integer_dot_product_int8": "arm",
}
_FLUSH_EVERY = 16
"""Mobile drivers start work only when the queue is flushed."""
_BURST_SECONDS = 0.001


def devices() -> tuple["OpenClDevice", ...]:
    """Every usable device, GPUs first."""
    fork.check()
    found = _devices()
    fork.started()
    return found


@functools.cache
def _devices() -> tuple["OpenClDevice", ...]:
    found = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [d for d in platform.get_devices() if d.available and d.compiler_available and d.endian_little]
    if not (usable := [device for device in found if not _UNKNOWN_PROCESSOR.search(device.version)]):
        raise Unavailable(_OLD_POCL if found else _NO_DEVICE)
    usable.sort(key=lambda device: not device.type & cl.device_type.GPU)
    return tuple(OpenClDevice(device, f"opencl:{number}") for number, device in enumerate(usable))


def _target(device: Any) -> Target:
    extensions = device.extensions.split()
    nvidia = "cl_nv_device_attribute_query" in extensions
    capability = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv if nvidia else 0
    return Target(
        "opencl",
        device.max_compute_units,
        # Larger blocks are often refused once a kernel's registers are known, and NVIDIA promises no more.
        min(device.max_work_group_size, device.max_work_item_sizes[0], 256),
        min(device.local_mem_size, 1 << 16) - 1024,
        capability,
        is_gpu=not device.type & cl.device_type.CPU,
        fast_local=device.local_mem_type == cl.device_local_mem_type.LOCAL,
        dot="ptx" if capability >= DP4A_CAPABILITY else "plain",
        fused_multiply_add=bool(device.single_fp_config & cl.device_fp_config.FMA),
        exact_division=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        float64="cl_khr_fp64" in extensions,
        int64=device.profile == "FULL_PROFILE" or "cles_khr_int64" in extensions,
        max_arguments=device.max_parameter_size // 8 - 8,
    )


class OpenClDevice:
    def __init__(self, device: Any, address: str) -> None:
        self.handle, self.address, self.name = device, address, device.name.strip()
        platform = device.platform
        # Several drivers keep their real version in only one of these.
        versions = (platform.name, platform.version, device.version, device.driver_version)
        self.identity = f"{self.name}; " + "; ".join(dict.fromkeys(" ".join(text.split()) for text in versions))
        self.memory_bytes: int = device.global_mem_size
        self.target = _target(device)
        self._standard = _STANDARDS[0]
        self._context: Any = None
        fork.abandon_in_children(self)
        self._opening = threading.Lock()
        if self.target.dot == "plain":
            self._find_dot_product()

    def _find_dot_product(self) -> None:
        """Take the first 8-bit dot product that builds. A listed extension is not always offered to OpenCL C 1.2."""
        probe = "KERNEL(1) probe(GLOBAL i32* p) { p[0] = dot4(p[1], p[2], p[3]); }"
        listed = [dot for extension, dot in _DOT_PRODUCTS.items() if extension in self.handle.extensions.split()]
        for standard, dot in itertools.product(_STANDARDS, listed):
            self._standard, target = standard, replace(self.target, dot=dot)
            with suppress(cl.Error):
                cl.Kernel(self._build(program(target, [probe])), "probe")
                self.target = target
                return
        self._standard = _STANDARDS[0]

    @property
    def _options(self) -> str:
        return f"-cl-std={self._standard} -w" + " -cl-fp32-correctly-rounded-divide-sqrt" * self.target.exact_division

    @property
    def context(self) -> Any:
        with self._opening:
            if self._context is None:
                self._context = cl.Context([self.handle])
        return self._context

    def _build(self, *code: Any) -> Any:
        # pyopencl's Program would add a cache of its own, and generate Python for each kernel.
        built = cl._cl._Program(self.context, *code)
        try:
            built._build(self._options.encode(), [self.handle])
        except cl.Error as error:
            error.build_log = built.get_build_info(self.handle, cl.program_build_info.LOG)[:500]
            raise
        return built

    def compile(self, sources: Sequence[Source], cache: CodeCache) -> list[Any]:
        """All go into one program: starting the compiler takes longer than a kernel does."""
        fork.check()
        if not sources:
            return []
        text = program(self.target, {source.name: source.text for source in sources}.values())
        key = cache_key(self.identity, self._options, text)
        if binary := cache.get(key):
            with suppress(cl.Error):
                return self._kernels(self._build([self.handle], [binary]), sources)
        try:
            built = self._build(text)
            kernels = self._kernels(built, sources)
            # Some drivers compile only when a kernel is made, so the binary is taken after that.
            # A CPU driver keeps its own cache, and would compile every kernel once more to make a binary.
            if self.target.is_gpu:
                cache.put(key, bytes(built.get_info(cl.program_info.BINARIES)[0]))
        except cl.Error as error:
            if error.code in _EXHAUSTED:
                raise out_of_memory(self) from None
            reason = f"{error} {getattr(error, 'build_log', '')}"
            raise ScheduleRefused(f"{self.address} could not build a kernel: {' '.join(reason.split())}") from None
        return kernels

    def _kernels(self, built: Any, sources: Sequence[Source]) -> list[Any]:
        kernels = [cl.Kernel(built, source.name) for source in sources]
        for kernel, source in zip(kernels, sources, strict=True):
            most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.handle)
            if source.threads > most:
                raise BlockTooLarge(f"{self.address} runs {source.name} in groups of {most}, not {source.threads}")
        return kernels

    def plan(self, sizes: Mapping[Value, int], touched: Sequence[Sequence[Value]]) -> Arena[Value]:
        """Overlapping sub-buffers triple the cost of a launch on NVIDIA's driver, and one allocation may be capped."""
        return plan_slots(sizes, touched)

    def queue(self) -> "OpenClQueue":
        return OpenClQueue(self)


class OpenClQueue:
    def __init__(self, device: OpenClDevice) -> None:
        self.device = device
        self._owned: list[Any] = []
        self._queue: Any = None
        self._profiling: Any = None

    def __enter__(self) -> None:
        fork.check()

    def __exit__(self, kind: object, error: Any, trace: object) -> None:
        if isinstance(error, cl.Error):
            if error.code in _EXHAUSTED:
                raise out_of_memory(self.device) from None
            refused = error.routine == "clEnqueueNDRangeKernel"
            raise (ScheduleRefused if refused else Error)(f"{self.device.address} failed: {error}") from None

    @property
    def queue(self) -> Any:
        if self._queue is None:
            self._queue = cl.CommandQueue(self.device.context, self.device.handle)
        return self._queue

    def allocate(self, size: int, flags: int = 0, array: Array | None = None) -> Buffer:
        if size > self.device.handle.max_mem_alloc_size:
            raise out_of_memory(self.device)
        self._owned.append(cl.Buffer(self.device.context, flags or cl.mem_flags.READ_WRITE, size, array))
        return self._owned[-1]

    def arena(self, size: int, spans: Sequence[tuple[int, int]]) -> list[Buffer]:
        slots = {offset: self.allocate(largest) for offset, largest in dict(sorted(spans)).items()}
        return [slots[offset] for offset, _ in spans]

    def constant(self, array: Array) -> Buffer:
        return self.allocate(array.nbytes, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, array)

    def port(self, size: int) -> "_StagedPort | _MappedPort":
        return (_MappedPort if self.device.handle.host_unified_memory else _StagedPort)(self, size)

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        prepared, queue, enqueue = _prepared(launches), self.queue, cl.enqueue_nd_range_kernel
        batches = [prepared[at : at + _FLUSH_EVERY] for at in range(0, len(prepared), _FLUSH_EVERY)]

        def replay() -> None:
            for batch in batches:
                for kernel, everything, block in batch:
                    enqueue(queue, kernel, everything, block)
                queue.flush()

        return replay

    def finish(self) -> None:
        self.queue.finish()

    def profiler(self, launches: Sequence[Launch]) -> Callable[[], list[tuple[int, int]]]:
        return functools.partial(self._spans, _prepared(launches))

    def _spans(self, prepared: Sequence[tuple[Any, ...]]) -> list[tuple[int, int]]:
        self.finish()
        if self._profiling is None:
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._profiling = cl.CommandQueue(self.device.context, self.device.handle, profiling)
        began = time.perf_counter_ns()
        events = [cl.enqueue_nd_range_kernel(self._profiling, *launch) for launch in prepared]
        self._profiling.finish()
        wall = time.perf_counter_ns() - began
        spans = [
            (event.profile.start - events[0].profile.start, event.profile.end - events[0].profile.start)
            for event in events
        ]
        if not spans or (0 < spans[-1][1] <= wall and all(0 <= start <= end for start, end in spans)):
            return spans
        # This driver's event times cannot be true, so the host's clock is shared out evenly.
        return [(wall * i // len(spans), wall * (i + 1) // len(spans)) for i in range(len(spans))]

    def stopwatch(self, launches: Sequence[Launch]) -> Callable[[], float]:
        replay, prepared = self.record(launches), _prepared(launches)

        def by_host(passes: int) -> float:
            began = time.perf_counter()
            for _ in range(passes):
                replay()
            self.finish()
            return (time.perf_counter() - began) / passes

        by_host(1)  # a driver may compile at the first launch
        passes = min(max(int(_BURST_SECONDS / by_host(1)), 1), 16)
        if len(launches) != 1:
            return lambda: by_host(passes)
        # A lone kernel may end sooner than the host can launch the next.
        return lambda: float(np.median([end - start for start, end in self._spans(prepared * passes)])) / 1e9

    def close(self) -> None:
        owned, self._owned = self._owned, []
        with suppress(cl.Error):
            if self._queue is not None:
                self.finish()
            for memory in reversed(owned):
                memory.release()


def _prepared(launches: Sequence[Launch]) -> list[tuple[Any, ...]]:
    for launch in launches:
        for number, buffer in enumerate(launch.arguments):
            launch.function.set_arg(number, buffer)
    return [
        (launch.function, (launch.source.blocks * launch.source.threads,), (launch.source.threads,))
        for launch in launches
    ]


class _StagedPort:
    """For a device with its own memory: transfers go through pinned host memory."""

    def __init__(self, queue: OpenClQueue, size: int) -> None:
        self._queue, self._size, self.buffer = queue, size, queue.allocate(size)

    @functools.cached_property
    def _pinned(self) -> Any:
        host = cl.Buffer(self._queue.device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, self._size)
        return cl.enqueue_map_buffer(
            self._queue.queue, host, cl.map_flags.READ | cl.map_flags.WRITE, 0, self._size, U8
        )[0]

    def send(self, array: Array) -> None:
        self._pinned[:] = array.reshape(-1).view(U8)
        # Dropping the event would wait for the transfer.
        self._transfer = cl._cl._enqueue_write_buffer(self._queue.queue, self.buffer, self._pinned, is_blocking=False)

    def request(self) -> None:
        self._transfer = cl._cl._enqueue_read_buffer(self._queue.queue, self.buffer, self._pinned, is_blocking=False)

    def received(self) -> Array:
        return np.array(self._pinned)


class _MappedPort:
    """For a device that shares the host's memory: the buffer itself is mapped."""

    def __init__(self, queue: OpenClQueue, size: int) -> None:
        self._queue, self._size = queue, size
        self.buffer = queue.allocate(size, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR)

    def _map(self, flags: int) -> Any:
        return cl.enqueue_map_buffer(self._queue.queue, self.buffer, flags, 0, self._size, U8)[0]

    def send(self, array: Array) -> None:
        mapped = self._map(cl.map_flags.WRITE_INVALIDATE_REGION)
        mapped[:] = array.reshape(-1).view(U8)
        mapped.base.release(self._queue.queue)

    def request(self) -> None:
        pass

    def received(self) -> Array:
        mapped = self._map(cl.map_flags.READ)
        copy = np.array(mapped)
        mapped.base.release(self._queue.queue)
        return copy
