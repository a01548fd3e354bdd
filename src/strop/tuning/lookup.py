"""Picks schedules from a tuning file, and counts what it found there."""

import logging
from functools import partial
from typing import Literal

from strop.artifact.schedule import Chooser, Problem, S, Space
from strop.plan.backend import Backend
from strop.tuning.entries import Key, Tuning, schedules_in

logger = logging.getLogger(__name__)


class Lookup:
    """Counts each distinct problem once. A miss or a stale entry gives the default schedule.

    An entry is stale if it is for another version of the kernel, or if its schedule is not in the kernel's space.
    """

    def __init__(self, tuning: Tuning, name: str) -> None:
        self.content, self.name = tuning, name
        self._any_version = {key._replace(family_version=0) for key in tuning.entries}
        self._found: dict[tuple[str, Problem], Literal["hit", "miss", "stale"]] = {}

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
        self._found[backend.name, problem] = "stale" if key._replace(family_version=0) in self._any_version else "miss"
        return space.default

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
        """A file that is out of date, or of no use at all, is worth a warning."""
        if self.stale or (self.misses and not self.hits):
            logger.warning("%s; tune again with these backends, threads, precision and shapes", self)
        else:
            logger.info("%s", self)

    def __str__(self) -> str:
        return f"Tuning file {self.name}: {self.hits} hits, {self.misses} misses, {self.stale} stale"
