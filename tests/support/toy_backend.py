"""Backends with made-up schedules on a made-up clock, so that a test of the tuner never depends on real time."""

import itertools
import math
import random
import time
from dataclasses import dataclass, field

import numpy as np

import strop
from strop.artifact.schedule import Problem, Schedule, Space
from strop.artifact.step import Step, Tunable
from strop.backends import BUILT_IN
from strop.errors import ScheduleRefused, Unavailable
from strop.ops.interpreter import evaluate

SIZES = (64, 24, 8)


@dataclass(frozen=True)
class Tile(Schedule):
    rows: int = 2
    columns: int = 2
    order: str = "rows"
    group: tuple[int, ...] = (1, 1)
    fused: bool = False


SPACE = Space(
    Tile(),
    {
        "rows": (2, 4, 1, 8, 16),
        "columns": (2, 4, 1, 8, 16),
        "order": ("rows", "columns", "tiles"),
        "group": ((1, 1), (2, 1), (1, 2)),
        "fused": (False, True),
    },
    lambda tile: tile.rows * tile.columns <= 64,
)
BEST = Tile(8, 4, "tiles", (2, 1), True)


def coupled_cost(tile):
    """Relative to BEST. Fusing pays only with enough rows."""
    cost = 1 + 0.08 * abs(math.log2(tile.rows * tile.columns) - 5) + 0.05 * abs(math.log2(tile.rows) - 3)
    cost += 0.06 * (tile.order != "tiles") + 0.05 * (tile.group != (2, 1))
    return cost + (0.15 if not tile.fused else 0.3 * (tile.rows < 4))


@dataclass
class World:
    """What the toy backends do. A step costs 10 us an element, times `cost` alone or `cost_in_model` among others."""

    now: float = 0
    compile_seconds: float = 0.1
    noise: float = 0.005
    version: int = 1
    driver: str = "driver 1"
    cost: object = coupled_cost
    cost_in_model: object = None
    is_wrong: object = lambda tile: False
    is_refused: object = lambda tile: False
    thread_factors: dict = field(default_factory=lambda: {1: 1.0, 2: 0.6})
    gpu_factor: float | None = None
    transfer_seconds: float = 0
    whole_programs: bool = False  # as with OpenCL, a partition is compiled in one piece
    compiled: list = field(default_factory=list)
    random: object = field(default_factory=lambda: random.Random(0))

    def pass_time(self, seconds):
        self.now += seconds
        return seconds


WORLD = World()


def install(monkeypatch):
    """Put the toys in the place of CpuAcc and GpuAcc, on a machine with two processors."""
    world = World()
    monkeypatch.setitem(globals(), "WORLD", world)
    for name in ("CpuAcc", "GpuAcc"):
        monkeypatch.setitem(BUILT_IN, name, __name__)
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: world.now)
    monkeypatch.setattr(time, "sleep", world.pass_time)
    monkeypatch.setattr("strop.runtime.cpus.allowed_cpus", lambda: 2)
    monkeypatch.setattr("strop.runtime.cpus._quotas", lambda root: ())
    return world


def toy_network(sizes=SIZES):
    """One step for each size."""
    network = strop.Network()
    for position, size in enumerate(sizes):
        network.output(network.add("NEG", network.input(f"x{position}", (size,))))
    return network


class CpuAcc:
    name = "CpuAcc"

    def __init__(self, options):
        self.options, threads = options, options.threads or 2
        self.identity = f"toy, {WORLD.driver}, fp16 {options.fp16}, threads {threads}"
        self.factor = WORLD.thread_factors[threads]

    def declines(self, node):
        return None

    def compile(self, graph, choose):
        problems = {node: Problem("toy", WORLD.version, str(node.output.type)) for node in graph.nodes}
        steps = [Step(self.name, "toy", [node], Tunable(p, SPACE, choose(p, SPACE))) for node, p in problems.items()]
        for unit in [steps] if WORLD.whole_programs else [[step] for step in steps]:
            kernels = [(step.nodes[0].output.type.size, step.tunable.schedule) for step in unit]
            self.options.deadline.check()
            if self.options.cache.get(key := f"{self.identity} {WORLD.version} {kernels}") is None:
                WORLD.pass_time(WORLD.compile_seconds * len(kernels))
                WORLD.compiled += kernels
                if any(WORLD.is_refused(tile) for _, tile in kernels):
                    raise ScheduleRefused("too many registers")
                self.options.cache.put(key, b"code")
        return (DeviceExecutable if self.name == "GpuAcc" else Executable)(graph, steps, self.factor)


class GpuAcc(CpuAcc):
    name = "GpuAcc"

    def __init__(self, options):
        if WORLD.gpu_factor is None:
            raise Unavailable("there is no toy GPU")
        self.options, self.identity, self.factor = options, "toy GPU", WORLD.gpu_factor


class Executable:
    arena_bytes = 0

    def __init__(self, graph, steps, factor):
        self.graph, self.steps, self.factor = graph, steps, factor

    def _times(self):
        cost = (len(self.steps) > 1 and WORLD.cost_in_model) or WORLD.cost
        times = [step.nodes[0].output.type.size * 1e-5 * cost(step.tunable.schedule) for step in self.steps]
        return [WORLD.pass_time(time * self.factor * WORLD.random.lognormvariate(0, WORLD.noise)) for time in times]

    def run(self, inputs):
        self._times()
        error = any(WORLD.is_wrong(step.tunable.schedule) for step in self.steps)
        return [np.array(array + np.float32(error)) for array in evaluate(self.graph, inputs)]

    def run_timed(self, inputs):
        ends = itertools.accumulate((round(time * 1e9) for time in self._times()), initial=0)
        return evaluate(self.graph, inputs), list(itertools.pairwise(ends))

    def close(self):
        pass


class DeviceExecutable(Executable):
    kept_in_float32 = ()

    def run_on_device(self, tensors):
        return Executable.run(self, tensors)

    def run(self, inputs):
        WORLD.pass_time(WORLD.transfer_seconds)
        return super().run(inputs)

    def stopwatch(self, inputs):
        return lambda: sum(self._times())
