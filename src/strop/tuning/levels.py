"""How hard each level of tuning tries."""

from dataclasses import dataclass

from strop.errors import Error


@dataclass(frozen=True)
class Level:
    """A level of tuning, with its limits on candidates and time.

    Each kernel gets from `fewest` to `most` candidates: as many as fit its part of `seconds`. Its search ends
    early once `patience` of them in a row have gained nothing.

    The best are timed again for `rounds` rounds, and up to `finalists` go on to races in the whole model, which take up
    to `confirming` seconds.
    """

    number: int
    name: str
    seconds: float
    fewest: int
    most: int
    patience: int
    finalists: int
    rounds: int
    confirming: float


LEVELS = (
    Level(0, "none", seconds=0, fewest=0, most=0, patience=0, finalists=0, rounds=0, confirming=0),
    Level(1, "rapid", seconds=2.4, fewest=0, most=12, patience=8, finalists=1, rounds=19, confirming=0.7),
    Level(2, "normal", seconds=18, fewest=3, most=96, patience=48, finalists=2, rounds=41, confirming=3),
    Level(3, "exhaustive", seconds=500, fewest=16, most=512, patience=512, finalists=4, rounds=161, confirming=25),
)


def level_named(level: str | int) -> Level:
    for known in LEVELS:
        if str(level).lower() in (known.name, str(known.number)):
            return known
    raise Error(f"unknown tuning level {level!r}; choose rapid, normal or exhaustive (1 to 3), or 0 to only read")
