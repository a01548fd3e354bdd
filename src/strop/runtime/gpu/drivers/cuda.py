"""NVIDIA devices, through the CUDA driver's own interface. A run is one replay of a recorded graph."""

import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from strop.artifact.gpu import DP4A_CAPABILITY, GpuFunction, GpuPartition, GpuTarget
from strop.errors import Error, ScheduleRefused, Unavailable
from strop.ir.types import U8, Array
from strop.runtime.gpu.drivers import fork
from strop.runtime.gpu.drivers.protocol import BadImage, Launch, Upload, out_of_memory

_BURST_SECONDS = 0.0005
_BURST_LAUNCHES = 64
_BAD_IMAGES = ("CUDA_ERROR_INVALID_IMAGE", "CUDA_ERROR_INVALID_PTX", "CUDA_ERROR_NO_BINARY_FOR_GPU")


class _Failure(Exception):
    """A driver call's error, by name."""


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise _Failure(result[0].name)
    return result[1] if len(result) > 1 else None


def devices() -> tuple["CudaDevice", ...]:
    fork.check()
    found = _devices()
    fork.started()
    return found


@functools.cache
def _devices() -> tuple["CudaDevice", ...]:
    try:
        _checked(cu.cuInit(0))
        count, version = _checked(cu.cuDeviceGetCount()), _checked(cu.cuDriverGetVersion())
    except RuntimeError:
        raise Unavailable("no NVIDIA driver was found") from None
    except _Failure as failure:
        raise Unavailable(f"the NVIDIA driver offers no device ({failure})") from None
    if not count:
        raise Unavailable("the NVIDIA driver offers no device")
    return tuple(CudaDevice(number, version) for number in range(count))


class CudaDevice:
    """`version` is that of CUDA which the driver supports, such as 12060."""

    def __init__(self, number: int, version: int) -> None:
        self.number, self.address, self.version = number, f"cuda:{number}", version
        self._handle = _checked(cu.cuDeviceGet(number))
        self.name: str = _checked(cu.cuDeviceGetName(256, self._handle)).partition(b"\0")[0].decode()
        self.identity = f"{self.name}; CUDA {version}"
        self.memory_bytes: int = _checked(cu.cuDeviceTotalMem(self._handle))
        capability = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.target = GpuTarget(
            "cuda",
            self._attribute("MULTIPROCESSOR_COUNT"),
            self._attribute("MAX_THREADS_PER_BLOCK"),
            self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            capability,
            dot="ptx" if capability >= DP4A_CAPABILITY else "plain",
            max_arguments=500,
        )
        self._context: Any = None
        self._opening = threading.Lock()

    def _attribute(self, name: str) -> int:
        return int(
            _checked(
                cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self._handle)
            )
        )

    def enter(self) -> None:
        """Make the primary context, which other libraries in the process share, current in this thread."""
        fork.check()
        try:
            if self._context is None:
                with self._opening:
                    self._context = self._context or _checked(cu.cuDevicePrimaryCtxRetain(self._handle))
            _checked(cu.cuCtxPushCurrent(self._context))
        except _Failure as failure:
            raise self._explained(failure) from None

    def leave(self, error: BaseException | None) -> None:
        cu.cuCtxPopCurrent()
        if isinstance(error, _Failure):
            raise self._explained(error) from None

    def _explained(self, failure: _Failure) -> Error:
        if str(failure) == "CUDA_ERROR_OUT_OF_MEMORY":
            return out_of_memory(self)
        kind = {"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": ScheduleRefused, **dict.fromkeys(_BAD_IMAGES, BadImage)}
        return kind.get(str(failure), Error)(f"{self.address} failed: {failure}")

    @contextmanager
    def current(self) -> Iterator[None]:
        self.enter()
        try:
            yield
        except BaseException as error:
            self.leave(error)
            raise
        self.leave(None)

    def release(self, free: Callable[..., object], *arguments: object) -> None:
        """Free something, unless it belongs to the process that this one was forked from."""
        if not fork.inherited():
            with self.current():
                free(*arguments)

    def load(self, partition: GpuPartition) -> list[Any]:
        functions = {launch.function.name: launch.function for launch in partition.launches}
        with self.current():
            modules = {name: _Module(self, function) for name, function in functions.items()}
        return [modules[launch.function.name] for launch in partition.launches]

    def queue(self) -> "CudaQueue":
        return CudaQueue(self)


class _Module:
    """The loaded machine code of one kernel."""

    def __init__(self, device: CudaDevice, function: GpuFunction) -> None:
        module = _checked(cu.cuModuleLoadData(function.image))
        weakref.finalize(self, device.release, cu.cuModuleUnload, module).atexit = False
        self.function = _checked(cu.cuModuleGetFunction(module, function.name.encode()))
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if function.local_bytes > 48 << 10:
            _checked(cu.cuFuncSetAttribute(self.function, limit, function.local_bytes))


class DeviceMemory:
    """An allocation that outlives its queue: it is freed with the last reference to it."""

    def __init__(self, device: CudaDevice, size: int) -> None:
        self.pointer = int(_checked(cu.cuMemAlloc(size)))
        weakref.finalize(self, device.release, cu.cuMemFree, self.pointer).atexit = False


