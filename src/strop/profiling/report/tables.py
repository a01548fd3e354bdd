"""The tables that the terminal and the page share."""

from collections.abc import Sequence
from typing import NamedTuple

from strop.profiling.report.comparison import changes
from strop.profiling.report.profile import Profile
from strop.profiling.report.words import TUNED, duration, percent

_OUTSIDE = "(outside any step)"


class Cell(NamedTuple):
    """A cell's text, the number that it sorts by, and the full names of its layers, which only the page shows."""

    text: str
    number: float | None = None
    layers: Sequence[str] = ()


class Table(NamedTuple):
    """Headings and rows. The last column names the steps."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def step_table(profile: Profile) -> Table:
    """The costliest step first. Steps are numbered in execution order."""
    rows = []
    for number, step in sorted(enumerate(profile.steps, 1), key=lambda pair: -pair[1].seconds):
        share, rate = profile.share_of_run(step), profile.rate(step)
        rows.append(
            [
                Cell(str(number), number),
                Cell(duration(step.seconds), step.seconds),
                Cell(percent(share), share),
                Cell(step.backend),
                Cell(step.kernel),
                Cell(str(rate), rate.per_second),
                Cell(percent(rate.share), rate.share or 0),
                Cell(TUNED[step.tuned]),
                Cell(step.name, layers=step.layers),
            ]
        )
    if seconds := profile.outside_seconds:
        cost = [Cell(duration(seconds), seconds), Cell(percent(profile.share_outside), profile.share_outside)]
        none, zero = Cell("-"), Cell("-", 0)
        rows.append([zero, *cost, none, none, zero, zero, none, Cell(_OUTSIDE)])
        rows.sort(key=lambda row: -(row[1].number or 0))
    return Table(("Step", "Time", "Of run", "Backend", "Kernel", "Rate", "Of peak", "Tuned", "Layers"), rows)


def change_table(before: Profile, after: Profile) -> Table:
    """The largest change first."""
    found = [
        (*change.seconds, change.kernels, Cell(change.name, layers=change.layers)) for change in changes(before, after)
    ]
    found.append((before.outside_seconds, after.outside_seconds, "-", Cell(_OUTSIDE)))
    rows = [
        [
            Cell(duration(old), old),
            Cell(duration(new), new),
            Cell("+" * (new > old) + duration(new - old), new - old),
            Cell(kernels),
            name,
        ]
        for old, new, kernels, name in sorted(found, key=lambda row: -abs(row[1] - row[0]))
    ]
    return Table(("Before", "After", "Change", "Kernels", "Layers"), rows)
