import math
import random
from collections import Counter

import pytest

from strop.tuning.race import race, ratio


def test_the_interval_is_the_sign_tests():
    assert ratio(range(1, 21), [1] * 20) == (10.5, 6, 15)
    assert ratio(range(1, 7), [1] * 6) == (3.5, 1, 6)
    assert ratio([1] * 5, [2] * 5) == (0.5, 0, math.inf)


def test_a_race_sees_through_drift_and_outliers_and_drops_the_hopeless_early():
    calls, generator = Counter(), random.Random(0)

    def stopwatch(name, cost):
        def read():
            calls[name] += 1
            cold, stalled = calls[name] == 1, generator.random() < 0.1
            return cost * (1 + calls.total() / 200) * (10 if cold or stalled else 1)

        return read

    costs = {"fast": 0.9, "hopeless": 3}
    found = race(stopwatch("reference", 1), {name: stopwatch(name, cost) for name, cost in costs.items()}, 41, math.inf)
    assert found["fast"].median == pytest.approx(0.9, rel=0.01) and found["fast"].is_gain
    assert calls["fast"] == 42 and calls["hopeless"] <= 5
