"""A bounded queue between the threads that run inferences and one listener, however slow it is."""

import logging
import threading
from collections import deque
from collections.abc import Callable

logger = logging.getLogger(__name__)

LIMIT_BYTES = 16 << 20
_BATCH_SECONDS = 0.02
"""Waking the thread for every inference would take a core from the kernels."""


class Outbox:
    """Passes data to `deliver` on its own thread. `deliver` raises OSError once the listener has gone.

    Above the limit, expendable data is dropped. At twice the limit, the listener is.
    """

    def __init__(self, listener: str, deliver: Callable[[bytes], None], patience_seconds: float) -> None:
        self._listener, self._deliver, self._patience = listener, deliver, patience_seconds
        self._queue: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._waiting_bytes = self._dropped = 0
        self._closing, self._abandoned = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="strop-profiling", daemon=True)
        self._thread.start()

    def put(self, data: bytes, expendable: bool) -> None:
        with self._changed:
            if self._abandoned:
                return
            if expendable and self._waiting_bytes > LIMIT_BYTES:
                self._dropped += 1
            elif self._waiting_bytes > 2 * LIMIT_BYTES:
                self._abandon("has stopped reading")
            else:
                self._queue.append(data)
                self._waiting_bytes += len(data)
                self._changed.notify()

    def close(self) -> None:
        """Deliver what is queued, for as long as patience lasts."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        if threading.current_thread() is self._thread:
            return
        self._thread.join(self._patience)
        if self._thread.is_alive():
            self._abandon("is too slow to wait for")
        if self._dropped:
            logger.warning(
                "%s fell behind and missed %d inferences or counter samples; a capture file misses none",
                self._listener,
                self._dropped,
            )

    def _abandon(self, why: str) -> None:
        with self._changed:
            if not self._abandoned:
                logger.warning("%s %s, and gets no more profiling data", self._listener, why)
            self._abandoned = True
            self._queue.clear()

    def _work(self) -> None:
        while data := self._next():
            try:
                self._deliver(data)
            except OSError as error:
                self._abandon(f"has gone ({error.strerror or error})")
            if not self._queue:
                self._closing.wait(_BATCH_SECONDS)

    def _next(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing.is_set())
            data = self._queue.popleft() if self._queue else b""
            self._waiting_bytes -= len(data)
            return data
