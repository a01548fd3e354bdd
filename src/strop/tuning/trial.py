"""Compiles and times single steps, in conditions like those inside a model."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from strop.artifact.schedule import Problem, S, Schedule, Space, choose_default
from strop.errors import ScheduleRefused
from strop.ir.graph import Graph
from strop.ir.types import F32, Array, TensorType
from strop.ops.builder import Builder
from strop.ops.reduction import Reduce
from strop.plan.backend import Backend, CodeCache
from strop.runtime.executable import Executable
from strop.tuning.race import Stopwatch
from strop.tuning.samples import CACHE_LINE

CORE_CACHE_BYTES = 2 << 20
"""No smaller than the private cache of a common core."""


class OutOfTime(Exception):
    """The budget ended during a compile."""


class CandidateCache:
    """The kernel cache during tuning. It keeps candidates out of the user's cache.

    It also stops a compile between two kernels once the time is up.
    """

    def __init__(self, lasting: CodeCache) -> None:
        self.deadline = math.inf
        self.trying = False
        self._lasting = lasting
        self._tried: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        if time.monotonic() > self.deadline:
            raise OutOfTime
        if (code := self._tried.get(key)) is None:
            return self._lasting.get(key)
        if not self.trying:
            self._lasting.put(key, self._tried.pop(key))
        return code

    def put(self, key: str, code: bytes) -> None:
        if self.trying:
            self._tried[key] = code
        else:
            self._lasting.put(key, code)


def compile_with(backend: Backend, graph: Graph, problem: Problem, schedule: Schedule) -> Executable | None:
    """A step's graph with the given schedule, or None if the device refuses that."""

    def choose(asked: Problem, space: Space[S], /) -> S:
        chosen: Any = schedule
        return chosen if asked == problem else space.default

    try:
        return backend.compile(graph, choose)
    except ScheduleRefused:
        return None


class CacheFlusher:
    """Evicts a step's weights from the cores' private caches before it is timed, as the other layers of a model would.

    It is a kernel that reads enough memory to do so, which also keeps the backend's worker threads awake.
    """

    def __init__(self, backend: Backend, threads: int) -> None:
        builder = Builder()
        rows = min(threads, 8) * CORE_CACHE_BYTES // 4096
        x = builder.input(TensorType(F32, (rows, 1024)))
        graph = builder.finish([builder.add(Reduce("max", (1,)), x)])
        self._inputs = [np.ones(x.shape, F32)]
        accepted = not any(map(backend.declines, graph.nodes))
        self._executable = backend.compile(graph, choose_default) if accepted else None

    def __call__(self) -> None:
        if self._executable:
            self._executable.run(self._inputs)

    def close(self) -> None:
        if self._executable:
            self._executable.close()


def is_on_device(executable: Executable) -> bool:
    """Whether it can be timed with its tensors resident on a device."""
    return hasattr(executable, "stopwatch")


def step_stopwatch(executable: Executable, inputs: Sequence[Array], flusher: CacheFlusher | None) -> Stopwatch:
    if resident := getattr(executable, "stopwatch", None):
        on_device: Stopwatch = resident(inputs)
        return on_device
    # The step before has just written these.
    lines = [array.reshape(-1).view(np.uint8)[::CACHE_LINE] for array in inputs if array.nbytes < CORE_CACHE_BYTES / 2]

    def stopwatch() -> float:
        if flusher:
            flusher()
            for bytes_ in lines:
                bytes_.copy()
        return sum(end - start for start, end in executable.run_timed(inputs)[1]) / 1e9

    return stopwatch
