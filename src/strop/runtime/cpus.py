"""How many processors this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def allowed_cpus() -> int:
    """The processors that the process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cpus(root: Path = Path("/")) -> int:
    """`allowed_cpus`, or fewer if a container's quota pays for fewer."""
    return max(1, min([allowed_cpus(), *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """The quota of this process's control group and of each one above it, in either version's files."""
    groups = ["/"]
    with suppress(OSError):
        groups += [line.split(":", 2)[-1] for line in (root / "proc/self/cgroup").read_text().splitlines()]
    for group in {above for name in groups for above in (Path(name), *Path(name).parents)}:
        for mount, files in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
            folder = root / "sys/fs/cgroup" / mount / str(group).lstrip("/")
            with suppress(OSError, ValueError):  # no such group, or its quota is "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield math.floor(quota / period + 0.5)
