"""Searches one kernel's schedules, with its step running alone."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from strop.artifact.schedule import Schedule
from strop.errors import ScheduleRefused
from strop.runtime.cpus import usable_cpus
from strop.runtime.executable import Executable
from strop.tuning.entries import choices_of, schedules_in
from strop.tuning.levels import Level
from strop.tuning.race import LEAST_GAIN, Ratio, Stopwatch, race
from strop.tuning.samples import agree, with_samples
from strop.tuning.strategy import Strategy, digest
from strop.tuning.trial import CacheFlusher, OutOfTime, compile_with, is_on_device, step_stopwatch
from strop.tuning.workload import DistinctKernel

ROUNDS = 15
LARGEST_BATCH = 16

logger = logging.getLogger(__name__)


class Finalist(NamedTuple):
    """A schedule that was faster than the one in use when timed alone, and the ratio of their times."""

    schedule: Schedule
    ratio: float


@dataclass
class Outcome:
    """The result of one kernel's search.

    `finalists` gave right outputs and beat the schedule in use, the fastest first.
    """

    visited: list[str] = field(default_factory=list)
    discarded: int = 0
    finalists: list[Finalist] = field(default_factory=list)
    exhausted: bool = False
    batch_seconds: float = 0


class _Runner(NamedTuple):
    """A compiled candidate, and the function that times it."""

    executable: Executable
    stopwatch: Stopwatch


class Search:
    """The search of one kernel's schedules.

    Candidates are compiled in batches, so that no compile disturbs a timing. Nothing goes on past `deadline`.
    """

    def __init__(
        self, kernel: DistinctKernel, level: Level, flusher: CacheFlusher | None, tolerance: float, deadline: float
    ):
        self._kernel, self._level, self._flusher = kernel, level, flusher
        self._tolerance, self._deadline = tolerance, deadline
        self._graph = kernel.steps[0].graph
        self._compiled: list[Executable] = []
        self._leaders: dict[Schedule, tuple[float, _Runner]] = {}
        self._outcome = Outcome()

    def run(self, visited: Sequence[str], wants: Callable[[int], int]) -> Outcome:
        """Try candidates while `wants(the number tried)`, which is how many more are welcome, is above zero."""
        try:
            self._search(visited, wants)
        except OutOfTime:
            pass
        finally:
            for executable in self._compiled:
                executable.close()
        return self._outcome

    def _search(self, visited: Sequence[str], wants: Callable[[int], int]) -> None:
        kernel, outcome, space = self._kernel, self._outcome, self._kernel.space
        default = self._compile(space.default)
        assert default is not None
        self._inputs, self._expected = with_samples([value.type for value in self._graph.inputs], default.run)
        in_use = default if kernel.schedule == space.default else self._compile(kernel.schedule) or default
        reference = step_stopwatch(in_use, self._inputs, self._flusher)
        starts = [choices_of(space, schedule) for schedule in (space.default, *space.seeds)]
        strategy = Strategy(space, kernel.schedule, schedules_in(space, starts), set(visited))
        # A device's compiler runs on every core at once. LLVM takes one kernel at a time, while Python writes the next.
        width = min(usable_cpus(), LARGEST_BATCH if is_on_device(default) else 2)
        with ThreadPoolExecutor(width) as pool:
            while (count := min(wants(len(outcome.visited)), max(width, 2))) > 0:
                began = time.monotonic()
                batch = [schedule for _ in range(count) if (schedule := strategy.propose()) is not None]
                self._try(dict(zip(batch, list(pool.map(self._compile, batch)), strict=True)), reference, strategy)
                outcome.batch_seconds = max(outcome.batch_seconds, time.monotonic() - began)
                if len(batch) < count:
                    outcome.exhausted = True
                    break
        self._hold_final(reference, is_on_device(default))

    def _try(
        self, batch: dict[Schedule, Executable | None], reference: Stopwatch, strategy: Strategy[Schedule]
    ) -> None:
        runners = {schedule: runner for schedule, built in batch.items() if (runner := self._runner(built))}
        best = min([1.0, *(score for score, _ in self._leaders.values())])
        ratios = race(reference, {s: runner.stopwatch for s, runner in runners.items()}, ROUNDS, self._deadline, best)
        if len(ratios) < len(runners):
            raise OutOfTime
        for schedule, executable in batch.items():
            score = ratios[schedule].median if schedule in ratios else math.inf
            if score < 1 and not self._is_right(schedule, runners[schedule].executable):
                score = math.inf
            logger.debug("%s: %s takes %.3f of the time", self._kernel.problem.description, schedule, score)
            strategy.tell(score)
            self._outcome.visited.append(digest(schedule))
            self._outcome.discarded += score == math.inf
            if score < 1:
                self._leaders[schedule] = (score, runners[schedule])
            elif executable:
                self._release(executable)
        for schedule in sorted(self._leaders, key=lambda s: self._leaders[s][0])[self._level.finalists + 2 :]:
            self._release(self._leaders.pop(schedule)[1].executable)
        self._nominate({schedule: score for schedule, (score, _) in self._leaders.items()})

    def _hold_final(self, reference: Stopwatch, on_device: bool) -> None:
        """The fastest of many was partly lucky, so the leaders are timed afresh."""
        leaders = {schedule: runner.stopwatch for schedule, (_, runner) in self._leaders.items()}
        ratios: dict[Schedule, Ratio] = race(reference, leaders, self._level.rounds, self._deadline) if leaders else {}
        if len(ratios) == len(leaders):
            # On the host, the verdict on each step comes later, inside the model.
            self._nominate({s: found.median for s, found in ratios.items() if found.is_gain or not on_device})

    def _nominate(self, scores: dict[Schedule, float]) -> None:
        ahead = [Finalist(schedule, score) for schedule, score in scores.items() if score < 1 - LEAST_GAIN]
        self._outcome.finalists = sorted(ahead, key=lambda finalist: finalist.ratio)[: self._level.finalists]

    def _is_right(self, schedule: Schedule, executable: Executable) -> bool:
        if agree(executable.run(self._inputs), self._expected, self._tolerance):
            return True
        logger.info("%s: discarded %s, whose output differs", self._kernel.problem.description, schedule)
        return False

    def _runner(self, executable: Executable | None) -> _Runner | None:
        """A device may refuse a schedule only when it is first launched."""
        if time.monotonic() > self._deadline:
            raise OutOfTime
        if executable is None:
            return None
        try:
            stopwatch = step_stopwatch(executable, self._inputs, self._flusher)
            stopwatch()
        except ScheduleRefused:
            return None
        return _Runner(executable, stopwatch)

    def _compile(self, schedule: Schedule) -> Executable | None:
        executable = compile_with(self._kernel.backend, self._graph, self._kernel.problem, schedule)
        if executable:
            self._compiled.append(executable)
        return executable

    def _release(self, executable: Executable) -> None:
        self._compiled.remove(executable)
        executable.close()
