"""Runs a model: finds the compiled region that serves its inputs, and carries state from run to run."""

import itertools
import time
import weakref
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from strop.artifact.program import RegionData
from strop.errors import Error, refusing_exhaustion
from strop.ir.graph import Graph
from strop.ir.model import Model, StaticModel
from strop.ir.size import Sizes
from strop.ir.types import Array, Shape, TensorType
from strop.ir.verify import check_type
from strop.locks import ProcessLock, loading
from strop.runtime.executable import NO_SIZES
from strop.runtime.growing_state import GrowingProgram
from strop.runtime.memory import check_memory
from strop.runtime.program import Program, load_program
from strop.runtime.records import Inference, ProgramRun
from strop.runtime.watch import Watch

CLOSED = "the session is closed; make a new one"

PROGRAMS_KEPT = 16
"""For each region of a model. The least recently used goes first."""
_ROUTES_KEPT = 1024

_NO_MODEL = StaticModel(Graph([], [], []))
"""Takes the model's place on closing, which frees its weights and its file. Read `model`, then check `closed`."""


class CompiledRegion:
    """A region with its program, which is closed when the last holder lets go: the engine, or a run in progress.

    `rest` is the model that follows it, if the compiler has had to work that out.
    """

    def __init__(self, data: RegionData, program: Program) -> None:
        self.data, self.program, self.last_used = data, program, 0
        self.successors: list[CompiledRegion] = []
        self.rest: Model | None = None
        if not data.is_last:
            program.feeds_another()
        weakref.finalize(self, program.close).atexit = False

    @staticmethod
    def load(data: RegionData, threads: int) -> "CompiledRegion":
        program = load_program(data.program, threads)
        region = CompiledRegion(
            data, GrowingProgram(data.program, program.executables) if data.program.growing else program
        )
        region.successors = [CompiledRegion.load(each, threads) for each in data.successors]
        return region

    def for_storing(self) -> RegionData:
        following = [each.for_storing() for each in self.successors if each.data.program.is_storable]
        return replace(self.data, successors=following)


class Route(NamedTuple):
    """A region, and the values of the dimensions in one run of it."""

    region: CompiledRegion
    sizes: Sizes


class RegionSource(Protocol):
    """Where regions come from: a cache, or the compiler."""

    def region_for(self, model: Model, before: Sequence[Route], arrays: Sequence[Array], exact: bool) -> CompiledRegion:
        """The region that follows those `before` it, for these arrays. If `exact`, it is for just their shapes."""


