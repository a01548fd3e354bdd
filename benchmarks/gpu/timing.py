"""Times engines in alternating blocks, on the device and from NumPy to NumPy."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from strop.tuning.race import take_turns, timed

ROUNDS = 15
BLOCK = 5


@dataclass(frozen=True)
class Engine:
    """`run` gives NumPy outputs from NumPy inputs. `stopwatch` gives the seconds of a run that stays on the device."""

    run: Callable[[], list]
    stopwatch: Callable[[], float]


@dataclass(frozen=True)
class Times:
    """Medians, in microseconds."""

    resident: float
    numpy: float


def strop_engine(session, inputs):
    """The device's part of a model must come first and in one piece; what follows on the CPU is left out of it."""
    session.run(inputs)
    ((region, sizes),) = session.engine.latest
    assert [part.backend for part in region.program.data.partitions].count("GpuAcc") == 1
    return Engine(lambda: session.run(inputs), region.program.executables[0].stopwatch(inputs, sizes))


def measure(engines):
    def block(engine):
        engine.run()
        resident = statistics.median(engine.stopwatch() for _ in range(BLOCK))
        return resident, statistics.median(timed(engine.run) for _ in range(BLOCK))

    samples = take_turns({name: lambda engine=engine: block(engine) for name, engine in engines.items()}, ROUNDS)
    return {name: Times(*(1e6 * np.median(pairs, 0))) for name, pairs in samples.items()}
