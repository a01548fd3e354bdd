"""Compiles the single steps that tuning tries."""

from typing import Any

from strop.artifact.schedule import Problem, S, Schedule, Space, choose_default
from strop.errors import ScheduleRefused
from strop.ir.graph import Graph
from strop.ir.types import F32, TensorType
from strop.ops.builder import Builder
from strop.ops.reduction import Reduce
from strop.plan.backend import Backend, CodeCache
from strop.runtime.executable import Executable
from strop.tuning.timers import CORE_CACHE_BYTES


class CandidateCache:
    """The kernel cache during tuning. It keeps candidates out of the user's cache."""

    def __init__(self, lasting: CodeCache) -> None:
        self.trying = False
        self._lasting = lasting
        self._tried: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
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


def compile_reader(backend: Backend, threads: int) -> tuple[Executable, TensorType] | None:
    """The kernel of a CacheFlusher, and the type of its input. None if the backend declines it."""
    builder = Builder()
    x = builder.input(TensorType(F32, (min(threads, 8) * CORE_CACHE_BYTES // 4096, 1024)))
    graph = builder.finish([builder.add(Reduce("max", (1,)), x)])
    return None if any(map(backend.declines, graph.nodes)) else (backend.compile(graph, choose_default), x.type)
