"""The start and the end of each step of a timed run, in nanoseconds.

They are worked out only when read: a run leaves the caches cold, and Python is then several times slower.
"""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

Spans: TypeAlias = Sequence[tuple[int, int]]


class _LazySpans(Sequence[tuple[int, int]]):
    @abstractmethod
    def _work_out(self) -> Spans: ...

    @cached_property
    def _spans(self) -> Spans:
        return self._work_out()

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(self._spans)

    def __getitem__(self, index: Any) -> Any:
        return self._spans[index]


class TickSpans(_LazySpans):
    """Steps that follow each other, from raw int64s: the clock at the start, and then the ticks of each step."""

    def __init__(self, ticks: bytes, nanoseconds_per_tick: float) -> None:
        self._raw = ticks, nanoseconds_per_tick

    def _work_out(self) -> Spans:
        data, scale = self._raw
        ends = itertools.accumulate(memoryview(data).cast("q").tolist()[1:], initial=0)
        return list(itertools.pairwise([int(ticks * scale) for ticks in ends]))


class JoinedSpans(_LazySpans):
    """The spans of several calls, each with the time at which its call began."""

    def __init__(self, calls: Sequence[tuple[int, Spans]]) -> None:
        self._calls = calls

    def _work_out(self) -> Spans:
        return [(offset + start, offset + end) for offset, spans in self._calls for start, end in spans]