class Engine:
    """Runs a model's regions, and finds the program for each run's inputs.

    Takes checked inputs, from any number of threads. Runs of a model with state take turns.

    `regions` are first regions that are compiled already. Without a `source`, there will be no others.
    """

    def __init__(
        self,
        model: Model,
        backend_names: Sequence[str],
        source: RegionSource | None,
        watch: Watch,
        regions: Sequence[CompiledRegion] = (),
        memory_limit: int | None = None,
    ) -> None:
        self.model, self.watch, self._source, self._memory_limit = model, watch, source, memory_limit
        self.backend_names = backend_names
        self._state_keys = model.state_keys
        self._variables: dict[Hashable, Array] = dict(zip(self._state_keys, model.state, strict=True))
        self._first: defaultdict[Model, list[CompiledRegion]] = defaultdict(list, {model: list(regions)})
        self._routes: dict[Hashable, Route] = {}
        self.latest: Sequence[Route] = ()
        """The regions of the latest run. Before any run, the first region, if it is bound."""
        self._only: Program | None = None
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

    def reset_state(self) -> None:
        with self._stateful.current:
            self.state = list(self.model.state)

    @property
    def programs(self) -> list[Program]:
        return [route.region.program for route in self.latest]

    @property
    def regions(self) -> list[CompiledRegion]:
        """The model's first regions that have been compiled."""
        return list(self._first.get(self.model, ()))

    @refusing_exhaustion
    def bind(self, shapes: Sequence[Shape], exact: bool = True) -> Route | None:
        """Compile the first region ahead of any run, unless it depends on the values of inputs."""
        model = self.model
        self.check_open()
        if model.static_inputs:
            return None
        types = [TensorType(info.dtype, shape) for info, shape in zip(model.inputs, shapes, strict=True)]
        for type_ in types:
            check_type(type_)
        arrays = [np.broadcast_to(np.zeros((), t.dtype), t.shape) for t in types] + self.state
        route = self._find(model, (), arrays, exact)
        self._routes.clear()
        self.latest = [route]
        is_fixed = all(info.shape == shape for info, shape in zip(model.inputs, shapes, strict=True))
        if route.region.data.is_last and not model.state and is_fixed and not route.sizes:
            self._only = route.region.program
        return route

    def run(
        self,
        arrays: list[Array],
        model: Model | None = None,
        out: Sequence[Array | None] = (),
        kept: Collection[int] = (),
    ) -> list[Array]:
        """`model` is one that `Model.overriding` or `with_outputs` has made of this engine's.

        Outputs are written to the arrays of `out` where that needs no copy. Those at the positions `kept` may stay
        on a device, as for `StoredExecutable.run_keeping`.
        """
        only = self._only
        if only is not None and model is None and not (out or self.watch.observers):
            try:
                return only.run(arrays)
            except (MemoryError, RecursionError):  # the general way says so
                pass
        return self._run(arrays, model or self.model, out, kept)

    @refusing_exhaustion
    def _run(
        self, arrays: list[Array], model: Model, out: Sequence[Array | None], kept: Collection[int]
    ) -> list[Array]:
        if not model.state:
            return self._run_regions(model, arrays, out, kept)
        count = len(model.outputs)
        with self._stateful.current:
            results = self._run_regions(model, arrays + self.state, out and [*out, *[None] * len(model.state)])
            self.state = results[count:]
        return results[:count]

    def close(self) -> None:
        """Returns at once. Runs in progress end as usual, and the last one releases what it used."""
        self.closed = True
        self.watch.close()
        self.model, self._source = _NO_MODEL, None
        self._release()

    def forget(self, model: Model) -> None:
        """Drop the programs of a model that was given to `run`."""
        self._first.pop(model, None)
        self._routes.clear()

    def _release(self) -> None:
        self._only, self.latest, self._first, self._routes = None, (), defaultdict(list), {}

    def check_open(self) -> None:
        if self.closed:
            raise Error(CLOSED)

    def _run_regions(
        self, model: Model, arrays: list[Array], out: Sequence[Array | None], kept: Collection[int] = ()
    ) -> list[Array]:
        self.check_open()
        observers, timed, began = self.watch.observers, [], time.perf_counter_ns()
        used: list[Route] = []
        key: Hashable = model
        while not used or not used[-1].region.data.is_last:
            static_inputs = used[-1].region.data.static_inputs if used else model.static_inputs
            key = (key, *[array.shape for array in arrays], *[arrays[i].tobytes() for i in static_inputs])
            if (route := self._routes.get(key)) is None:
                if len(self._routes) >= _ROUTES_KEPT:
                    self._routes.clear()
                route = self._routes[key] = self._find(model, used, arrays, exact=False)
            used.append(route)
            (region, sizes), program = route, route.region.program
            region.last_used = next(self._clock)
            if kept and (observers or not region.data.is_last):
                arrays = [*map(np.asarray, arrays)]
            if observers:
                start = time.perf_counter_ns()
                arrays, spans = program.run_timed(arrays, sizes)
                timed.append(ProgramRun(program, start, time.perf_counter_ns(), spans))
            elif kept and region.data.is_last:
                arrays = program.run_keeping(arrays, sizes, kept)
            elif out and region.data.is_last:
                arrays = program.run_into(arrays, sizes, out)
            else:
                arrays = program.run(arrays, sizes)
        self.latest = used
        if self.closed:
            self._release()
        elif observers:
            inference = Inference(began, time.perf_counter_ns(), timed)
            for observer in observers:
                observer.ran(inference)
        return arrays

    def _find(self, model: Model, before: Sequence[Route], arrays: Sequence[Array], exact: bool) -> Route:
        regions = before[-1].region.successors if before else self._first[model]
        source = self._source
        self.check_open()
        inherited, exact = before[-1].sizes if before else NO_SIZES, exact and source is not None
        if isinstance(route := _served(regions, arrays, inherited, exact), str):
            if source is None:
                raise Error(f"{route}; use inputs that the file was compiled for, or compile it again")
            with loading(), self._compiling.current:
                if isinstance(route := _served(regions, arrays, inherited, exact), str):
                    region = source.region_for(model, before, arrays, exact)
                    if isinstance(route := _served([region], arrays, inherited, exact), str):
                        raise Error(route)
                    if len(regions) >= PROGRAMS_KEPT:
                        regions.remove(min(regions, key=lambda old: old.last_used))
                        self._routes.clear()
                    region.last_used = next(self._clock)
                    regions.append(region)
        check_memory(route.region.program.planned_bytes(route.sizes), self._memory_limit)
        return route


def _served(regions: Sequence[CompiledRegion], arrays: Sequence[Array], inherited: Sizes, exact: bool) -> Route | str:
    """The region that serves the arrays, the one with the fewest open dimensions first. Otherwise why none does."""
    reason = "the compiled file holds no program for the branch that these inputs take"
    for region in sorted(regions, key=lambda each: len(each.data.signature.dims)):
        if not (exact and region.data.signature.dims):
            if not isinstance(sizes := region.data.signature.sizes_for(arrays, inherited), str):
                return Route(region, sizes or NO_SIZES)
            reason = sizes
    return reason
