"""The threads behind `Session.run_async`."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress

from strop.ir.types import Array
from strop.locks import ProcessLock


class Queue:
    """Runs calls in the order given, on up to `workers` threads that start when needed. A fork starts afresh."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._lock = ProcessLock()
        self._process: int | None = None
        self._own = threading.local()
        self._pending = 0
        self._when_idle: Callable[[], None] | None = None

    def submit(self, call: Callable[[], list[Array]], check_open: Callable[[], object]) -> Future[list[Array]]:
        with self._lock.current:
            check_open()
            if self._process != os.getpid():
                self._pool = ThreadPoolExecutor(self._workers, "strop-run", self._mark)
                self._process, self._pending = os.getpid(), 0
            future = self._pool.submit(call)
            self._pending += 1
        future.add_done_callback(self._ended)
        return future

    def wait(self) -> None:
        """With one worker, return once the calls given so far have ended.

        On the queue's own thread, in a callback, return at once.
        """
        if self._pending and self._process == os.getpid() and not getattr(self._own, "thread", False):
            with suppress(RuntimeError, CancelledError):  # it has been closed
                self._pool.submit(bool).result()

    def _mark(self) -> None:
        self._own.thread = True

    def close(self, when_idle: Callable[[], None], cancel: bool) -> None:
        """Returns at once. `when_idle` is called when the last call has ended; `cancel` drops those not yet begun."""
        with self._lock.current:
            started = self._process == os.getpid()
            if busy := started and self._pending > 0:
                self._when_idle = when_idle
        if started:
            self._pool.shutdown(wait=False, cancel_futures=cancel)
        if not busy:
            when_idle()

    def _ended(self, _: object) -> None:
        with self._lock.current:
            self._pending -= 1
            when_idle = None if self._pending else self._when_idle
        if when_idle:
            when_idle()
