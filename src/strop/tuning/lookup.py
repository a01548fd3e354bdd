"""Picks schedules from a tuning file, and counts what it found there."""

import logging
from functools import partial
from typing import Literal

from strop.artifact.schedule import Chooser, Problem, S, Space
from strop.plan.backend import Backend
from strop.tuning.entries import Key, Tuning, schedules_in

_STALE = "it was tuned by another version of Strop, whose kernels differ; tune again"

logger = logging.getLogger(__name__)


class Lookup:
    """A tuning file in use by a session: it picks each kernel's schedule, and counts hits and misses.

    Each distinct problem counts once. A miss or a stale entry gives the default schedule, and a warning that says why.
    An entry is stale if it is for another version of the kernel, or if its schedule is not in the kernel's space.
    """

    def __init__(self, tuning: Tuning, name: str) -> None:
        self.content, self.name = tuning, name
        self._any_version = {key._replace(family_version=0) for key in tuning.entries}
        self._found: dict[tuple[str, Problem], Literal["hit", "miss", "stale"]] = {}
        self._reasons: dict[str, None] = {}
        self._loaded = False

    def chooser(self, backend: Backend) -> Chooser:
        return partial(self._choose, backend)

    def _choose(self, backend: Backend, problem: Problem, space: Space[S], /) -> S:
        if not space.options:
            return space.default
        key = Key.of(backend, problem)
        entry = self.content.entries.get(key)
        for schedule in schedules_in(space, [entry.schedule] if entry else []):
            self._found[backend.name, problem] = "hit"
            return schedule
        is_stale = key._replace(family_version=0) in self._any_version
        self._found[backend.name, problem] = "stale" if is_stale else "miss"
        if (reason := _STALE if is_stale else self._why_missing(key)) not in self._reasons:
            self._reasons[reason] = None
            if self._loaded:
                logger.warning("Tuning file %s misses a kernel of this run: %s", self.name, reason)
        return space.default

    def _why_missing(self, key: Key) -> str:
        entries = [other for other in self.content.entries if other.backend == key.backend]
        if not entries:
            return f"it holds nothing for {key.backend}; tune with that backend"
        same = [other for other in entries if (other.family, other.problem) == (key.family, key.problem)]
        if same or key.device not in {other.device for other in entries}:
            devices = " or ".join(repr(device) for device in sorted({other.device for other in same or entries})[:3])
            return (
                f"it was tuned for {devices}, and this session is {key.device!r}; tune again here, with these options"
            )
        return "it lacks these layers or shapes; tune this model with these shapes, and let the tuning finish"

    def has(self, backend: str, problem: Problem) -> bool:
        return self._found.get((backend, problem)) == "hit"

    @property
    def hits(self) -> int:
        return list(self._found.values()).count("hit")

    @property
    def misses(self) -> int:
        return list(self._found.values()).count("miss")

    @property
    def stale(self) -> int:
        return list(self._found.values()).count("stale")

    def log(self) -> None:
        """Report on the kernels that were compiled at load. From now on, each new reason for a miss is told at once."""
        self._loaded = True
        if self._reasons:
            logger.warning("%s: %s", self, ". Also, ".join(self._reasons))
        elif self._found:
            logger.info("%s", self)

    def __str__(self) -> str:
        return f"Tuning file {self.name}: {self.hits} hits, {self.misses} misses, {self.stale} stale"
