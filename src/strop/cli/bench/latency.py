"""Times one session, or two in alternating blocks, from NumPy arrays to NumPy arrays."""

import statistics
from collections.abc import Sequence
from functools import partial

from strop.api.profile import sample_inputs
from strop.api.session import Session
from strop.ir.types import Array, Shape
from strop.tuning.race import Ratio, block, ratio, take_turns, timed

SECONDS = 1.5
BLOCKS = 30
FEWEST_BLOCKS = 6
"""Enough for a confidence interval."""


def latency(session: Session, shapes: Sequence[Shape] | None, iterations: int | None) -> list[float]:
    """The seconds of each run."""
    return block(
        partial(session.run, sample_inputs(session, shapes)), iterations or FEWEST_BLOCKS, 0 if iterations else SECONDS
    )


def compare_latency(before: Session, after: Session, iterations: int | None) -> tuple[list[float], list[float], Ratio]:
    """The seconds of each run of either, and how many times as fast `after` is, from the medians of paired blocks."""
    inputs = sample_inputs(before)
    runs = [partial(session.run, inputs) for session in (before, after)]
    iterations = iterations or max(FEWEST_BLOCKS, round(SECONDS / min(timed(runs[0]) for _ in range(3))))
    count = min(iterations, BLOCKS)
    sizes = [iterations // count + (i < iterations % count) for i in range(count)]

    def next_block(run: partial[list[Array]], sizes: list[int]) -> list[float]:
        return block(run, calls=sizes.pop(), seconds=0)

    first, second = take_turns({run: partial(next_block, run, sizes.copy()) for run in runs}, count).values()
    speedup = ratio(list(map(statistics.median, first)), list(map(statistics.median, second)))
    return [time for times in first for time in times], [time for times in second for time in times], speedup
