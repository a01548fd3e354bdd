"""A lock that survives `fork`."""

import os
import threading
import weakref


class ProcessLock:
    """A re-entrant lock that a forked child finds free, although a thread of its parent held it."""

    def __init__(self) -> None:
        self.current = threading.RLock()
        _all.add(self)


def _renew() -> None:
    for lock in _all:
        lock.current = threading.RLock()


_all: weakref.WeakSet[ProcessLock] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)
