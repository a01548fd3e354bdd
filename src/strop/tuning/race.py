"""Compares timings on a noisy machine: the candidates run in turns, and each round gives a ratio to a reference."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

Name = TypeVar("Name")
Sample = TypeVar("Sample")
Stopwatch: TypeAlias = Callable[[], float]
"""Runs something and returns how many seconds it took."""

SHORTEST = 1e-9
"""Stands in for a reading of zero from a coarse clock."""

LEAST_GAIN = 0.015
"""Two copies of one kernel differ by about this much, through where their memory lies."""

BLOCK_SECONDS = 0.03
PAUSE_SECONDS = 0.005

# After so many rounds, a contestant that is this many times slower than the leader is out.
_CUTS = {2: 2.0, 4: 1.25, 9: 1.08, 19: 1.04}


class Ratio(NamedTuple):
    """The median of paired ratios, with its 95% confidence interval. Below 1 is faster than the reference."""

    median: float
    low: float
    high: float

    @property
    def is_gain(self) -> bool:
        return self.high < 1 and self.median < 1 - LEAST_GAIN


def ratio(times: Sequence[float], reference: Sequence[float]) -> Ratio:
    """The interval is the sign test's, which assumes nothing about the noise. Under six pairs, it is unbounded."""
    ratios = sorted(max(a, SHORTEST) / max(b, SHORTEST) for a, b in zip(times, reference, strict=False))
    count, outside, tail = len(ratios), 0, 1
    while 40 * tail <= 2**count:
        outside += 1
        tail += math.comb(count, outside)
    low, high = (ratios[outside - 1], ratios[-outside]) if outside else (0, math.inf)
    return Ratio(statistics.median(ratios) if ratios else 1.0, low, high)


def take_turns(
    contestants: Mapping[Name, Callable[[], Sample]], rounds: int, deadline: float = math.inf
) -> dict[Name, list[Sample]]:
    """Each contestant's samples. The order reverses every round, so that a drift favours none."""
    samples: dict[Name, list[Sample]] = {name: [] for name in contestants}
    order = list(contestants)
    for _ in range(rounds):
        for name in order:
            if time.monotonic() >= deadline:
                return samples
            samples[name].append(contestants[name]())
        order.reverse()
    return samples


def race(
    reference: Stopwatch, contestants: Mapping[Name, Stopwatch], rounds: int, deadline: float, best: float = 1.0
) -> dict[Name, Ratio]:
    """Warm up, then time each contestant against `reference`, dropping those far behind the `best` ratio so far.

    A contestant that the deadline left untimed is not in the result.
    """
    running: dict[Name | None, Stopwatch] = dict([(None, reference), *contestants.items()])
    times: dict[Name | None, list[float]] = {name: [] for name in running}
    take_turns(running, 1, deadline)
    ratios: dict[Name, Ratio] = {}
    done = 0
    for stop in [*(cut for cut in _CUTS if cut < rounds), rounds]:
        for name, samples in take_turns(running, stop - done, deadline).items():
            times[name] += samples
        done = stop
        ratios = {name: ratio(times[name], times[None]) for name in contestants if times[name]}
        limit = min([best, *(found.median for found in ratios.values())]) * _CUTS.get(stop, math.inf)
        for name, found in ratios.items():
            # Noise only ever adds time, so the fastest run speaks for a contestant too.
            if min(found.median, min(times[name]) / max(min(times[None]), SHORTEST)) > limit:
                running.pop(name, None)
        if len(running) == 1:
            break
    return ratios


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def warmed(action: Callable[[], object]) -> Stopwatch:
    """Times the second of two calls, since the contestant before has filled the caches with its own data."""

    def stopwatch() -> float:
        action()
        return timed(action)

    return stopwatch


def block(action: Callable[[], object], calls: int = 1, seconds: float = BLOCK_SECONDS) -> list[float]:
    """The times of calls in a row, after a pause in which another engine's spinning threads go to sleep."""
    time.sleep(PAUSE_SECONDS)
    action()
    end = time.monotonic() + seconds
    times = [timed(action) for _ in range(calls)]
    while time.monotonic() < end:
        times.append(timed(action))
    return times


def block_stopwatch(action: Callable[[], object]) -> Stopwatch:
    return lambda: statistics.median(block(action))
