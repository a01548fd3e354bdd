"""Compares two profiles of a model, step by step."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from strop.profiling.report.profile import Profile, StepCost
from strop.profiling.report.words import duration


class Change(NamedTuple):
    """The steps of each profile that cover the same layers. A side is empty if only the other has them."""

    before: Sequence[StepCost]
    after: Sequence[StepCost]

    @property
    def name(self) -> str:
        return max(self.after or self.before, key=lambda step: step.seconds).name

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(layer for step in (*self.after, *self.before) for layer in step.layers))

    @property
    def seconds(self) -> tuple[float, float]:
        return sum(step.seconds for step in self.before), sum(step.seconds for step in self.after)

    @property
    def difference(self) -> float:
        return self.seconds[1] - self.seconds[0]

    @property
    def kernels(self) -> str:
        """What ran, and what it became if that changed."""
        return " -> ".join(dict.fromkeys(map(_kernels, self)))


def changes(before: Profile, after: Profile) -> list[Change]:
    """The largest difference first. The two may fuse layers differently, so steps that share one are taken together."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while leaders.setdefault(key, key) != key:
            leaders[key] = leaders[leaders[key]]
            key = leaders[key]
        return key

    for step in (*before.steps, *after.steps):
        first, *others = _keys(step)
        for key in others:
            leaders[leader(key)] = leader(first)
    groups: defaultdict[str, tuple[list[StepCost], list[StepCost]]] = defaultdict(lambda: ([], []))
    for side, profile in enumerate((before, after)):
        for step in profile.steps:
            groups[leader(_keys(step)[0])][side].append(step)
    return sorted((Change(*sides) for sides in groups.values()), key=lambda change: -abs(change.difference))


def verdict(before: Profile, after: Profile) -> str:
    ratio = before.seconds / after.seconds
    outcome = f"{ratio:.2f} times as fast" if ratio >= 1 else f"{1 / ratio:.2f} times as slow"
    overlap = before.fastest_seconds <= after.seconds <= before.p90_seconds
    overlap |= after.fastest_seconds <= before.seconds <= after.p90_seconds
    return (
        f"Against {before.model or 'the baseline'} on {', '.join(before.backends)}: {duration(before.seconds)} -> "
        f"{duration(after.seconds)}, {outcome}{', which is within the spread of the runs' * overlap}"
    )


def _keys(step: StepCost) -> tuple[str, ...]:
    return step.layers or (step.name,)


def _kernels(steps: Sequence[StepCost]) -> str:
    if not steps:
        return "nothing"
    backends = "+".join(dict.fromkeys(step.backend for step in steps))
    what = steps[0].kernel if len(steps) == 1 else f"{len(steps)} steps"
    return f"{backends} {what}{' (tuned)' * any(step.tuned for step in steps)}"
