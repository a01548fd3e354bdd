"""A model's load time and peak memory, measured in a process that does nothing else."""

import ctypes
import json
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from strop.api.profile import sample_inputs
from strop.api.session import Session
from strop.errors import Error
from strop.ir.types import Shape
from strop.remote.link import Command, running


class Footprint(NamedTuple):
    """A model's load time, and the peak memory of the whole process that ran it, Python included."""

    load_seconds: float
    peak_bytes: int


def footprint_in_new_process(
    open_session: Callable[[], Session], shapes: Sequence[Shape] | None = None, remote: Command | None = None
) -> Footprint:
    if remote is not None:
        with running(remote) as runner:
            return runner.call(_footprint, open_session, shapes)
    # With this process's import path, the new one imports nothing from the working folder.
    script = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module.serve()"
    command = [sys.executable, "-c", script, *sys.path]
    done = subprocess.run(command, input=pickle.dumps((open_session, shapes), 5), capture_output=True)
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(f"the process that measures memory failed with status {done.returncode}: {last}")
    return Footprint(*json.loads(done.stdout.splitlines()[-1]))


def serve() -> None:
    print(json.dumps(_footprint(*pickle.load(sys.stdin.buffer))))


def _footprint(open_session: Callable[[], Session], shapes: Sequence[Shape] | None) -> Footprint:
    """The first load imports the backend and fills the kernel cache. The second is the one that is timed."""
    with open_session() as session:
        sample_inputs(session, shapes)
    peak = peak_memory()
    start = time.perf_counter()
    with open_session() as session:
        session._compile_ahead()  # binds a free batch dimension
        return Footprint(time.perf_counter() - start, peak)


def peak_memory() -> int:
    """The most that this process has had resident, in bytes."""
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS is two 32-bit fields, then eight sizes, of which the first is the peak working set.
        counters, this_process = (ctypes.c_uint64 * 9)(), ctypes.c_void_p(-1)
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]
    if sys.platform == "linux":  # where getrusage would count the parent's memory too
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
