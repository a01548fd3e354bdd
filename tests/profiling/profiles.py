"""Profiles with chosen figures."""

import itertools
from dataclasses import replace

from strop.profiling.report.profile import Peak, Profile, Run, StepCost

PEAK = Peak("a device", "a method", 100e9, 400e9, ((1 << 14, 100e9), (1 << 28, 10e9)))


def step(layers, milliseconds, **changes):
    """By default a tuned convolution at 40% of the peak."""
    operations = int(milliseconds * 40e6)
    usual = StepCost("CpuAcc", "conv", (*layers,), ("CONV_2D",), milliseconds / 1e3, operations, False, 4000, True, ())
    return replace(usual, **changes)


def profile(*steps, outside=0.0, **changes):
    ends = list(itertools.accumulate((each.seconds for each in steps), initial=0.0))
    seconds, peaks = ends[-1] + outside / 1e3, {each.backend: PEAK for each in steps}
    runs = tuple(Run(start, seconds, tuple(itertools.pairwise(ends))) for start in (0.0, 2 * seconds))
    usual = Profile("model", ("CpuAcc",), 1, 10, seconds, seconds, seconds, outside / 1e3, steps, peaks, runs)
    return replace(usual, **changes)
