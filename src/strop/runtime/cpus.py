"""How many processors this process may use."""

import math
import numbers
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from strop.errors import Error

MAX_THREADS = 1024
_WORTH_SLOWER_CORES = 1.2
"""The least gain for which slower cores are used as well, since they share the memory and make a run less steady."""


def allowed_cpus() -> int:
    """The processors that the process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cpus(root: Path = Path("/")) -> int:
    """`allowed_cpus`, or fewer if a container's quota pays for fewer or some cores are too slow to help."""
    return max(1, min([allowed_cpus(), *_quotas(root), _cores_that_help(root)]))


def _cores_that_help(root: Path) -> int:
    """Threads get equal shares of a layer, so on a big.LITTLE processor they all go at the pace of the slowest."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    try:
        capacities = [int((root / f"sys/devices/system/cpu/cpu{n}/cpu_capacity").read_text()) for n in allowed]
    except (OSError, ValueError):  # the system does not say
        capacities = []
    count, speed = MAX_THREADS, 0.0
    for capacity in sorted(set(capacities), reverse=True):
        cores = sum(other >= capacity for other in capacities)
        if cores * capacity >= speed * _WORTH_SLOWER_CORES or capacity * _WORTH_SLOWER_CORES >= max(capacities):
            count, speed = cores, cores * capacity
    return count


def checked_threads(threads: int | None) -> int | None:
    """The value of a `threads` keyword. Zero, as in Arm NN, leaves the number to Strop."""
    if threads is not None and not (isinstance(threads, numbers.Integral) and 0 <= threads <= MAX_THREADS):
        raise Error(f"threads is a whole number from 1 to {MAX_THREADS}, or 0 to let Strop choose, not {threads!r}")
    return int(threads) if threads else None


def threads_to_use(asked: int | None) -> int:
    return min(asked, allowed_cpus()) if asked else usable_cpus()


def control_groups(root: Path) -> set[str]:
    """This process's control group and each one above it, as paths below the folder of a controller."""
    groups = ["/"]
    with suppress(OSError):
        groups += [line.split(":", 2)[-1] for line in (root / "proc/self/cgroup").read_text().splitlines()]
    return {str(above).lstrip("/") for name in groups for above in (Path(name), *Path(name).parents)}


def _quotas(root: Path) -> Iterator[int]:
    """The quota of each of this process's control groups, in either version's files."""
    for group in control_groups(root):
        for mount, files in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
            folder = root / "sys/fs/cgroup" / mount / group
            with suppress(OSError, ValueError):  # no such group, or its quota is "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield math.floor(quota / period + 0.5)
