"""OpenCL 1.2 devices, through pyopencl."""

import functools
import itertools
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyopencl

from strop.artifact.gpu import DP4A_CAPABILITY, GpuPartition, GpuTarget, OpenClProgram
from strop.errors import Error, ScheduleRefused, Unavailable
from strop.ir.types import U8, Array
from strop.runtime.gpu.drivers import fork
from strop.runtime.gpu.drivers.opencl_replay import CommandBuffer, LaunchFailed, one_by_one
from strop.runtime.gpu.drivers.protocol import BadImage, BlockTooLarge, Buffer, Launch, Upload, out_of_memory

cl: Any = pyopencl
logger = logging.getLogger(__name__)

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
_NEWER_POCL = re.compile(r"PoCL ([4-9]|\d\d)\.")
"""The version of a platform that builds everything as the second. PoCL 7 offers images to no older one."""
_DOT_PRODUCTS: dict[Literal["khronos", "arm"], tuple[str, str]] = {
    "khronos": ("cl_khr_integer_dot_product", "dot_4x8packed_ss_int(a, b)"),
    "arm": ("cl_arm_integer_dot_product_int8", "arm_dot(as_char4(a), as_char4(b))"),
}
"""Each extension that has an 8-bit dot product, with a call of it."""
_CHANNEL_TYPES = {
    4: cl.channel_type.UNSIGNED_INT8,
    8: cl.channel_type.UNSIGNED_INT16,
    16: cl.channel_type.UNSIGNED_INT32,
}
"""By the bytes of a pixel. Every device that has images has these three, with four channels."""
_MOST_PIXELS = 1 << 24
"""Some drivers report a limit that follows the free memory, and a target must stay the same from day to day."""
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


def _target(device: Any) -> GpuTarget:
    extensions = device.extensions.split()
    nvidia = "cl_nv_device_attribute_query" in extensions
    capability = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv if nvidia else 0
    return GpuTarget(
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
        image_pixels=min(device.image_max_buffer_size, _MOST_PIXELS) if device.image_support else 0,
    )


