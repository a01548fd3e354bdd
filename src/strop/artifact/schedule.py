"""Schedule spaces: all that the tuner knows about a kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

OPEN = "?"
"""How the description of a problem spells an open size."""

Choice: TypeAlias = bool | int | str | tuple[int, ...]


@dataclass(frozen=True)
class Schedule:
    """One way to run a kernel. A family's subclass has a field of type Choice for each decision."""

    def choices(self) -> dict[str, Choice]:
        return {decision.name: getattr(self, decision.name) for decision in fields(self)}


@dataclass(frozen=True)
class StoredSchedule(Schedule):
    """A schedule as an artifact holds it."""

    decisions: Mapping[str, Choice]

    def choices(self) -> dict[str, Choice]:
        return dict(self.decisions)


def _always(schedule: Schedule) -> bool:
    return True


S = TypeVar("S", bound=Schedule)


@dataclass(frozen=True)
class Space(Generic[S]):
    """The schedules that one problem allows. All compute the same result, to the bit for integers.

    `options` gives each field worth varying with its values, the most promising first and the default's among them.
    `allows` rules out combinations that cannot work. `seeds` are further whole schedules to start a search from, the
    best guess first, for spaces whose fields pay only when changed together.
    """

    default: S
    options: Mapping[str, tuple[Choice, ...]] = field(default_factory=dict)
    allows: Callable[[S], bool] = _always
    seeds: tuple[S, ...] = ()

    def vary(self, schedule: S, changes: Mapping[str, Any]) -> S | None:
        """`schedule` with some fields changed, or None if that leaves the space."""
        default = self.default.choices()
        for name, value in changes.items():
            offered = self.options.get(name, (default[name],) if name in default else ())
            if not any(value == option and type(value) is type(option) for option in offered):
                return None
        varied = replace(schedule, **changes)
        return varied if self.allows(varied) else None


@dataclass(frozen=True)
class Problem:
    """What a tuning result is filed under, with the backend's identity. It holds no names or weights of a model.

    A family raises its `version` when its generated code changes enough to make earlier timings stale.
    """

    family: str
    version: int
    description: str


class Chooser(Protocol):
    """Picks the schedule to compile: from a tuning file, a search, or the default."""

    def __call__(self, problem: Problem, space: Space[S], /) -> S: ...


def choose_default(problem: Problem, space: Space[S], /) -> S:
    return space.default
