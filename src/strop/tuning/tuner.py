"""Tunes one model on one list of backends: shares out the time, and saves after every kernel."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from strop.files import FilePath
from strop.plan.backend import Backend
from strop.plan.deadline import Deadline, OutOfTime
from strop.remote.runner import Runner
from strop.tuning.confirm import Confirmation
from strop.tuning.entries import Entry, Tuning, choices_of, schedules_in
from strop.tuning.file import replace_entries
from strop.tuning.levels import Level
from strop.tuning.pace import ConfirmationBudget, SearchBudget
from strop.tuning.priorities import CostModel, headroom
from strop.tuning.race import SHORTEST, take_turns, timed
from strop.tuning.report import Progress, Report
from strop.tuning.search import Finalist, Search
from strop.tuning.timers import CORE_CACHE_BYTES, CacheFlusher
from strop.tuning.trial import CandidateCache, compile_reader
from strop.tuning.workload import Build, DistinctKernel, SampledRegion

PROFILE_ROUNDS = 31
PROFILE_SECONDS = 0.2
MINOR = 0.01
"""A kernel with less than this part of a model's time gets only the candidates that its own share pays for."""

GRACE = 0.06
"""The part of a budget by which a confirmation may overrun it, sooner than leave the search without effect."""

SEARCHING = 0.9
"""The part of the progress bar that comes before confirming."""


@dataclass(frozen=True)
class TuningJob:
    """What one call of `strop.tune` was asked to do.

    `tuning` is the content of the file at `path`, kept up to date. `cache` and `compiling` are the backends' cache and
    deadline. `runner` makes the measurements.
    """

    path: FilePath
    tuning: Tuning
    level: Level
    cache: CandidateCache
    compiling: Deadline
    runner: Runner
    tolerance: float
    deadline: float
    progress: Callable[[Progress], None]