class OpenClDevice:
    """One device, with the context that all sessions on it share."""

    def __init__(self, device: Any, address: str) -> None:
        self.handle, self.address, self.name = device, address, device.name.strip()
        platform = device.platform
        # Several drivers keep their real version in only one of these.
        versions = (platform.name, platform.version, device.version, device.driver_version)
        self.identity = f"{self.name}; " + "; ".join(dict.fromkeys(" ".join(text.split()) for text in versions))
        self.memory_bytes: int = device.global_mem_size
        self.target = _target(device)
        self._standards = _STANDARDS[1:] if _NEWER_POCL.search(platform.version) else _STANDARDS
        self._standard = self._standards[0]
        self._context: Any = None
        fork.abandon_in_children(self)
        self._opening = threading.Lock()
        if self.target.dot == "plain":
            self._find_dot_product()

    def _find_dot_product(self) -> None:
        """Take the first 8-bit dot product that builds. A listed extension is not always offered to OpenCL C 1.2."""
        listed = [dot for dot, (extension, _) in _DOT_PRODUCTS.items() if extension in self.handle.extensions.split()]
        for standard, dot in itertools.product(self._standards, listed):
            self._standard = standard
            extension, call = _DOT_PRODUCTS[dot]
            probe = f"#pragma OPENCL EXTENSION {extension} : enable\n" * (dot == "arm")
            probe += f"__kernel void probe(__global uint* p) {{ uint a = p[1], b = p[2]; p[0] = {call}; }}"
            with suppress(cl.Error):
                cl.Kernel(self._build(probe), "probe")
                self.target = replace(self.target, dot=dot)
                return
        self._standard = self._standards[0]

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
            raise error from ScheduleRefused(built.get_build_info(self.handle, cl.program_build_info.LOG)[:500])
        return built

    @property
    def compiler(self) -> str:
        """All that a program's binary depends on besides its source."""
        return f"{self.identity}; {self._options}"

    def build(self, program: OpenClProgram) -> OpenClProgram:
        """A CPU's driver gives no binary: it keeps its own cache, and would compile every kernel again to make one."""
        if not self.target.is_gpu:
            return program
        with self._building():
            built = self._build(program.source)
            built.all_kernels()  # some drivers compile only when a kernel is made
            return replace(program, binary=bytes(built.get_info(cl.program_info.BINARIES)[0]), built_by=self.compiler)

    def load(self, partition: GpuPartition) -> list[Any]:
        if any(program.binary and program.built_by != self.compiler for program in partition.programs):
            logger.warning("%s cannot use the compiled kernels, and builds them from their source", self.address)
        with self._building():
            homes: dict[str, Any] = {}
            for program in partition.programs:
                homes.update(dict.fromkeys(program.names, self._loaded(program)))
            return self._kernels(homes, partition)

    def _loaded(self, program: OpenClProgram) -> Any:
        if program.built_by != self.compiler:
            return self._build(program.source)
        try:
            return self._build([self.handle], [program.binary])
        except cl.Error:
            raise BadImage(f"{self.address} does not accept the compiled kernels") from None

    @contextmanager
    def _building(self) -> Iterator[None]:
        fork.check()
        try:
            yield
        except cl.Error as error:
            if error.code in _EXHAUSTED:
                raise out_of_memory(self) from None
            reason = " ".join([*str(error).split(), *str(error.__cause__ or "").split()])
            raise ScheduleRefused(f"{self.address} could not build a kernel: {reason}") from None

    def _kernels(self, homes: Mapping[str, Any], partition: GpuPartition) -> list[Any]:
        """Each launch has a kernel object of its own, which keeps its arguments."""
        functions = [launch.function for launch in partition.launches]
        kernels = [cl.Kernel(homes[function.name], function.name) for function in functions]
        for kernel, function in zip(kernels, functions, strict=True):
            most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.handle)
            if function.threads > most:
                raise BlockTooLarge(f"{self.address} runs {function.name} in groups of {most}, not {function.threads}")
        return kernels

    def queue(self) -> "OpenClQueue":
        return OpenClQueue(self)


