"""Divides tuning's time: among kernels, and between searching and confirming. Times are `time.monotonic`'s."""

import math
import time
from collections.abc import Sequence

from strop.tuning.confirm import FEWEST_ROUNDS, MOST_ROUNDS
from strop.tuning.levels import Level
from strop.tuning.race import SHORTEST
from strop.tuning.workload import DistinctKernel


class SearchBudget:
    """Decides how long one kernel's search may go on.

    The kernel gets `share` of the time that the level has left, and of the time that the user's budget has left.
    `complete` says that the search did all that the level asks. `earlier` counts the candidates of a search that was
    cut short.
    """

    def __init__(self, level: Level, earlier: int, share: float, level_end: float, budget_end: float) -> None:
        self._level, self._earlier, self._began, self._last_chance = level, earlier, time.monotonic(), budget_end
        self._for_level, self._for_budget = ((end - self._began) * share for end in (level_end, budget_end))
        self.complete = False

    def wants(self, tried: int) -> int:
        """How many more candidates are welcome."""
        now = time.monotonic()
        after_one_more = (now - self._began) * (1 + 1 / max(tried, 1))
        wanted = (self._level.most if after_one_more < self._for_level else self._level.fewest) - self._earlier - tried
        self.complete = wanted <= 0
        return wanted if now < self._last_chance and (after_one_more < self._for_budget or not tried) else 0

    def used(self, tried: int) -> float:
        return min(max(tried / self._level.most, (time.monotonic() - self._began) / max(self._for_level, SHORTEST)), 1)


class ConfirmationBudget:
    """The end of a budget, set aside for building the model with its finalists and for racing the builds.

    `rebuild` is the measured time of such a build. On a device there is none until the first confirmation, and OpenCL
    compiles a whole model anew, so it is guessed from the first `load` and from the time to `compile` one kernel.
    """

    def __init__(self, level: Level, deadline: float) -> None:
        self._level, self._deadline = level, deadline
        self.load = self.compile = self.rebuild = 0.0

    def search_until(self, kernels: Sequence[DistinctKernel], run_seconds: float, began: float, first: bool) -> float:
        """When a pass of the search must stop. The `first` keeps half its time even if that leaves too little."""
        if self._deadline == math.inf:
            return math.inf
        builds = 1 if any(kernel.on_device for kernel in kernels) else self._level.finalists + 1
        rebuild = self.rebuild or max(self.load, self.compile * len(kernels) / 2)
        available = self._deadline - began
        one_round = 2 * (builds + 2) * run_seconds
        racing = min(MOST_ROUNDS * one_round, self._level.confirming, available / 5)
        needed = 1.3 * builds * rebuild + max(racing, 1.3 * FEWEST_ROUNDS * one_round)
        return self._deadline - (min(needed, available / 2) if first else needed)

    def can_confirm(self) -> bool:
        """A compile cannot be interrupted, so one that would overrun the budget is left to a later call."""
        return (self.rebuild or self.load) < self._deadline - time.monotonic()
