"""Runs a model: binds it to shapes, keeps the compiled programs, and carries state from run to run."""

import itertools
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from strop.api.inputs import is_fixed
from strop.api.watch import Watch
from strop.artifact.schedule import Chooser, choose_default
from strop.errors import Error, refusing_exhaustion
from strop.ir.graph import Graph, Layer
from strop.ir.model import Model, Region, StaticModel
from strop.ir.types import Array, Shape, TensorInfo, TensorType
from strop.ir.verify import check_type
from strop.locks import ProcessLock
from strop.passes import simplify
from strop.plan.backend import Backend
from strop.plan.program import Program
from strop.profiling.records import Inference, ProgramRun
from strop.runtime.garbage import abandoned, weight_bytes

CLOSED = "the session is closed; make a new one"

PROGRAMS_KEPT = 16
"""For each region of a model. The least recently used goes first."""

_NO_MODEL = StaticModel(Graph([], [], []))
"""Takes the model's place on closing, which frees its weights and its file. Read `model`, then check `closed`."""


@dataclass(frozen=True)
class Intermediate:
    """One of the model's own tensors, and the layer that made it."""

    layer: Layer | None
    info: TensorInfo
    array: Array


class Compiled:
    """A region's program. It is closed when the last holder lets go: the cache, or a run in progress."""

    def __init__(self, program: Program, rest: Model | None) -> None:
        self.program, self.rest, self.last_used = program, rest, 0
        weakref.finalize(self, program.close).atexit = False


