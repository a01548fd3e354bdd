"""Enqueues a fixed list of OpenCL launches at the least cost to the host, which is what bounds a small model's run.

It calls OpenCL's C interface itself. pyopencl makes an event for every launch, and has no command buffers.
"""

import ctypes
import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

import pyopencl

from strop.runtime.gpu.drivers import fork
from strop.runtime.gpu.drivers.protocol import Launch

_FLUSH_EVERY = 16
"""Mobile drivers start work only when the queue is flushed."""

_COMMAND_BUFFER_CALLS = {
    "clCreateCommandBufferKHR": (c_void_p, c_uint32, POINTER(c_void_p), c_void_p, POINTER(c_int32)),
    "clCommandNDRangeKernelKHR": (c_int32, *[c_void_p] * 4, c_uint32, *[c_void_p] * 3, c_uint32, *[c_void_p] * 3),
    "clFinalizeCommandBufferKHR": (c_int32, c_void_p),
    "clEnqueueCommandBufferKHR": (c_int32, c_uint32, c_void_p, c_void_p, c_uint32, c_void_p, c_void_p),
    "clReleaseCommandBufferKHR": (c_int32, c_void_p),
}
"""The result and the arguments of each. These five have been the same in every version of the extension."""


class LaunchFailed(Exception):
    """The driver refused a launch, with this status."""

    def __init__(self, code: int) -> None:
        super().__init__(f"clEnqueueNDRangeKernel failed with status {code}")
        self.code = code


@functools.cache
def _library() -> Any:
    """The OpenCL loader that pyopencl itself is linked to."""
    library = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else pyopencl._cl.__file__)
    library.clGetExtensionFunctionAddressForPlatform.argtypes = c_void_p, c_char_p
    library.clGetExtensionFunctionAddressForPlatform.restype = c_void_p
    return library


def _sizes(launch: Launch) -> tuple[Any, Any]:
    """How many threads there are in all, and in a block."""
    return byref(c_size_t(launch.blocks * launch.function.threads)), byref(c_size_t(launch.function.threads))


def one_by_one(queue: Any, launches: Sequence[Launch]) -> Callable[[], None]:
    """A call that enqueues the launches, whose arguments have been set."""
    enqueue, flush, handle = _library().clEnqueueNDRangeKernel, _library().clFlush, c_void_p(queue.int_ptr)
    calls = [(handle, c_void_p(each.handle.int_ptr), 1, None, *_sizes(each), 0, None, None) for each in launches]
    batches = [calls[at : at + _FLUSH_EVERY] for at in range(0, len(calls), _FLUSH_EVERY)]

    def replay() -> None:
        for batch in batches:
            for arguments in batch:
                if status := enqueue(*arguments):
                    raise LaunchFailed(status)
            flush(handle)

    return replay


class CommandBuffer:
    """The launches, recorded once through `cl_khr_command_buffer`. `ready` says whether the driver took them."""

    def __init__(self, queue: Any, launches: Sequence[Launch]) -> None:
        self.ready, device = False, queue.device
        if "cl_khr_command_buffer" not in device.extensions.split():
            return
        find = _library().clGetExtensionFunctionAddressForPlatform
        addresses = [find(device.platform.int_ptr, name.encode()) for name in _COMMAND_BUFFER_CALLS]
        if not all(addresses):
            return
        prototypes = (ctypes.CFUNCTYPE(*types) for types in _COMMAND_BUFFER_CALLS.values())
        create, add, finalize, self._enqueue, release = (f(at) for f, at in zip(prototypes, addresses, strict=True))
        self._handle = create(1, byref(c_void_p(queue.int_ptr)), None, byref(c_int32()))
        if not self._handle:
            return
        self.release = weakref.finalize(self, lambda handle: fork.inherited() or release(handle), self._handle)
        self.release.atexit = False
        before: Any = None  # early versions of the extension order commands only by these points
        for launch in launches:
            done = byref(c_uint32())
            kernel, waits = launch.handle.int_ptr, before is not None
            if add(self._handle, None, None, kernel, 1, None, *_sizes(launch), waits, before, done, None):
                return
            before = done
        self.ready = not finalize(self._handle)

    def enqueue(self) -> bool:
        """Returns whether it was enqueued. A driver may refuse while the last replay is still under way."""
        return not self._enqueue(0, None, self._handle, 0, None, None)
