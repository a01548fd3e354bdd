"""What a session shows to profilers."""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from strop.locks import ProcessLock
from strop.runtime.records import Observer, Phase

PHASES_KEPT = 1024


class Stopwatch:
    """Times the stages of one compile. A stage that has to be done again counts as part of the first."""

    def __init__(self, phases: deque[Phase]) -> None:
        self._phases, self._start = phases, time.perf_counter_ns()
        self._ends: dict[Literal["bind", "simplify", "compile"], int] = {}

    def lap(self, name: Literal["bind", "simplify", "compile"]) -> None:
        self._ends[name] = time.perf_counter_ns()

    def stop(self) -> None:
        spans = itertools.pairwise([self._start, *self._ends.values()])
        self._phases.extend(Phase(name, *span) for name, span in zip(self._ends, spans, strict=True))


class Watch:
    """The stages of loading, and the observers of runs. Runs are timed only while there is an observer."""

    def __init__(self) -> None:
        self.observers: tuple[Observer, ...] = ()
        self._phases: deque[Phase] = deque(maxlen=PHASES_KEPT)
        self._lock = ProcessLock()

    @property
    def phases(self) -> list[Phase]:
        """The latest stages, oldest first. Each compiled region adds three."""
        return list(self._phases.copy())

    @contextmanager
    def timing(self, name: Literal["import", "bind", "simplify", "compile"]) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        self._phases.append(Phase(name, start, time.perf_counter_ns()))

    def stopwatch(self) -> "Stopwatch":
        return Stopwatch(self._phases)

    def attach(self, observer: Observer) -> None:
        with self._lock.current:
            if observer not in self.observers:
                self.observers += (observer,)

    def detach(self, observer: Observer) -> None:
        with self._lock.current:
            self.observers = tuple(other for other in self.observers if other is not observer)

    def close(self) -> None:
        """Tell each observer, once, that the session has closed."""
        with self._lock.current:
            observers, self.observers = self.observers, ()
        for observer in observers:
            observer.closed()