class Tuner:
    """Searches each distinct kernel of a model, and then confirms the finalists in the whole model."""

    def __init__(
        self, job: TuningJob, regions: Sequence[SampledRegion], backends: Sequence[Backend], threads: int
    ) -> None:
        self._job, self._regions, self._backends, self._threads = job, regions, backends, threads
        self._report = Report(str(job.path), job.level.name)
        self._kernels: list[DistinctKernel] = []
        self._finalists: dict[DistinctKernel, list[Finalist]] = {}
        self._flushers: dict[str, CacheFlusher | None] = {}
        self._costs: defaultdict[tuple[str, str], CostModel] = defaultdict(CostModel)
        self._other_seconds = self._done = 0.0
        self._reserve = ConfirmationBudget(job.level, job.deadline)
        self._began = time.monotonic()
        self._stack = ExitStack()

    def run(self) -> Report:
        job, report = self._job, self._report
        job.compiling.at = job.deadline
        try:
            with self._stack:
                self._tune()
            report.finished = not any(map(self._needs_search, self._kernels))
        except OutOfTime:
            self._finalists = {}
        finally:
            job.compiling.at, job.cache.trying = math.inf, False
        report.kernels, report.speedup = len(self._kernels), self._speedup()
        report.improved = sum(kernel.schedule != kernel.space.default for kernel in self._kernels)
        return report

    def _tune(self) -> None:
        job = self._job
        self._tell(0, "compiling the model")
        self._build = self._rebuild({})
        self._stack.callback(lambda: self._build.close())
        self._build.run()  # some drivers compile only now
        loaded = time.monotonic()
        self._profile()
        if any(kernel.on_device for kernel in self._kernels):
            self._reserve.load = loaded - self._began
        elif job.deadline < math.inf:
            # New schedules also need their weights packed anew.
            self._reserve.rebuild = 2 * timed(lambda: self._rebuild({}).close())
        waiting = {kernel: self._stored_finalists(kernel) for kernel in self._kernels if job.level.number}
        self._finalists = {kernel: found for kernel, found in waiting.items() if found}
        self._confirm()
        # More than one pass happens only under a budget, with the time that a confirmation left unused.
        while kernels := list(filter(self._needs_search, self._kernels)):
            tried = self._report.candidates
            self._search_all(kernels)
            self._confirm()
            if self._report.candidates == tried:
                break
        self._tell(1, "done")

    def _profile(self) -> None:
        kernels = self._build.kernels()
        profile = self._build.profiler(kernels)
        until = min(self._job.deadline, time.monotonic() + PROFILE_SECONDS)
        samples = [profile(), *take_turns({0: profile}, PROFILE_ROUNDS - 1, until)[0]]
        for kernel in kernels:
            kernel.seconds = max(statistics.median(sample[kernel] for sample in samples), SHORTEST)
        self._other_seconds = statistics.median(sample[None] for sample in samples)
        self._headroom = headroom(kernels)
        self._kernels = sorted(kernels, key=self._headroom.__getitem__, reverse=True)

    def _search_all(self, kernels: Sequence[DistinctKernel]) -> None:
        """Each kernel's share of the remaining time is its share of the remaining kernels' headroom."""
        job, began, room = self._job, time.monotonic(), self._headroom
        everything = sum(kernel.seconds for kernel in self._kernels)
        total = left = sum(room[kernel] for kernel in kernels)
        level_end = began + job.level.seconds * total / sum(room.values())
        first = not self._report.candidates
        for kernel in kernels:
            until = self._reserve.search_until(self._kernels, everything + self._other_seconds, began, first)
            if time.monotonic() >= until:
                break
            share = room[kernel] / max(left, room[kernel])
            level = job.level if kernel.seconds >= MINOR * everything else replace(job.level, fewest=0)
            allowance = SearchBudget(level, len(self._entry(kernel).visited), share, level_end, until)
            self._search(kernel, allowance, (until + job.deadline) / 2, 1 - left / total, room[kernel] / total)
            left -= room[kernel]

    def _search(
        self, kernel: DistinctKernel, allowance: SearchBudget, deadline: float, done: float, part: float
    ) -> None:
        """The progress bar stands at `done`, and this kernel moves it by `part`."""
        level, entry = self._job.level, self._entry(kernel)

        def wants(tried: int) -> int:
            self._tell(SEARCHING * (done + part * allowance.used(tried)), kernel.steps[0].kernel)
            return allowance.wants(tried)

        flusher, costs = self._flusher(kernel), self._costs[kernel.backend.name, kernel.problem.family]
        self._job.cache.trying = True
        search = Search(kernel, level, flusher, self._job.tolerance, deadline, self._job.runner, costs)
        outcome = search.run(entry.visited, wants)
        self._job.cache.trying = False
        self._reserve.compile = outcome.batch_seconds or self._reserve.compile
        self._report.candidates += len(outcome.visited)
        self._report.discarded += outcome.discarded
        self._finalists[kernel] = outcome.finalists
        complete = allowance.complete or outcome.exhausted
        entry = replace(
            entry,
            level=level.number if complete else entry.level,
            tried=entry.tried + len(outcome.visited),
            finalists=tuple(choices_of(kernel.space, finalist.schedule) for finalist in outcome.finalists),
            visited=() if complete else (*entry.visited, *outcome.visited),
        )
        self._save({kernel: entry})
        if outcome.dropped:
            raise outcome.dropped

    def _confirm(self) -> None:
        finalists = {kernel: found for kernel, found in self._finalists.items() if found}
        if not finalists:
            return
        if not self._reserve.can_confirm():
            raise OutOfTime
        self._tell(self._done, "confirming in the whole model")
        job = self._job
        job.compiling.at = job.deadline + GRACE * (job.deadline - self._began)
        confirmation = Confirmation(self._build, self._rebuild, job.level.confirming, job.deadline, job.compiling.at)
        winners, build = confirmation.run(finalists)
        job.compiling.at = job.deadline
        entries = {kernel: replace(self._entry(kernel), finalists=()) for kernel in finalists}
        for kernel, winner in winners.items():
            speedup = 1 if winner.schedule == kernel.space.default else entries[kernel].speedup / winner.ratio
            kernel.schedule, kernel.seconds = winner.schedule, kernel.seconds * winner.ratio
            entries[kernel] = replace(
                entries[kernel],
                schedule=choices_of(kernel.space, winner.schedule),
                before_us=_microseconds(kernel, speedup),
                after_us=_microseconds(kernel),
            )
        if build is not self._build:
            self._build, replaced = build, self._build
            replaced.close()
        self._save(entries)
        self._finalists = {}

    def _rebuild(self, changes: Mapping[DistinctKernel, Finalist]) -> Build:
        schedules = {key: entry.schedule for key, entry in self._job.tuning.entries.items()}
        schedules |= {kernel.key: choices_of(kernel.space, found.schedule) for kernel, found in changes.items()}
        began = time.monotonic()
        build = Build(self._regions, self._backends, schedules, self._job.runner)
        if changes:
            build.run()
            self._reserve.rebuild = max(time.monotonic() - began, SHORTEST)
        return build

    def _entry(self, kernel: DistinctKernel) -> Entry:
        """The file's, or a blank one in place of one that is missing or stale."""
        entry = self._job.tuning.entries.get(kernel.key)
        if entry and schedules_in(kernel.space, [entry.schedule]):
            return entry
        return Entry(choices_of(kernel.space, kernel.space.default), 0, 0, _microseconds(kernel), _microseconds(kernel))

    def _needs_search(self, kernel: DistinctKernel) -> bool:
        return self._entry(kernel).level < self._job.level.number

    def _stored_finalists(self, kernel: DistinctKernel) -> list[Finalist]:
        return [Finalist(schedule, 1.0) for schedule in schedules_in(kernel.space, self._entry(kernel).finalists)]

    def _save(self, entries: Mapping[DistinctKernel, Entry]) -> None:
        replace_entries(self._job.path, {kernel.key: entry for kernel, entry in entries.items()}, self._job.tuning)

    def _flusher(self, kernel: DistinctKernel) -> CacheFlusher | None:
        """None on a device, and for a model so small that it stays in the cache from run to run."""
        traffic = sum(step.bytes_moved for each in self._kernels for step in each.steps)
        if kernel.on_device or traffic < CORE_CACHE_BYTES:
            return None
        if kernel.backend.name not in self._flushers:
            if reader := compile_reader(kernel.backend, self._threads):
                self._stack.callback(reader[0].close)
            self._flushers[kernel.backend.name] = self._job.runner.keep(CacheFlusher, *reader) if reader else None
        return self._flushers[kernel.backend.name]

    def _speedup(self) -> float:
        before = after = self._other_seconds + SHORTEST
        for kernel in self._kernels:
            before += kernel.seconds * self._entry(kernel).speedup
            after += kernel.seconds * min([1.0, *(finalist.ratio for finalist in self._finalists.get(kernel, ()))])
        return before / after

    def _tell(self, done: float, activity: str) -> None:
        spent = (time.monotonic() - self._began) / max(self._job.deadline - self._began, SHORTEST)
        self._done = min(max(self._done, done, spent), 1)
        self._job.progress(Progress(self._done, self._speedup(), activity))


def _microseconds(kernel: DistinctKernel, factor: float = 1) -> float:
    """The time of one of the kernel's steps, to four figures."""
    return max(float(f"{kernel.seconds * factor / len(kernel.steps) * 1e6:.4g}"), 0.001)
