"""Times the best schedules of the search inside the whole model, and keeps those that are faster there too."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from strop.plan.deadline import OutOfTime
from strop.tuning.race import Sample, ratio, take_turns
from strop.tuning.search import Finalist
from strop.tuning.workload import Build, DistinctKernel

FEWEST_ROUNDS = 7
"""Enough for a confidence interval."""

MOST_ROUNDS = 400

_HEATS = 0.75  # their part of the racing time

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Confirmation:
    """The comparison of a model's present build with builds that use the finalists.

    `rebuild` compiles the model with some of `current`'s schedules changed. The timing takes about `seconds`, or less
    so as to end at `target`. Only the minimum number of rounds may go on until `deadline`.
    """

    current: Build
    rebuild: Callable[[Mapping[DistinctKernel, Finalist]], Build]
    seconds: float
    target: float
    deadline: float

    def run(
        self, finalists: Mapping[DistinctKernel, Sequence[Finalist]]
    ) -> tuple[dict[DistinctKernel, Finalist], Build]:
        """The finalists that are faster in place, and a build with them; none if the whole model gains nothing.

        Raises OutOfTime if there is no verdict by the deadline.
        """
        winners = {kernel: found[0] for kernel, found in finalists.items() if kernel.on_device}
        if on_host := {kernel: found for kernel, found in finalists.items() if not kernel.on_device}:
            winners |= self._heats(on_host)
        if not winners:
            return {}, self.current
        with ExitStack() as unless_kept:
            tuned = unless_kept.enter_context(closing(self.rebuild(winners)))
            stopwatches = {build: build.timer.seconds for build in (self.current, tuned)}
            times = self._rounds(stopwatches, min((1 - _HEATS) * self.seconds, self.target - time.monotonic()))
            whole = ratio(times[tuned], times[self.current])
            logger.debug("with %d new schedules, the model takes %s", len(winners), whole)
            # Gains that were each measured in place may together be too small to show in the total.
            if whole.low > 1 or whole.median > (1.01 if on_host else 1):
                return {}, self.current
            unless_kept.pop_all()
        return winners, tuned

    def _heats(self, finalists: Mapping[DistinctKernel, Sequence[Finalist]]) -> dict[DistinctKernel, Finalist]:
        """One build holds every kernel's first finalist, the next its second, and so on: a run times them all."""
        heats = [
            {kernel: found[rank] for kernel, found in finalists.items() if rank < len(found)}
            for rank in range(max(map(len, finalists.values())))
        ]
        with ExitStack() as stack:
            began = time.monotonic()
            builds = [stack.enter_context(closing(self.rebuild(heat))) for heat in heats]
            one_more_build = (time.monotonic() - began) / len(builds)
            seconds = _HEATS * min(self.seconds, self.target - one_more_build - time.monotonic())
            profiles = self._rounds({each: each.profiler(list(finalists)) for each in (self.current, *builds)}, seconds)
        winners: dict[DistinctKernel, Finalist] = {}
        for heat, build in zip(heats, builds, strict=True):
            for kernel, finalist in heat.items():
                found = ratio(*([profile[kernel] for profile in profiles[each]] for each in (build, self.current)))
                logger.debug("%s: %s takes %.3f alone, %s in the model", kernel.problem.description, *finalist, found)
                if found.is_gain and (kernel not in winners or found.median < winners[kernel].ratio):
                    winners[kernel] = Finalist(finalist.schedule, found.median)
        return winners

    def _rounds(self, contestants: Mapping[Build, Callable[[], Sample]], seconds: float) -> dict[Build, list[Sample]]:
        enough = time.monotonic() + seconds
        samples = take_turns(contestants, FEWEST_ROUNDS, self.deadline)
        if min(map(len, samples.values())) < FEWEST_ROUNDS:
            raise OutOfTime
        more = take_turns(contestants, MOST_ROUNDS - FEWEST_ROUNDS, enough)
        return {build: samples[build] + more[build] for build in contestants}
