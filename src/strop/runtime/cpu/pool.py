"""Worker threads. Pools belong to the process, are made when first needed, and serve one run at a time.

Native code takes a pool, wakes its workers and gives it back, so a KeyboardInterrupt cannot lose one.
"""

import _thread
import ctypes
import logging
import os
import sys
from collections import defaultdict
from typing import Any

from strop.artifact.alignment import aligned_empty
from strop.artifact.native import LINE, Pool, Thread
from strop.locks import ProcessLock
from strop.runtime.cpu.driver import Driver
from strop.runtime.cpus import allowed_cpus

logger = logging.getLogger(__name__)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _yield_function() -> Any:
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


def _new_alarm() -> int:
    """One of CPython's own locks, held. They need no GIL, and work alike on every system."""
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_address(ctypes.pythonapi.PyThread_allocate_lock))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return lock


class ThreadPool:
    """The memory that a caller and its `threads - 1` workers share."""

    def __init__(self, threads: int, driver: Driver) -> None:
        self._driver = driver
        memory = aligned_empty(8 * (Thread.CLAIMS + LINE * threads))
        memory.fill(0)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))  # workers may still read it while Python exits
        self.address, self.fields = memory.ctypes.data, memory.data.cast("q")
        self.fields[Pool.SHARE], self.fields[Pool.THREADS] = driver.share, threads
        self.fields[Pool.YIELD] = _address(_yield_function())
        self.fields[Pool.SLEEP] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self.fields[Pool.WAKE] = _address(ctypes.pythonapi.PyThread_release_lock)
        for thread in range(1, threads):
            self.fields[Thread.ALARM + thread * LINE] = _new_alarm()
        self._unstarted = iter([(self.address, thread) for thread in range(1, threads)])

    def start(self) -> None:
        """Start the workers that have not been started. A caller does the parts of any that are missing."""
        try:
            for arguments in self._unstarted:
                _thread.start_new_thread(self._driver.work, arguments)
        except RuntimeError as error:
            logger.warning("running on fewer threads than were asked for: %s", error)

    @property
    def sleeping(self) -> int:
        return sum(self.fields[Thread.ASLEEP :: LINE])


class Pools:
    """A linked list of pools for each size, with as many as the processors can serve at once."""

    def __init__(self) -> None:
        self.made: defaultdict[int, list[ThreadPool]] = defaultdict(list)
        self._first: dict[int, int] = {}
        self._lock = ProcessLock()

    def first(self, threads: int, driver: Driver) -> int:
        """The address of the head of the list."""
        if threads not in self._first:
            self._extend(threads, 1, driver)
        return self._first[threads]

    def grow(self, threads: int, driver: Driver) -> None:
        """Add a pool if there are processors for it, after a run that found none free and so worked alone."""
        self._extend(threads, min(len(self.made[threads]) + 1, allowed_cpus() // threads), driver)

    def _extend(self, threads: int, count: int, driver: Driver) -> None:
        """Each step can be repeated, in case an interrupt ended an earlier call."""
        with self._lock.current:
            pools = self.made[threads]
            if len(pools) < count:
                pools.append(ThreadPool(threads, driver))
            for pool, following in zip(pools, [*pools[1:], None], strict=True):
                pool.start()
                pool.fields[Pool.NEXT] = following.address if following else 0
            self._first[threads] = pools[0].address

    def forget(self) -> None:
        """A forked child has none of its parent's threads."""
        self.made.clear()
        self._first.clear()


POOLS = Pools()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOLS.forget)