class OpenClQueue:
    """An in-order command queue, with the buffers that were made for it."""

    def __init__(self, device: OpenClDevice) -> None:
        self.device = device
        self._owned: list[Any] = []
        self._queue: Any = None
        self._profiling: Any = None
        self._latest: Sequence[Launch] = ()
        self._arguments: dict[int, Sequence[Buffer]] = {}
        self._images: dict[tuple[Buffer, int, int], Any] = {}

    def __enter__(self) -> None:
        fork.check()

    def __exit__(self, kind: object, error: Any, trace: object) -> None:
        if isinstance(error, cl.Error | LaunchFailed):
            if error.code in _EXHAUSTED:
                raise out_of_memory(self.device) from None
            refused = isinstance(error, LaunchFailed) or error.routine in ("clEnqueueNDRangeKernel", "clCreateImage")
            raise (ScheduleRefused if refused else Error)(f"{self.device.address} failed: {error}") from None

    @property
    def queue(self) -> Any:
        if self._queue is None:
            self._queue = cl.CommandQueue(self.device.context, self.device.handle)
        return self._queue

    def _buffer(self, size: int, flags: int, array: Array | None = None) -> Buffer:
        if size > self.device.handle.max_mem_alloc_size:
            raise out_of_memory(self.device)
        return cl.Buffer(self.device.context, flags, size, array)

    def allocate(self, size: int, flags: int = 0) -> Buffer:
        self._owned.append(self._buffer(size, flags or cl.mem_flags.READ_WRITE))
        return self._owned[-1]

    def upload(self, array: Array) -> Upload:
        return Upload(self._buffer(array.nbytes, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, array))

    def port(self, size: int) -> "_StagedPort | _MappedPort":
        return (_MappedPort if self.device.handle.host_unified_memory else _StagedPort)(self, size)

    def copy(self, to: Buffer, source: Buffer, size: int) -> None:
        if size:
            cl.enqueue_copy(self.queue, to, source, byte_count=size)

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        self._set_arguments(launches)
        plainly, recorded = one_by_one(self.queue, launches), CommandBuffer(self.queue, launches)
        if recorded.ready:
            self._owned.append(recorded)

        def replay() -> None:
            if not (recorded.ready and recorded.enqueue()):
                self._set_arguments(launches)
                plainly()

        return replay

    def _set_arguments(self, launches: Sequence[Launch]) -> None:
        """A kernel object holds one set of arguments, and recordings of the same kernels take turns at it."""
        if launches is not self._latest:
            self._latest = ()
            for launch in launches:
                if self._arguments.get(launch.handle.int_ptr) is not launch.arguments:
                    before = self._arguments.pop(launch.handle.int_ptr, ())
                    for number, (buffer, old) in enumerate(itertools.zip_longest(launch.arguments, before)):
                        if buffer is not old:
                            launch.handle.set_arg(number, buffer)
                    for number, image in enumerate(launch.images, len(launch.arguments)):
                        launch.handle.set_arg(number, self._image(*image))
                    self._arguments[launch.handle.int_ptr] = launch.arguments
            self._latest = launches

    def _image(self, buffer: Buffer, pixel_bytes: int, pixels: int) -> Any:
        """An image that shares the buffer's memory."""
        if (key := (buffer, pixel_bytes, pixels)) not in self._images:
            layout = cl.ImageFormat(cl.channel_order.RGBA, _CHANNEL_TYPES[pixel_bytes])
            context, flags = self.device.context, cl.mem_flags.READ_ONLY
            self._images[key] = cl.create_image(context, flags, layout, (pixels,), buffer=buffer)
            self._owned.append(self._images[key])
        return self._images[key]

    def finish(self) -> None:
        self.queue.finish()

    def profiler(self, launches: Sequence[Launch]) -> Callable[[], list[tuple[int, int]]]:
        return functools.partial(self._spans, launches)

    def _spans(self, launches: Sequence[Launch]) -> list[tuple[int, int]]:
        self.finish()
        self._set_arguments(launches)
        prepared = [
            (each.handle, (each.blocks * each.function.threads,), (each.function.threads,)) for each in launches
        ]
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
        replay = self.record(launches)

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
        return lambda: float(np.median([end - start for start, end in self._spans([*launches] * passes)])) / 1e9

    def close(self) -> None:
        owned, self._owned = self._owned, []
        with suppress(cl.Error):
            if self._queue is not None:
                self.finish()
            for memory in reversed(owned):
                memory.release()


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
        self._pinned[: array.nbytes] = array.reshape(-1).view(U8)
        self._transfer(cl._cl._enqueue_write_buffer, array.nbytes)

    def request(self, size: int) -> None:
        self._transfer(cl._cl._enqueue_read_buffer, size)

    def _transfer(self, enqueue: Any, size: int) -> None:
        self._part = self._pinned[:size]
        if size:  # the event is kept, since dropping it would wait for the transfer
            self._event = enqueue(self._queue.queue, self.buffer, self._part, is_blocking=False)

    def received(self) -> Array:
        return np.array(self._part)


class _MappedPort:
    """For a device that shares the host's memory: the buffer itself is mapped."""

    def __init__(self, queue: OpenClQueue, size: int) -> None:
        self._queue = queue
        self.buffer = queue.allocate(size, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR)

    @contextmanager
    def _mapped(self, flags: int, size: int) -> Iterator[Array]:
        mapped = cl.enqueue_map_buffer(self._queue.queue, self.buffer, flags, 0, max(size, 1), U8)[0]
        yield mapped[:size]
        mapped.base.release(self._queue.queue)

    def send(self, array: Array) -> None:
        with self._mapped(cl.map_flags.WRITE_INVALIDATE_REGION, array.nbytes) as mapped:
            mapped[:] = array.reshape(-1).view(U8)

    def request(self, size: int) -> None:
        self._requested = size

    def received(self) -> Array:
        with self._mapped(cl.map_flags.READ, self._requested) as mapped:
            return np.array(mapped)
