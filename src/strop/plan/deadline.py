"""The end of a tuning budget, which a backend looks at between the kernels that it compiles."""

import math
import time


class OutOfTime(Exception):
    """The budget has ended."""


class Deadline:
    """The time at which compiling must stop. `at` is a reading of `time.monotonic`. The tuner moves it as it goes."""

    def __init__(self, at: float = math.inf) -> None:
        self.at = at

    def check(self) -> None:
        if time.monotonic() > self.at:
            raise OutOfTime


NEVER = Deadline()
