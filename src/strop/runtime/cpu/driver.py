"""Loads the driver: the native functions that run a partition's instructions and share its phases among threads."""

import ctypes
import functools
import time

from strop.artifact.native import INSTRUCTION_WORDS, DriverCode, Job, Register
from strop.runtime.cpu.host import host_architecture
from strop.runtime.cpu.library import Library


class Driver:
    """The native interpreter, loaded.

    `run(job)` and `work(pool, thread)` release the GIL. `share`, `task` and `clock` are addresses.
    """

    def __init__(self, code: DriverCode) -> None:
        library = Library(code)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers may still be in this code while Python exits
        run, work, self.share, self.task = map(library.address, code)
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(run)
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(work)
        self.clock = 0
        if host_architecture() == "arm":
            self.clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value or 0
        self._origin = self._clocks()

    def _clocks(self) -> tuple[int, int]:
        """The processor's counter and the nanosecond clock, read together as closely as a few tries allow."""
        sizes = (len(Job), INSTRUCTION_WORDS, len(Register), 1)
        job, only_return, registers, ticks = ((ctypes.c_int64 * size)() for size in sizes)
        job[Job.INSTRUCTIONS], job[Job.REGISTERS], job[Job.TIMES] = map(
            ctypes.addressof, (only_return, registers, ticks)
        )
        job[Job.CLOCK], readings = self.clock, []
        for _ in range(5):
            before = time.perf_counter_ns()
            self.run(job)
            readings.append((time.perf_counter_ns() - before, ticks[0], before))
        return min(readings)[1:]

    @functools.cached_property
    def nanoseconds_per_tick(self) -> float:
        time.sleep(max(0.01 - (time.perf_counter_ns() - self._origin[1]) / 1e9, 0))
        ticks, nanoseconds = (now - then for now, then in zip(self._clocks(), self._origin, strict=True))
        return nanoseconds / ticks if ticks else 0


load_driver = functools.cache(Driver)
