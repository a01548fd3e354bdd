"""The compiler proper: from a model and some inputs to a compiled region."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from strop.artifact.program import RegionData
from strop.artifact.schedule import Chooser, choose_default
from strop.compiler.binding import Binder, assume_tensors_fit, bound_again, bound_region
from strop.compiler.counts import split_for
from strop.compiler.subprograms import with_compiled_subprograms
from strop.ir.graph import Graph, Layer
from strop.ir.model import Model, Region
from strop.ir.size import Assumptions
from strop.ir.types import Array, TensorInfo
from strop.passes import simplify
from strop.passes.growing_state import with_growing_state
from strop.plan.backend import Backend, OpenBackend
from strop.plan.program import compile_program
from strop.runtime.engine import CompiledRegion, Route
from strop.runtime.garbage import collecting_seldom, weight_bytes
from strop.runtime.growing_state import GrowingProgram
from strop.runtime.memory import check_memory
from strop.runtime.program import Program
from strop.runtime.watch import Watch
from strop.tuning.lookup import Lookup

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intermediate:
    """One of the model's own tensors, and the layer that made it."""

    layer: Layer | None
    info: TensorInfo
    array: Array


class Compiler:
    """Compiles the regions of a model for some backends.

    `maxima` has the greatest value of free dimensions, by name. `weights` counts the bytes of those it has read.
    """

    def __init__(
        self,
        backends: Sequence[Backend],
        watch: Watch,
        lookup: Lookup | None = None,
        maxima: Mapping[str, int] | None = None,
        memory_limit: int | None = None,
        state: Mapping[str, str] | None = None,
    ) -> None:
        self.backends, self._watch, self.lookup = backends, watch, lookup
        self._maxima, self._memory_limit = maxima or {}, memory_limit
        self._closed_to_open_sizes = [each.name for each in backends if not isinstance(each, OpenBackend)]
        self._state = state if state and backends[0].name in ("CpuAcc", "GpuAcc") else {}
        self._told: set[str] = set()
        self.weights = 0

    def _chooser(self, backend: Backend) -> Chooser:
        return self.lookup.chooser(backend) if self.lookup else choose_default

    def region_for(self, model: Model, before: Sequence[Route], arrays: Sequence[Array], exact: bool) -> CompiledRegion:
        stay_open = not self._closed_to_open_sizes
        model = split_for(model, self.backends)
        for route in before:
            rest = route.region.rest = route.region.rest or bound_again(model, route.region.data.signature).rest
            assert rest is not None
            model = rest
        binder = Binder(model, arrays, self._maxima)
        if before:
            last, sizes = before[-1]
            binder.following(last.data.signature, last.program.data.output_types, sizes, len(before), stay_open)
        else:
            binder.first(stay_open and not exact)
        stopwatch = self._watch.stopwatch()

        def finish(region: Region, assumed: Assumptions) -> tuple[Program, Model | None]:
            stopwatch.lap("bind")
            graph = with_compiled_subprograms(simplify(region.graph), self)
            assume_tensors_fit(graph, assumed)
            stopwatch.lap("simplify")
            self.weights = max(self.weights, weights := weight_bytes([graph]))
            check_memory(weights, self._memory_limit)
            fed_back = [] if before or region.rest else self._fed_back(model)
            return self._program(graph, fed_back), region.rest

        with collecting_seldom():
            signature, (program, rest) = binder.build(finish)
        stopwatch.lap("compile")
        stopwatch.stop()
        self._tell(signature.specialised, not exact and not stay_open and any(not i.is_fixed for i in model.inputs))
        found = self.lookup.outcomes(program.steps) if self.lookup else {}
        region = CompiledRegion(
            RegionData(signature, program.data, rest is None, rest.static_inputs if rest else (), found), program
        )
        region.rest = rest
        return region

    def _fed_back(self, model: Model) -> list[tuple[int, int]]:
        """The positions of each input and output that `state` pairs."""
        inputs, outputs = ([info.name for info in side] for side in (model.inputs, model.outputs))
        return [(inputs.index(past), outputs.index(present)) for past, present in self._state.items()]

    def _program(self, graph: Graph, fed_back: Sequence[tuple[int, int]]) -> Program:
        on_buffers, growing = with_growing_state(graph, fed_back)
        program = compile_program(on_buffers, self.backends, self._chooser)
        if not growing:
            return program
        data = replace(program.data, growing=growing, output_types=tuple(value.type for value in graph.outputs))
        return GrowingProgram(data, program.executables)

    def _tell(self, specialised: Mapping[str, str], could_be_open: bool) -> None:
        """A fallback is a warning once it has cost a second compile."""
        reasons = [
            f"{f'the layer {layer!r}' if layer else 'a kernel'} needs the value of the dimension {name!r}"
            for name, layer in specialised.items()
        ]
        reasons += [f"{name} takes only fixed sizes" for name in self._closed_to_open_sizes if could_be_open]
        for reason in reasons:
            if f"again {reason}" not in self._told:
                again = reason in self._told
                logger.log(logging.WARNING if again else logging.INFO, "each new size is compiled anew: %s", reason)
                self._told.add(f"again {reason}" if again else reason)

    def intermediates(self, first: Model, arrays: list[Array], only: str | None = None) -> list[Intermediate]:
        """Every named tensor that a run computes, in order.

        Storing these tensors parts fused layers, so each call compiles programs of its own. `only` names the one
        tensor to store, so that the layers ahead of it stay fused.
        """
        model: Model | None = first
        found = []
        while model is not None:
            region = bound_region(model, arrays)
            graph, count = region.graph, len(region.graph.outputs)
            named = [(node, value) for node in graph.nodes for value in node.outputs if value.name]
            named = [(node, value) for node, value in named if only in (None, value.name)]
            tapped = Graph(graph.inputs, [*graph.outputs, *(value for _, value in named)], graph.nodes)
            with closing(compile_program(simplify(tapped), self.backends, self._chooser)) as program:
                results = program.run(arrays)
            for (node, value), array in zip(named, results[count:], strict=True):
                info = TensorInfo(value.name, array.shape, array.dtype, value.quantization)
                found.append(Intermediate(node.layers[-1] if node.layers else None, info, array))
            arrays, model = results[:count], region.rest
        return found
