"""GUIDs: dynamic ones from a counter that the whole process shares, static ones from a hash of their text."""

import os
import threading

_MASK = 2**64 - 1
_MULTIPLIER = 0xC6A4A7935BD1E995
_SEED = 0xC70F6907


def static_guid(text: str) -> int:
    """MurmurHash64A with the top bit set, which is what Arm NN gets from the GNU C++ library's string hash."""

    def fold(value: int) -> int:
        return value ^ value >> 47

    data = text.encode()
    state = _SEED ^ (len(data) * _MULTIPLIER & _MASK)
    for start in range(0, len(data), 8):
        block = int.from_bytes(data[start : start + 8], "little")
        if start + 8 <= len(data):
            block = fold(block * _MULTIPLIER & _MASK) * _MULTIPLIER & _MASK
        state = (state ^ block) * _MULTIPLIER & _MASK
    return fold(fold(state) * _MULTIPLIER & _MASK) | 2**63


class GuidCounter:
    """Hands out consecutive GUIDs to any number of threads."""

    def __init__(self) -> None:
        self._next = 0
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    def take(self, count: int = 1) -> int:
        """The first of `count` new GUIDs."""
        with self._lock:
            first = self._next
            self._next += count
        return first

    def reset(self) -> None:
        with self._lock:
            self._next = 0


PROCESS_GUIDS = GuidCounter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS_GUIDS.renew_lock)
