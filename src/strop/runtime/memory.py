"""How much memory this process may have, and the refusal of a model that needs more."""

import ctypes
import functools
import numbers
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from strop.errors import Error
from strop.runtime.cpus import control_groups


def checked_memory_limit(limit: int | None) -> int | None:
    """The value of a `memory_limit` keyword."""
    if limit is not None and not (isinstance(limit, numbers.Real) and 1 <= limit < 2**63):
        raise Error(f"memory_limit is a number of bytes, such as 500_000_000, not {limit!r}")
    return limit and int(limit)


def check_memory(needed: int, limit: int | None = None) -> None:
    """`limit` is the user's own."""
    limits = [*([(limit, "memory_limit")] if limit else []), *system_limits()]
    allowed, source = min(limits, default=(needed, ""))
    if needed > allowed:
        cure = "raise that, or use smaller inputs or a smaller model"
        raise Error(f"the model needs {_spelt(needed)} of memory, and {source} allows {_spelt(allowed)}; {cure}")


def _spelt(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size:,} bytes"


def system_limits(root: Path = Path("/")) -> Iterator[tuple[int, str]]:
    yield from _lasting_limits(root)
    if sys.platform != "win32":
        import resource

        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            yield address_space, "the limit on its address space (ulimit -v)"


@functools.cache
def _lasting_limits(root: Path) -> list[tuple[int, str]]:
    found = [(_ram(), "this machine's RAM")]
    if sys.maxsize < 2**32:
        found.append((sys.maxsize, "a 32-bit Python"))
    for group in control_groups(root):
        for mount, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
            with suppress(OSError, ValueError):  # no such group, or its limit is "max"
                found.append((int((root / "sys/fs/cgroup" / mount / group / name).read_text()), "its container"))
    return found


def _ram() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its own length, and then the physical memory
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
