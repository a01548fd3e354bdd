"""The timing records that a session hands to its observers. Times are readings of `time.perf_counter_ns`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from strop.ir.model import Model
from strop.runtime.program import Program

BATCH = 32
"""An observer only notes a run, and digests this many at once: just after a run, the caches are cold."""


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


def execution_spans(inference: Inference, inputs: int, outputs: int) -> list[int]:
    """The start and the end, in turn, of taking each input, of each step, and of giving each output.

    Inputs move together, so the first is given all the time before the first step. Likewise the first output.
    """
    steps = [run.start + moment for run in inference.programs for span in run.spans for moment in span]
    start, end = inference.programs[0].start, inference.programs[-1].end
    first, last = (steps[0], min(steps[-1], end)) if steps else (start, start)
    return [*(start, *[first] * 2 * inputs)[: 2 * inputs], *steps, *(last, *[end] * 2 * outputs)[: 2 * outputs]]


class Observer(Protocol):
    """A listener that is told of each run of a session, and of its closing.

    It is called on the thread that runs or closes the session, perhaps by several threads at once.
    """

    def ran(self, inference: Inference) -> None: ...

    def closed(self) -> None: ...


class Watchable(Protocol):
    """The part of a session that observers attach to. It also keeps the times of loading."""

    @property
    def phases(self) -> list[Phase]: ...

    def attach(self, observer: Observer) -> None: ...

    def detach(self, observer: Observer) -> None: ...


class Subject(Protocol):
    """What a profiler needs to know of the session that it profiles."""

    @property
    def model(self) -> Model: ...

    @property
    def backend_names(self) -> Sequence[str]: ...

    @property
    def programs(self) -> list[Program]: ...

    @property
    def watch(self) -> Watchable: ...
