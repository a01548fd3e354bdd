"""Where a search is likely to pay: which kernels have time to lose, and which changes have helped others."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from strop.artifact.schedule import Choice, Schedule
from strop.tuning.workload import DistinctKernel

_LEAST_HEADROOM = 0.15
"""The roofline is only an estimate, so no kernel is taken to be quite at it."""
_WORST = 0.4  # of log times: one hopeless candidate must not condemn a choice


def headroom(kernels: Sequence[DistinctKernel]) -> dict[DistinctKernel, float]:
    """The seconds by which each kernel is above its roofline.

    The roofline is made of the best rates of arithmetic and of memory traffic that any of the kernels reaches, so it
    needs no knowledge of the device.
    """
    work = {k: (sum(step.macs for step in k.steps), sum(step.bytes_moved for step in k.steps)) for k in kernels}
    best = [max((amounts[i] / k.seconds for k, amounts in work.items()), default=0) for i in range(2)]
    return {
        kernel: kernel.seconds * _LEAST_HEADROOM
        + (kernel.seconds - max(amount / rate if rate else 0 for amount, rate in zip(amounts, best, strict=True)))
        for kernel, amounts in work.items()
    }


class CostModel:
    """Predicts what a change to one field of a schedule does to the log of its time, for one family of kernels.

    It learns from every candidate that is timed, so each kernel's search starts with what has helped the others.
    """

    def __init__(self) -> None:
        self._effects: defaultdict[Hashable, float] = defaultdict(float)
        self._counts: defaultdict[Hashable, int] = defaultdict(int)

    def effect(self, field: str, default: Choice, value: Choice) -> float:
        return self._effects.get((field, default, value), 0.0)

    def learn(self, default: Schedule, schedule: Schedule, ratio: float) -> None:
        """The error is divided among the changed fields. An effect that has been seen more often moves less."""
        before = default.choices()
        changes = [(name, before[name], value) for name, value in schedule.choices().items() if value != before[name]]
        error = min(math.log(ratio), _WORST) - sum(self._effects[change] for change in changes)
        for change in changes:
            self._counts[change] += 1
            self._effects[change] += error / (len(changes) + self._counts[change])
