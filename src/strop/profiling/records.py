"""What a session tells those who watch it. Times are readings of `time.perf_counter_ns`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from strop.plan.program import Program


class Phase(NamedTuple):
    """A stage of making a program: reading the file, binding shapes, rewriting the graph, or compiling it."""

    name: Literal["import", "bind", "simplify", "compile"]
    start: int
    end: int


class ProgramRun(NamedTuple):
    """One call of `Program.run_timed`. `spans` is what it returned, and so counts from `start`."""

    program: Program
    start: int
    end: int
    spans: Sequence[tuple[int, int]]


class Inference(NamedTuple):
    """One run of a session, from entry to return, with a program for each region of the model."""

    start: int
    end: int
    programs: Sequence[ProgramRun]


class Observer(Protocol):
    """Called on the thread that runs or closes the session, perhaps by several threads at once."""

    def ran(self, inference: Inference) -> None: ...

    def closed(self) -> None: ...
