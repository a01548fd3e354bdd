"""Locks that make `fork` safe."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


class ProcessLock:
    """A re-entrant lock that a forked child finds free, although a thread of its parent held it."""

    def __init__(self) -> None:
        self.current = threading.RLock()
        _all.add(self)


_all: weakref.WeakSet[ProcessLock] = weakref.WeakSet()


class _Gate:
    """Keeps `fork` waiting while other threads load a model. A child would inherit their half-imported modules."""

    PATIENCE_SECONDS = 60

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.inside: Counter[int] = Counter()
        self.forking = 0


_gate = _Gate()


@contextmanager
def loading() -> Iterator[None]:
    """Any number of threads may be inside at once."""
    gate, thread = _gate, threading.get_ident()
    with gate.changed:
        gate.changed.wait_for(lambda: not gate.forking or gate.inside[thread], gate.PATIENCE_SECONDS)
        gate.inside[thread] += 1
    try:
        yield
    finally:
        with gate.changed:
            gate.inside[thread] -= 1
            gate.inside += Counter()  # drops the zeros
            gate.changed.notify_all()


def _before_fork() -> None:
    with _gate.changed:
        _gate.forking += 1
        _gate.changed.wait_for(lambda: _gate.inside.keys() <= {threading.get_ident()}, _gate.PATIENCE_SECONDS)


def _after_fork() -> None:
    with _gate.changed:
        _gate.forking = max(_gate.forking - 1, 0)
        _gate.changed.notify_all()


def _renew() -> None:
    global _gate
    _gate = _Gate()
    for lock in _all:
        lock.current = threading.RLock()


if hasattr(os, "register_at_fork"):
    # Hooks run before a fork in reverse order. Those of these modules take locks that a loading thread may need.
    for _module in ("logging", "concurrent.futures.thread"):
        import_module(_module)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_renew)
