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
from strop.plan.deadline import OutOfTime
from strop.remote.link import LinkDropped
from strop.remote.runner import HERE, Runner
from strop.runtime.cpus import usable_cpus
from strop.runtime.executable import Executable
from strop.tuning.entries import choices_of, schedules_in
from strop.tuning.levels import Level
from strop.tuning.priorities import CostModel
from strop.tuning.race import LEAST_GAIN, Ratio, Stopwatch, race
from strop.tuning.strategy import Strategy, digest
from strop.tuning.timers import CacheFlusher, StepSample, StepTimer
from strop.tuning.trial import compile_with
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

    `finalists` gave right outputs and beat the schedule in use, the fastest first. `exhausted` says that nothing
    more is to be had. `dropped` is set if the link to a board ended the search.
    """

    visited: list[str] = field(default_factory=list)
    discarded: int = 0
    finalists: list[Finalist] = field(default_factory=list)
    exhausted: bool = False
    batch_seconds: float = 0
    dropped: LinkDropped | None = None


class _Candidate(NamedTuple):
    """A compiled schedule, and what times it."""

    executable: Executable
    timer: StepTimer


class Search:
    """The search of one kernel's schedules.

    Candidates are compiled in batches, so that no compile disturbs a timing. Nothing goes on past `deadline`.
    """

    def __init__(
        self,
        kernel: DistinctKernel,
        level: Level,
        flusher: CacheFlusher | None,
        tolerance: float,
        deadline: float,
        runner: Runner,
        costs: CostModel,
    ):
        self._kernel, self._level, self._flusher = kernel, level, flusher
        self._tolerance, self._deadline, self._runner = tolerance, deadline, runner
        self._costs, self._fruitless = costs, 0
        self._graph = kernel.steps[0].graph
        self._compiled: list[Executable] = []
        self._leaders: dict[Schedule, tuple[float, _Candidate]] = {}
        self._outcome = Outcome()

    def run(self, visited: Sequence[str], wants: Callable[[int], int]) -> Outcome:
        """Try candidates while `wants(the number tried)`, which is how many more are welcome, is above zero."""
        try:
            self._search(visited, wants)
        except OutOfTime:
            pass
        except LinkDropped as error:
            self._outcome.dropped = error
        finally:
            for executable in self._compiled:
                executable.close()
        return self._outcome

    def _search(self, visited: Sequence[str], wants: Callable[[int], int]) -> None:
        kernel, outcome, space = self._kernel, self._outcome, self._kernel.space
        if (wanted := wants(0)) <= 0:
            return
        default = self._compile(space.default)
        assert default is not None
        self._sample = self._runner.keep(StepSample, default, [value.type for value in self._graph.inputs])
        in_use = default if kernel.schedule == space.default else self._compile(kernel.schedule) or default
        reference = self._timer(in_use).seconds
        starts = [choices_of(space, schedule) for schedule in (space.default, *space.seeds)]
        strategy = Strategy(space, kernel.schedule, schedules_in(space, starts), set(visited), self._costs.effect)
        # Python writes one CPU kernel at a time, which keeps only a few compilers busy.
        width = min(usable_cpus() + 1, LARGEST_BATCH if kernel.on_device else 4)
        with ThreadPoolExecutor(width) as pool:
            while (count := min(wanted, width)) > 0:
                began = time.monotonic()
                batch = [schedule for _ in range(count) if (schedule := strategy.propose()) is not None]
                self._try(dict(zip(batch, list(pool.map(self._compile, batch)), strict=True)), reference, strategy)
                outcome.batch_seconds = max(outcome.batch_seconds, time.monotonic() - began)
                if len(batch) < count or self._fruitless >= self._level.patience:
                    outcome.exhausted = True
                    break
                wanted = wants(len(outcome.visited))
        self._hold_final(reference, kernel.on_device)

    def _try(
        self, batch: dict[Schedule, Executable | None], reference: Stopwatch, strategy: Strategy[Schedule]
    ) -> None:
        kernel = self._kernel
        candidates = {schedule: found for schedule, built in batch.items() if (found := self._candidate(built))}
        best = min([1.0, *(score for score, _ in self._leaders.values())])
        ratios = race(
            reference, {s: each.timer.seconds for s, each in candidates.items()}, ROUNDS, self._deadline, best
        )
        if len(ratios) < len(candidates):
            raise OutOfTime
        for schedule, executable in batch.items():
            score = ratios[schedule].median if schedule in ratios else math.inf
            if score < 1 and not self._is_right(schedule, candidates[schedule].timer):
                score = math.inf
            logger.debug("%s: %s takes %.3f of the time", self._kernel.problem.description, schedule, score)
            strategy.tell(score)
            if kernel.schedule == kernel.space.default:
                self._costs.learn(kernel.schedule, schedule, score)
            self._fruitless = 0 if score < best * (1 - LEAST_GAIN) else self._fruitless + 1
            self._outcome.visited.append(digest(schedule))
            self._outcome.discarded += score == math.inf
            if score < 1:
                self._leaders[schedule] = (score, candidates[schedule])
            elif executable:
                self._release(executable)
        for schedule in sorted(self._leaders, key=lambda s: self._leaders[s][0])[self._level.finalists + 2 :]:
            self._release(self._leaders.pop(schedule)[1].executable)
        self._nominate({schedule: score for schedule, (score, _) in self._leaders.items()})

    def _hold_final(self, reference: Stopwatch, on_device: bool) -> None:
        """The fastest of many was partly lucky, so the leaders are timed afresh."""
        leaders = {schedule: each.timer.seconds for schedule, (_, each) in self._leaders.items()}
        ratios: dict[Schedule, Ratio] = race(reference, leaders, self._level.rounds, self._deadline) if leaders else {}
        if len(ratios) == len(leaders):
            # On the host, the verdict on each step comes later, inside the model.
            self._nominate({s: found.median for s, found in ratios.items() if found.is_gain or not on_device})

    def _nominate(self, scores: dict[Schedule, float]) -> None:
        ahead = [Finalist(schedule, score) for schedule, score in scores.items() if score < 1 - LEAST_GAIN]
        self._outcome.finalists = sorted(ahead, key=lambda finalist: finalist.ratio)[: self._level.finalists]

    def _is_right(self, schedule: Schedule, timer: StepTimer) -> bool:
        if timer.is_right(self._tolerance):
            return True
        logger.info("%s: discarded %s, whose output differs", self._kernel.problem.description, schedule)
        return False

    def _timer(self, executable: Executable) -> StepTimer:
        return self._runner.keep(StepTimer, executable, self._sample, self._flusher, self._runner is not HERE)

    def _candidate(self, executable: Executable | None) -> _Candidate | None:
        """A device may refuse a schedule only when it is first launched."""
        if time.monotonic() > self._deadline:
            raise OutOfTime
        if executable is None:
            return None
        try:
            timer = self._timer(executable)
            timer.seconds()
        except ScheduleRefused:
            return None
        return _Candidate(executable, timer)

    def _compile(self, schedule: Schedule) -> Executable | None:
        executable = compile_with(self._kernel.backend, self._graph, self._kernel.problem, schedule)
        if executable:
            self._compiled.append(executable)
        return executable

    def _release(self, executable: Executable) -> None:
        self._compiled.remove(executable)
        executable.close()
