"""Worker threads. Pools belong to the process, are made when first needed, and serve one run at a time."""

import ctypes
import os
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from queue import SimpleQueue

from strop.backends.cpu.alignment import aligned_empty
from strop.backends.cpu.driver import LINE, State, driver
from strop.plan.cpus import allowed_cpus


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Pool:
    """`threads - 1` workers, which spin while runs keep coming and otherwise sleep."""

    def __init__(self, threads: int) -> None:
        memory = aligned_empty(8 * LINE * threads)
        memory.fill(0)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))  # workers may still read it while Python exits
        self.address, self._state = memory.ctypes.data, memory.data.cast("q")
        self._state[State.YIELD] = _yield_function()
        self._asleep: list[SimpleQueue[None]] = []
        for part in range(1, threads):
            threading.Thread(target=self._work, args=(part,), name=f"strop-worker-{part}", daemon=True).start()

    def _work(self, part: int) -> None:
        alarm: SimpleQueue[None] = SimpleQueue()
        while True:
            driver().work(self.address, part)
            self._asleep.append(alarm)
            if self._state[State.RUNNING]:  # a run began just as this worker gave up
                self._wake()
            alarm.get()

    def _wake(self) -> None:
        with suppress(IndexError):
            for _ in range(len(self._asleep)):
                self._asleep.pop().put(None)

    @property
    def sleeping(self) -> int:
        return len(self._asleep)

    def begin(self) -> None:
        self._state[State.RUNNING] = 1
        if self._asleep:
            self._wake()

    def end(self) -> None:
        self._state[State.RUNNING] = 0


class Pools:
    """Lends pools of one size, as many at once as the processors can serve."""

    def __init__(self) -> None:
        self._idle: defaultdict[int, list[Pool]] = defaultdict(list)
        self._made: defaultdict[int, int] = defaultdict(int)

    def take(self, threads: int) -> Pool | None:
        """None if all are busy: the caller then works alone."""
        try:
            return self._idle[threads].pop()
        except IndexError:
            if self._made[threads] >= max(allowed_cpus() // threads, 1):
                return None
            self._made[threads] += 1
            return Pool(threads)

    def give_back(self, threads: int, pool: Pool) -> None:
        self._idle[threads].append(pool)

    def forget(self) -> None:
        """A forked child has none of its parent's threads."""
        self._idle.clear()
        self._made.clear()


POOLS = Pools()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOLS.forget)
