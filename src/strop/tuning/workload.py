"""A model as the tuner sees it: compiled for sample inputs, with a time for each distinct kernel."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from strop.artifact.schedule import Problem, S, Schedule, Space
from strop.artifact.step import Step
from strop.ir.graph import Graph
from strop.ir.types import Array
from strop.plan.backend import Backend
from strop.plan.program import compile_program
from strop.remote.runner import HERE, Runner
from strop.runtime.executable import DeviceExecutable
from strop.runtime.program import Program
from strop.tuning.entries import Choices, Key, schedules_in
from strop.tuning.timers import ModelTimer


class SampledRegion(NamedTuple):
    """A region of a model, with the arrays that reach it."""

    graph: Graph
    inputs: Sequence[Array]


@dataclass(eq=False)
class DistinctKernel:
    """The steps of a model that have the same problem, and so are tuned as one.

    `seconds` is the time of all of them in a run of the model.
    """

    backend: Backend
    problem: Problem
    space: Space[Any]
    schedule: Schedule
    on_device: bool
    steps: list[Step] = field(default_factory=list)
    seconds: float = 0

    @property
    def key(self) -> Key:
        return Key.of(self.backend, self.problem)


class Build:
    """Every region of a model, compiled with the given schedules and with defaults for the rest."""

    def __init__(
        self,
        regions: Sequence[SampledRegion],
        backends: Sequence[Backend],
        schedules: Mapping[Key, Choices],
        runner: Runner = HERE,
    ) -> None:
        def choose(backend: Backend, problem: Problem, space: Space[S], /) -> S:
            return next(iter(schedules_in(space, [schedules.get(Key.of(backend, problem), {})])), space.default)

        self.programs: list[Program] = []
        self._backends = {backend.name: backend for backend in backends}
        with ExitStack() as unfinished:
            for region in regions:
                self.programs.append(compile_program(region.graph, backends, lambda backend: partial(choose, backend)))
                unfinished.callback(self.programs[-1].close)
            self.timer = runner.keep(ModelTimer, self.programs, [region.inputs for region in regions])
            self.close = unfinished.pop_all().close

    def kernels(self) -> list[DistinctKernel]:
        """Those that have more than one schedule."""
        found: dict[Key, DistinctKernel] = {}
        for program in self.programs:
            for executable in program.executables:
                for step in executable.steps:
                    if (tunable := step.tunable) and tunable.space.options:
                        kernel = DistinctKernel(
                            self._backends[step.backend],
                            tunable.problem,
                            tunable.space,
                            tunable.schedule,
                            isinstance(executable, DeviceExecutable),
                        )
                        found.setdefault(kernel.key, kernel).steps.append(step)
        return list(found.values())

    def run(self) -> None:
        self.timer.run()

    def profiler(self, kernels: Sequence[DistinctKernel]) -> Callable[[], Mapping[DistinctKernel | None, float]]:
        """Gives the seconds of each of `kernels`, which may be another build's, in one warm run. None has the rest."""
        known = {(kernel.backend.name, kernel.problem): kernel for kernel in kernels}
        steps = (step for program in self.programs for step in program.steps)
        owners = [known.get((step.backend, step.tunable.problem)) if step.tunable else None for step in steps]

        def profile() -> Mapping[DistinctKernel | None, float]:
            totals: defaultdict[DistinctKernel | None, float] = defaultdict(float)
            for owner, seconds in zip(owners, self.timer.step_seconds(), strict=True):
                totals[owner] += seconds
            return totals

        return profile
