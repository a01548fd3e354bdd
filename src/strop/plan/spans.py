"""The start and the end of each step of a timed run, in nanoseconds."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

Spans: TypeAlias = Sequence[tuple[int, int]]


class TickSpans(Sequence[tuple[int, int]]):
    """Steps that follow each other, from a clock's raw int64 readings. `marks` picks the readings between steps.

    They are converted only when read: a run leaves the caches cold, and Python is then some ten times slower.
    """

    def __init__(self, ticks: bytes, marks: Sequence[int], nanoseconds_per_tick: float) -> None:
        self._raw = ticks, marks, nanoseconds_per_tick

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        data, marks, scale = self._raw
        ticks = memoryview(data).cast("q").tolist()
        return list(itertools.pairwise([int((ticks[mark] - ticks[0]) * scale) for mark in marks]))

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(self._spans)

    def __getitem__(self, index: Any) -> Any:
        return self._spans[index]