class CudaQueue:
    """A CUDA stream, with the memory, graphs and events that were made for it."""

    def __init__(self, device: CudaDevice) -> None:
        self.device = device
        self._owned = ExitStack()
        with self:
            self.stream = self.own(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING), cu.cuStreamDestroy)

    def __enter__(self) -> None:
        self.device.enter()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.device.leave(error)

    def own(self, result: tuple[Any, ...], free: Callable[[Any], object]) -> Any:
        handle = _checked(result)
        self._owned.callback(free, handle)
        return handle

    def allocate(self, size: int) -> int:
        return int(self.own(cu.cuMemAlloc(size), cu.cuMemFree))

    def upload(self, array: Array) -> Upload:
        memory = DeviceMemory(self.device, array.nbytes)
        _checked(cu.cuMemcpyHtoDAsync(memory.pointer, array.ctypes.data, array.nbytes, self.stream))
        self.finish()
        return Upload(memory.pointer, memory)

    def port(self, size: int) -> "_PinnedPort":
        return _PinnedPort(self, size)

    def copy(self, to: int, source: int, size: int) -> None:
        _checked(cu.cuMemcpyDtoDAsync(to, source, size, self.stream))

    def _launch(self, launch: Launch, overlapped: bool) -> None:
        config, function = cu.CUlaunchConfig(), launch.function
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = function.threads, 1, 1
        config.sharedMemBytes, config.hStream = function.local_bytes, self.stream
        if overlapped:
            early = cu.CUlaunchAttribute()
            early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1
        values = np.array(launch.arguments, np.uint64)
        addresses = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        _checked(cu.cuLaunchKernelEx(config, launch.handle.function, addresses.ctypes.data, 0))

    def _recorded(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        # Relaxed, so that another thread, or the garbage collector in this one, may allocate and free meanwhile.
        _checked(cu.cuStreamBeginCapture(self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            enqueue()
        finally:
            ended = cu.cuStreamEndCapture(self.stream)
        graph = self.own(cu.cuGraphInstantiate(self.own(ended, cu.cuGraphDestroy), 0), cu.cuGraphExecDestroy)
        stream = self.stream
        return lambda: _checked(cu.cuGraphLaunch(graph, stream))

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        def enqueue() -> None:
            for number, launch in enumerate(launches):
                self._launch(launch, number > 0 and self.device.target.overlaps_launches)

        return self._recorded(enqueue)

    def finish(self) -> None:
        _checked(cu.cuStreamSynchronize(self.stream))

    def _event(self) -> Any:
        return self.own(cu.cuEventCreate(0), cu.cuEventDestroy)

    def profiler(self, launches: Sequence[Launch]) -> Callable[[], list[tuple[int, int]]]:
        """Events between the kernels keep them from overlapping, so these times add up to more than a plain run's."""
        events = [self._event() for _ in range(len(launches) + 1)]

        def enqueue() -> None:
            for event, launch in itertools.zip_longest(events, launches):
                _checked(
                    cu.cuEventRecordWithFlags(event, self.stream, cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
                )
                if launch:
                    self._launch(launch, False)

        def spans() -> list[tuple[int, int]]:
            replay()
            self.finish()
            times = [round(1e6 * _checked(cu.cuEventElapsedTime(events[0], event))) for event in events]
            return list(itertools.pairwise(times))

        replay = self._recorded(enqueue)
        return spans

    def stopwatch(self, launches: Sequence[Launch]) -> Callable[[], float]:
        start, end = self._event(), self._event()
        copies = max(_BURST_LAUNCHES // max(len(launches), 1), 1)

        def timed(replay: Callable[[], None], replays: int) -> float:
            replay()  # keeps the device busy while the rest is enqueued
            _checked(cu.cuEventRecord(start, self.stream))
            for _ in range(replays):
                replay()
            _checked(cu.cuEventRecord(end, self.stream))
            self.finish()
            return float(_checked(cu.cuEventElapsedTime(start, end))) / 1e3 / replays

        once = self.record(launches)
        passes = max(round(_BURST_SECONDS / max(timed(once, 1), 1e-6)), 1)
        copies = min(copies, passes)
        burst = self.record([*launches] * copies) if copies > 1 else once
        return lambda: timed(burst, min(max(passes // copies, 1), 4)) / copies

    def close(self) -> None:
        def free() -> None:
            cu.cuStreamSynchronize(self.stream)
            self._owned.close()

        self.device.release(free)


class _PinnedPort:
    """Transfers go through pinned host memory."""

    def __init__(self, queue: CudaQueue, size: int) -> None:
        self._queue, self._size, self.buffer = queue, size, queue.allocate(size)

    @functools.cached_property
    def _host(self) -> int:
        return int(self._queue.own(cu.cuMemHostAlloc(self._size, 0), cu.cuMemFreeHost))

    @functools.cached_property
    def _pinned(self) -> Array:
        return np.ctypeslib.as_array((ctypes.c_uint8 * self._size).from_address(self._host))

    def send(self, array: Array) -> None:
        self._pinned[: array.nbytes] = array.reshape(-1).view(U8)
        _checked(cu.cuMemcpyHtoDAsync(self.buffer, self._host, array.nbytes, self._queue.stream))

    def request(self, size: int) -> None:
        self._requested = size
        _checked(cu.cuMemcpyDtoHAsync(self._host, self.buffer, size, self._queue.stream))

    def received(self) -> Array:
        return self._pinned[: self._requested].copy()
