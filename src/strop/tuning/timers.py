"""Times single steps and whole models. These objects live where the code runs, perhaps on a board with only NumPy."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from strop.ir.types import Array, TensorType
from strop.runtime.executable import DeviceExecutable, Executable
from strop.runtime.program import Program
from strop.tuning.race import Stopwatch, timed, warmed
from strop.tuning.samples import CACHE_LINE, agree, with_samples

CORE_CACHE_BYTES = 2 << 20
"""No smaller than the private cache of a common core."""


class CacheFlusher:
    """Evicts a step's weights from the cores' private caches before it is timed, as the other layers of a model would.

    It runs a kernel that reads enough memory to do so, which also keeps the backend's worker threads awake.
    """

    def __init__(self, reader: Executable, input_type: TensorType) -> None:
        self._reader, self._inputs = reader, [np.ones(input_type.shape, input_type.dtype)]

    def flush(self) -> None:
        self._reader.run(self._inputs)


class StepSample:
    """Random inputs for one step, and the outputs of its default schedule."""

    def __init__(self, default: Executable, types: Sequence[TensorType]) -> None:
        self.inputs, self.expected = with_samples(types, default.run)


class StepTimer:
    """Times one step in conditions like those inside a model.

    With `wakes`, an untimed run goes first, since the threads fall asleep while a link is waited for.
    """

    def __init__(self, executable: Executable, sample: StepSample, flusher: CacheFlusher | None, wakes: bool) -> None:
        self._executable, self._sample, self._flusher, self._wakes = executable, sample, flusher, wakes
        self._resident = executable.stopwatch(sample.inputs) if isinstance(executable, DeviceExecutable) else None
        small = (array for array in sample.inputs if array.nbytes < CORE_CACHE_BYTES / 2)
        self._lines = [array.reshape(-1).view(np.uint8)[::CACHE_LINE] for array in small]

    def seconds(self) -> float:
        if self._resident:
            return self._resident()
        if self._flusher:
            self._flusher.flush()
            for bytes_ in self._lines:  # the step before has just written the inputs
                bytes_.copy()
        elif self._wakes:
            self._executable.run(self._sample.inputs)
        return sum(end - start for start, end in self._executable.run_timed(self._sample.inputs)[1]) / 1e9

    def is_right(self, tolerance: float) -> bool:
        return agree(self._executable.run(self._sample.inputs), self._sample.expected, tolerance)


class ModelTimer:
    """Runs and times the programs of a model, each on its own inputs."""

    def __init__(self, programs: Sequence[Program], inputs: Sequence[Sequence[Array]]) -> None:
        self._regions = list(zip(programs, inputs, strict=True))
        self._parts: list[Stopwatch] = []

    def run(self) -> None:
        for program, inputs in self._regions:
            program.run(inputs)

    def step_seconds(self) -> list[float]:
        """The time of each step in a warm run."""
        self.run()
        return [(end - start) / 1e9 for program, inputs in self._regions for start, end in program.run_timed(inputs)[1]]

    def seconds(self) -> float:
        """The time of a run without its transfers to and from a device, which no schedule changes."""
        if not any(isinstance(each, DeviceExecutable) for program, _ in self._regions for each in program.executables):
            return warmed(self.run)()
        self._parts = self._parts or self._stopwatches()
        return sum(part() for part in self._parts)

    def _stopwatches(self) -> list[Stopwatch]:
        parts: list[Stopwatch] = []
        for program, given in self._regions:
            arrays = dict(enumerate(given))
            for part, executable in zip(program.data.partitions, program.executables, strict=True):
                inputs = [arrays[slot] for slot in part.inputs]
                arrays.update(zip(part.outputs, executable.run(inputs), strict=True))
                if isinstance(executable, DeviceExecutable):
                    parts.append(executable.stopwatch(inputs))
                else:
                    parts.append(partial(timed, partial(executable.run, inputs)))
        return parts


def outputs_of(program: Program, inputs: Sequence[Array]) -> list[Array]:
    return program.run(inputs)
