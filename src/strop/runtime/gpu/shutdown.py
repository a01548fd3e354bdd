"""Keeps daemon threads out of the drivers while Python exits.

Python kills such a thread when it next asks for the interpreter. Inside a C++ binding, that aborts the process.
"""

import atexit
import threading
import weakref

from strop.runtime.gpu.drivers import fork

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_exiting = threading.Event()


def run_lock() -> "threading.RLock":
    """A lock for runs, whose holder Python waits for before it exits."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def end_if_exiting() -> None:
    """Called with the lock held. Ends a daemon thread silently, as Python is about to."""
    if _exiting.is_set() and threading.current_thread().daemon:
        raise SystemExit


@atexit.register
def _wait_for_runs() -> None:
    _exiting.set()
    if not fork.inherited():
        for lock in list(_locks):
            with lock:
                pass
