"""What tuning has found: a schedule for each problem on each device, and each model's time on each backend."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from strop.artifact.schedule import Choice, Problem, S, Space
from strop.plan.backend import Backend

Choices: TypeAlias = Mapping[str, Choice]


class Key(NamedTuple):
    """What an entry is filed under: a backend, a device and a problem.

    `device` is the backend's identity: its device, driver, precision and thread count.
    """

    backend: str
    device: str
    family: str
    problem: str
    family_version: int

    @staticmethod
    def of(backend: Backend, problem: Problem) -> "Key":
        return Key(backend.name, backend.identity, problem.family, problem.description, problem.version)


@dataclass(frozen=True)
class Entry:
    """The schedule to use, and the kernel's time inside a model with the default schedule and with this one.

    `level` is the highest level whose search has ended, and `tried` counts the candidates of all searches.
    The rest lets an interrupted tuning resume: `finalists` were faster alone but are not yet confirmed in a model, and
    `visited` holds digests of the candidates of a search that was cut short.
    """

    schedule: Choices
    level: int
    tried: int
    before_us: float
    after_us: float
    finalists: tuple[Choices, ...] = ()
    visited: tuple[str, ...] = ()

    @property
    def speedup(self) -> float:
        return self.before_us / self.after_us

    @property
    def merit(self) -> tuple[int, bool, int, float, str]:
        """Of two entries for one key, the greater is kept. The order is total, so merges give one result."""
        return self.level, not self.finalists, self.tried, self.speedup, repr(self)


class Place(NamedTuple):
    """What a whole model's time is filed under: the model, the machine and the backend.

    `model` is a digest of the graph, and `host` is CpuAcc's identity.
    """

    model: str
    host: str
    backend: str
    device: str
    threads: int


class Timing(NamedTuple):
    """A model's time from NumPy arrays to NumPy arrays, as measured by tuning at `level`."""

    level: int
    time_us: float


@dataclass
class Tuning:
    """The content of a tuning file."""

    entries: dict[Key, Entry] = field(default_factory=dict)
    placements: dict[Place, Timing] = field(default_factory=dict)

    def merge(self, other: "Tuning") -> None:
        """Add all that `other` holds. Where both have a key, the more thorough result stays."""
        for key, entry in other.entries.items():
            self.entries[key] = max(entry, self.entries.get(key, entry), key=lambda entry: entry.merit)
        for place, timing in other.placements.items():
            self.placements[place] = min(
                timing, self.placements.get(place, timing), key=lambda t: (-t.level, t.time_us)
            )


def choices_of(space: Space[S], schedule: S) -> Choices:
    """The fields of `schedule` that the space lets vary."""
    return {name: value for name, value in schedule.choices().items() if name in space.options}


def schedules_in(space: Space[S], stored: Iterable[Choices]) -> list[S]:
    """Those of `stored` that are schedules of this space. Nothing else from a file ever reaches a kernel."""
    return [schedule for choices in stored if (schedule := space.vary(space.default, choices)) is not None]
