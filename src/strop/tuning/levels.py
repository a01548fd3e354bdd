"""How hard each level of tuning tries."""

from dataclasses import dataclass

from strop.errors import Error


@dataclass(frozen=True)
class Level:
    """A level of tuning, with its limits on candidates and time.

    Each kernel gets from `fewest` to `most` candidates: as many as fit its part of `seconds`.

    The best are timed again for `rounds` rounds, and up to `finalists` go on to races in the whole model, which take up
    to `confirming` seconds.
    """

    number: int
    name: str
    seconds: float
    fewest: int
    most: int
    finalists: int
    rounds: int
    confirming: float


LEVELS = (
    Level(0, "none", seconds=0, fewest=0, most=0, finalists=0, rounds=0, confirming=0),
    Level(1, "rapid", seconds=7, fewest=1, most=12, finalists=1, rounds=31, confirming=1.2),
    Level(2, "normal", seconds=64, fewest=4, most=96, finalists=3, rounds=81, confirming=7),
    Level(3, "exhaustive", seconds=500, fewest=16, most=512, finalists=4, rounds=161, confirming=25),
)


def level_named(level: str | int) -> Level:
    for known in LEVELS:
        if str(level).lower() in (known.name, str(known.number)):
            return known
    raise Error(f"unknown tuning level {level!r}; choose rapid, normal or exhaustive (1 to 3), or 0 to only read")
