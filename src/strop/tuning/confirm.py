"""Decides, inside the whole model, which of the search's finalists are kept."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing

from strop.tuning.race import Sample, ratio, take_turns
from strop.tuning.search import Finalist
from strop.tuning.trial import OutOfTime
from strop.tuning.workload import Build, Kernel

FEWEST_ROUNDS = 7
"""Enough for a confidence interval."""

MOST_ROUNDS = 400

logger = logging.getLogger(__name__)

Rebuild = Callable[[Mapping[Kernel, Finalist]], Build]


def confirm(
    current: Build, rebuild: Rebuild, finalists: Mapping[Kernel, Sequence[Finalist]], seconds: float, deadline: float
) -> tuple[dict[Kernel, Finalist], Build]:
    """The finalists that are faster in place, and a build with them; `current` if the model as a whole gains nothing.

    `rebuild` compiles the model with some schedules changed. The races take about `seconds`.
    Raises OutOfTime if there is no verdict by the deadline.
    """
    winners = {kernel: found[0] for kernel, found in finalists.items() if found and kernel.on_device}
    on_host = {kernel: found for kernel, found in finalists.items() if found and not kernel.on_device}
    if on_host:
        # The heats leave time for the whole model's race.
        winners |= _heats(current, rebuild, on_host, 0.75 * seconds, (time.monotonic() + 3 * deadline) / 4)
    if not winners:
        return {}, current
    with ExitStack() as unless_kept:
        tuned = unless_kept.enter_context(closing(rebuild(winners)))
        times = _rounds({build: build.stopwatch() for build in (current, tuned)}, 0.25 * seconds, deadline)
        whole = ratio(times[tuned], times[current])
        logger.debug("with %d new schedules, the model takes %s", len(winners), whole)
        # Gains that were each measured in place may together be too small to show in the total.
        if whole.low > 1 or whole.median > (1.01 if on_host else 1):
            return {}, current
        unless_kept.pop_all()
    return winners, tuned


def _heats(
    current: Build, rebuild: Rebuild, finalists: Mapping[Kernel, Sequence[Finalist]], seconds: float, deadline: float
) -> dict[Kernel, Finalist]:
    """One build holds every kernel's first finalist, the next its second, and so on: a run times them all at once."""
    heats = [
        {kernel: found[rank] for kernel, found in finalists.items() if rank < len(found)}
        for rank in range(max(map(len, finalists.values())))
    ]
    with ExitStack() as stack:
        builds = [stack.enter_context(closing(rebuild(heat))) for heat in heats]
        profiles = _rounds({build: build.profiler(list(finalists)) for build in (current, *builds)}, seconds, deadline)
    winners: dict[Kernel, Finalist] = {}
    for heat, build in zip(heats, builds, strict=True):
        for kernel, finalist in heat.items():
            found = ratio(*([profile[kernel] for profile in profiles[each]] for each in (build, current)))
            description = kernel.problem.description
            logger.debug("%s: %s takes %.3f alone and %s in the model", description, *finalist, found)
            if found.is_gain and (kernel not in winners or found.median < winners[kernel].ratio):
                winners[kernel] = Finalist(finalist.schedule, found.median)
    return winners


def _rounds(
    contestants: Mapping[Build, Callable[[], Sample]], seconds: float, deadline: float
) -> dict[Build, list[Sample]]:
    """For about `seconds`, unless the fewest rounds take longer."""
    enough = min(deadline, time.monotonic() + seconds)
    samples = take_turns(contestants, FEWEST_ROUNDS, deadline)
    if min(map(len, samples.values())) < FEWEST_ROUNDS:
        raise OutOfTime
    more = take_turns(contestants, MOST_ROUNDS - FEWEST_ROUNDS, enough)
    return {build: samples[build] + more[build] for build in contestants}
