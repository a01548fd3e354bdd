"""The data of a profile. Times are in seconds, and a multiply-accumulate counts as two operations."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from strop.profiling.text import short_name


@dataclass(frozen=True)
class Peak:
    """The most that a device was measured to do in a second.

    `bandwidths` pairs amounts of data, the smallest first, with the bytes per second at which they are read.
    """

    device: str
    method: str
    float_ops: float
    integer_ops: float
    bandwidths: tuple[tuple[int, float], ...]

    @property
    def memory_bandwidth(self) -> float:
        return self.bandwidths[-1][1]

    def bandwidth(self, size: int) -> float:
        """An upper bound for `size` bytes, which may lie in a cache: the rate of the next smaller amount measured."""
        return next((rate for amount, rate in reversed(self.bandwidths) if amount <= size), self.bandwidths[0][1])


@dataclass(frozen=True)
class StepCost:
    """One step of a run, with its time and the work that it does.

    `tuned` is None if there is nothing to tune, and `reasons` tells why the step fell back. `main_operator` and
    `main_layer` belong to the costliest of its layers; profiles of the first release lack them.
    """

    backend: str
    kernel: str
    layers: tuple[str, ...]
    operators: tuple[str, ...]
    seconds: float
    operations: int
    integer: bool
    bytes_moved: int
    tuned: bool | None
    reasons: tuple[str, ...]
    main_operator: str | None = None
    main_layer: str | None = None

    @property
    def name(self) -> str:
        """The costliest operator and a short name for its layer, as in "CONV_2D block_1/expand (+2)"."""
        if not self.layers:
            return f"({self.kernel})"
        others = f" (+{len(self.layers) - 1})" * (len(self.layers) > 1)
        return f"{self.main_operator or ''} {short_name(self.main_layer or self.layers[0])}{others}".lstrip()


class Rate(NamedTuple):
    """A step's arithmetic rate or its bandwidth, whichever is nearer to the device's peak.

    `share` is the fraction of that peak, or None if no peak was measured.
    """

    per_second: float
    unit: str
    share: float | None

    def __str__(self) -> str:
        return f"{self.per_second / 1e9:.{1 if self.per_second >= 1e9 else 3}f} G{self.unit}/s"


@dataclass(frozen=True)
class Run:
    """One run, and each step's start and end within it."""

    start: float
    seconds: float
    spans: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Profile:
    """The result of `strop.profile`: the time of a model's run, divided among its steps.

    `seconds` is the median run, from NumPy arrays in to NumPy arrays out. The times of `steps`, which are in execution
    order, and `outside_seconds` add up to it. `peaks` is by backend. `traced` holds a few consecutive, typical runs.
    """

    model: str
    backends: tuple[str, ...]
    threads: int
    runs: int
    seconds: float
    fastest_seconds: float
    p90_seconds: float
    outside_seconds: float
    steps: tuple[StepCost, ...]
    peaks: Mapping[str, Peak]
    traced: tuple[Run, ...]

    def share_of_run(self, *steps: StepCost) -> float:
        return sum(step.seconds for step in steps) / self._accounted

    @property
    def share_outside(self) -> float:
        return self.outside_seconds / self._accounted

    @cached_property
    def _accounted(self) -> float:
        """This equals `seconds`, except in a profile of the first release, whose parts did not add up to it."""
        return sum(step.seconds for step in self.steps) + self.outside_seconds or self.seconds

    def rate(self, step: StepCost) -> Rate:
        seconds = step.seconds or float("inf")  # too brief for the device's clock
        arithmetic = Rate(step.operations / seconds, "OP" if step.integer else "FLOP", None)
        memory = Rate(step.bytes_moved / seconds, "B", None)
        if not (peak := self.peaks.get(step.backend)):
            return arithmetic if step.operations else memory
        return max(
            memory._replace(share=memory.per_second / peak.bandwidth(step.bytes_moved)),
            arithmetic._replace(share=arithmetic.per_second / (peak.integer_ops if step.integer else peak.float_ops)),
            key=lambda rate: rate.share or 0,
        )