class Engine:
    """Takes checked inputs, from any number of threads. Runs of a model with state take turns."""

    def __init__(
        self,
        model: Model,
        backends: Sequence[Backend],
        watch: Watch,
        chooser: Callable[[Backend], Chooser] = lambda backend: choose_default,
    ) -> None:
        model.check()
        self.model, self.backends, self.watch = model, backends, watch
        self._chooser = chooser
        self._state_keys = model.state_keys
        self._variables: dict[Hashable, Array] = dict(zip(self._state_keys, model.state, strict=True))
        self._cache: defaultdict[int, dict[Hashable, Compiled]] = defaultdict(dict)
        self._latest: Sequence[Compiled] = ()
        self._only: Compiled | None = None
        self._clock = itertools.count()
        self._compiling, self._stateful = ProcessLock(), ProcessLock()
        self.closed = False

    @property
    def state(self) -> list[Array]:
        """The present values of the tensors that the model keeps from run to run."""
        return [self._variables[key] for key in self._state_keys]

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        self._variables.update(zip(self._state_keys, arrays, strict=False))

    def share_state_of(self, other: "Engine") -> None:
        """From now on, both read and write the same variables. For two signatures of one model."""
        with other._stateful.current:
            for key, first in self._variables.items():
                other._variables.setdefault(key, first)
            self._variables, self._stateful = other._variables, other._stateful

    @property
    def programs(self) -> list[Program]:
        """The program of each region in the latest run. Before any run, that of the first region, if it is bound."""
        return [compiled.program for compiled in self._latest]

    @refusing_exhaustion
    def bind(self, shapes: Sequence[Shape]) -> Compiled | None:
        """Compile the first region ahead of any run, unless it depends on the values of inputs."""
        model = self.model
        self.check_open()
        if model.deciding:
            return None
        types = [TensorType(info.dtype, shape) for info, shape in zip(model.inputs, shapes, strict=True)]
        for type_ in types:
            check_type(type_)
        compiled = self._compiled(
            0, model, [np.broadcast_to(np.zeros((), t.dtype), t.shape) for t in types] + self.state
        )
        self._latest = [compiled]
        if compiled.rest is None and not model.state and all(map(is_fixed, model.inputs)):
            self._only = compiled
        return compiled

    @refusing_exhaustion
    def run(self, arrays: list[Array]) -> list[Array]:
        only = self._only
        if only is not None:
            if not (observers := self.watch.observers):
                return only.program.run(arrays)
            start = time.perf_counter_ns()
            results, spans = only.program.run_timed(arrays)
            end = time.perf_counter_ns()
            inference = Inference(start, end, (ProgramRun(only.program, start, end, spans),))
            for observer in observers:
                observer.ran(inference)
            return results
        if not self.model.state:
            return self._run_regions(self.model, arrays)
        count = len(self.model.outputs)
        with self._stateful.current:
            results = self._run_regions(self.model, arrays + self.state)
            self.state = results[count:]
        return results[:count]

    @refusing_exhaustion
    def run_overridden(self, model: Model, arrays: list[Array]) -> list[Array]:
        """Run a model that `Model.overriding` has made of this engine's."""
        return self._run_regions(model, arrays)

    def reset_state(self) -> None:
        with self._stateful.current:
            self.state = list(self.model.state)

    @refusing_exhaustion
    def intermediates(self, arrays: list[Array], only: str | None = None) -> list[Intermediate]:
        """Every named tensor that a run from the present state computes, in order. The state stays as it is.

        Storing these tensors parts fused layers, so each call compiles programs of its own. `only` names the one
        tensor to store, so that the layers ahead of it stay fused.
        """
        model: Model | None = self.model
        self.check_open()
        found = []
        arrays = arrays + self.state
        while model is not None:
            region = bound_region(model, arrays)
            graph, count = region.graph, len(region.graph.outputs)
            named = [(node, value) for node in graph.nodes for value in node.outputs if value.name]
            named = [(node, value) for node, value in named if only in (None, value.name)]
            tapped = Graph(graph.inputs, [*graph.outputs, *(value for _, value in named)], graph.nodes)
            with closing(Program(simplify(tapped), self.backends, self._chooser)) as program:
                results = program.run(arrays)
            for (node, value), array in zip(named, results[count:], strict=True):
                info = TensorInfo(value.name, array.shape, array.dtype, value.quantization)
                found.append(Intermediate(node.layers[-1] if node.layers else None, info, array))
            arrays, model = results[:count], region.rest
        return found

    def close(self) -> None:
        """Returns at once. Runs in progress end as usual, and the last one releases what it used."""
        self.closed = True
        self.watch.close()
        weights = weight_bytes(program.graph for program in self.programs)
        self.model = _NO_MODEL
        self._release()
        abandoned(weights)

    def _release(self) -> None:
        self._only, self._latest, self._cache = None, (), defaultdict(dict)

    def check_open(self) -> None:
        if self.closed:
            raise Error(CLOSED)

    def _run_regions(self, first: Model, arrays: list[Array]) -> list[Array]:
        model: Model | None = first
        self.check_open()
        observers, timed, began = self.watch.observers, [], time.perf_counter_ns()
        used: list[Compiled] = []
        while model is not None:
            used.append(self._compiled(len(used), model, arrays))
            program, model = used[-1].program, used[-1].rest
            if observers:
                start = time.perf_counter_ns()
                arrays, spans = program.run_timed(arrays)
                timed.append(ProgramRun(program, start, time.perf_counter_ns(), spans))
            else:
                arrays = program.run(arrays)
        self._latest = used
        if self.closed:
            self._release()
        elif observers:
            inference = Inference(began, time.perf_counter_ns(), timed)
            for observer in observers:
                observer.ran(inference)
        return arrays

    def _compiled(self, depth: int, model: Model, arrays: Sequence[Array]) -> Compiled:
        key = (model, *[array.shape for array in arrays], *[arrays[i].tobytes() for i in model.deciding])
        cache = self._cache[depth]
        if (compiled := cache.get(key)) is None:
            with self._compiling.current:
                if (compiled := cache.get(key)) is None:
                    compiled = self._compile(model, arrays)
                    if len(cache) == PROGRAMS_KEPT:
                        del cache[min(cache, key=lambda old: cache[old].last_used)]
                    cache[key] = compiled
        compiled.last_used = next(self._clock)
        return compiled

    def _compile(self, model: Model, arrays: Sequence[Array]) -> Compiled:
        with self.watch.timing("bind"):
            region = bound_region(model, arrays)
        with self.watch.timing("simplify"):
            graph = simplify(region.graph)
        with self.watch.timing("compile"):
            return Compiled(Program(graph, self.backends, self._chooser), region.rest)


def bound_region(model: Model, arrays: Sequence[Array]) -> Region:
    types = [TensorType.of(array) for array in arrays]
    region = model.bind(types, {i: arrays[i].copy() for i in model.deciding})
    for given, value in zip(types, region.graph.inputs, strict=True):
        if given != value.type:
            raise Error(f"the model takes {value.type} as {value.name!r}, not {given}; resize or reshape it")
    return region
