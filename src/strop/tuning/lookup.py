"""Picks schedules from a tuning file, and counts what it found there."""

import logging
import re
from collections.abc import Iterable, Mapping
from functools import partial

from strop.artifact.schedule import OPEN, Chooser, Problem, S, Space
from strop.artifact.step import Step, tuning_label
from strop.plan.backend import Backend
from strop.runtime.cpu.host import processor_id
from strop.tuning.entries import Entry, Key, Tuning, schedules_in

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
        self._reasons: dict[str, None] = {}
        self._loaded = False
        self._found: dict[str, str] = {}
        """For each kernel, "hit" or the reason for missing."""

    def chooser(self, backend: Backend) -> Chooser:
        return partial(self._choose, backend)

    def _choose(self, backend: Backend, problem: Problem, space: Space[S], /) -> S:
        if not space.options:
            return space.default
        key, label = Key.of(backend, problem), tuning_label(backend.name, problem)
        entries = [*self._entries_for(key), *self._entries_for(_as_tuned_remotely(key))]
        for schedule in schedules_in(space, [entry.schedule for entry in entries]):
            self._found[label] = "hit"
            return schedule
        is_stale = any(each._replace(family_version=0) in self._any_version for each in (key, _as_tuned_remotely(key)))
        self.recall({label: _STALE if is_stale else self._why_missing(key)})
        return space.default

    def _why_missing(self, key: Key) -> str:
        entries = [other for other in self.content.entries if other.backend == key.backend]
        if not entries:
            return f"it holds nothing for {key.backend}; tune with that backend"
        same = [other for other in entries if (other.family, other.problem) == (key.family, key.problem)]
        if same or {key.device, _as_tuned_remotely(key).device}.isdisjoint(other.device for other in entries):
            devices = " or ".join(repr(device) for device in sorted({other.device for other in same or entries})[:3])
            return (
                f"it was tuned for {devices}, and this session is {key.device!r}; tune again here, with these options"
            )
        return "it lacks these layers or shapes; tune this model with these shapes, and let the tuning finish"

    def _entries_for(self, key: Key) -> list[Entry]:
        """A problem with open sizes is served by an entry for any values of them, the costliest first."""
        entries = self.content.entries
        if OPEN not in key.problem:
            return [entries[key]] if key in entries else []
        pattern = re.compile(r"\d+".join(map(re.escape, key.problem.split(OPEN))))
        others = (other for other in entries if other._replace(problem=key.problem) == key)
        found = (entries[other] for other in others if pattern.fullmatch(other.problem))
        return sorted(found, key=lambda entry: -entry.before_us)

    def outcomes(self, steps: Iterable[Step]) -> dict[str, str]:
        """What was found for these steps, in the form that `recall` takes."""
        labels = (tuning_label(step.backend, step.tunable.problem) for step in steps if step.tunable)
        return {label: self._found[label] for label in labels if label in self._found}

    def recall(self, outcomes: Mapping[str, str]) -> None:
        """Count the kernels of a program that was compiled earlier."""
        self._found.update(outcomes)
        for reason in outcomes.values():
            if reason != "hit" and reason not in self._reasons:
                self._reasons[reason] = None
                if self._loaded:
                    logger.warning("Tuning file %s misses a kernel of this run: %s", self.name, reason)

    def excuse_misses(self, program: str) -> None:
        """Leave the misses so far out of the report, since they are in a `program` that tuning was not meant for."""
        if count := len(self._found) - self.hits:
            logger.info("Tuning file %s does not serve %d kernels of %s", self.name, count, program)
        self._found = {label: outcome for label, outcome in self._found.items() if outcome == "hit"}
        self._reasons.clear()

    @property
    def hits(self) -> int:
        return list(self._found.values()).count("hit")

    @property
    def misses(self) -> int:
        return len(self._found) - self.hits - self.stale

    @property
    def stale(self) -> int:
        return list(self._found.values()).count(_STALE)

    def log(self) -> None:
        """Report on the kernels that were compiled at load. From now on, each new reason for a miss is told at once."""
        self._loaded = True
        if self._reasons:
            logger.warning("%s: %s", self, ". Also, ".join(self._reasons))
        elif self._found:
            logger.info("%s", self)

    def __str__(self) -> str:
        return f"Tuning file {self.name}: {self.hits} hits, {self.misses} misses, {self.stale} stale"


def _as_tuned_remotely(key: Key) -> Key:
    """The key that a tuner on another machine gave this one's entry: it had no LLVM here to name the processor."""
    return key._replace(device=f"{processor_id()}, {key.device.partition(', ')[2]}") if key.backend == "CpuAcc" else key
