"""Keeps forked children away from the drivers. There any call, even a release, may hang or crash."""

import ctypes
import os
import weakref

from strop.errors import Unavailable

_owner: int | None = None
_holders: weakref.WeakSet[object] = weakref.WeakSet()


def inherited() -> bool:
    """Whether a driver was started by a process that this one was forked from. NVIDIA's two drivers share state."""
    return _owner not in (None, os.getpid())


def check() -> None:
    if inherited():
        raise Unavailable(
            "the GPU driver was started before this process was forked; start workers with the 'spawn' or "
            "'forkserver' method, or use the GPU only after the fork"
        )


def started() -> None:
    global _owner
    _owner = os.getpid()


def abandon_in_children(holder: object) -> None:
    """A forked child never destroys `holder`, or the handles that it holds, not even on exit."""
    _holders.add(holder)


def _abandon() -> None:
    for holder in _holders:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon)
