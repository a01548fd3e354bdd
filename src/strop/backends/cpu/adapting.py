"""A partition in float16 that has just been compiled, and so can be compiled again if a value overflows."""

import copy
import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from strop.artifact.step import Step
from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.precision import Halved, halved, harmed
from strop.errors import Float16Overflow
from strop.ir.graph import Graph, Node
from strop.ir.size import Assumptions, Sizes, current_assumptions
from strop.ir.types import Array
from strop.kernel.float16 import warn_of_kept_layers
from strop.runtime.cpu.executable import NativeExecutable
from strop.runtime.executable import NO_SIZES, StoredExecutable
from strop.runtime.spans import Spans

logger = logging.getLogger(__name__)

T = TypeVar("T")


class AdaptingExecutable(StoredExecutable):
    """After an overflow, the layers at fault go back to float32 for good, and the run is repeated.

    It has no `code` to store, since it could no longer adapt once it was loaded. `steps` stay the first ones, and a
    later kernel's time counts for the step that first had its last node.
    """

    code = None

    def __init__(
        self, graph: Graph, first: Halved, machine: Machine, compile_graph: Callable[[Graph], NativeExecutable]
    ) -> None:
        self._graph, self._halved, self._machine, self._compile = graph, first, machine, compile_graph
        self._native = compile_graph(first.graph)
        self.steps: Sequence[Step] = self._native.steps
        self._first_steps = {
            first.origins.get(node, node): number for number, step in enumerate(self.steps) for node in step.nodes
        }
        self._counts_for: dict[NativeExecutable, list[int]] = {}
        self._assumed = copy.copy(current_assumptions()) or Assumptions({})
        self._kept: set[Node] = set()
        self._lock = threading.Lock()
        self.kept_in_float32: tuple[str, ...] = ()

    @property
    def arena_bytes(self) -> int:
        return self._native.arena_bytes

    def planned_bytes(self, sizes: Sizes) -> tuple[int, int]:
        return self._native.planned_bytes(sizes)

    def run(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> list[Array]:
        return self._until_it_fits(lambda native: native.run(inputs, sizes), inputs, sizes)

    def run_into(self, inputs: Sequence[Array], sizes: Sizes, out: Sequence[Array | None]) -> list[Array]:
        return self._until_it_fits(lambda native: native.run_into(inputs, sizes, out), inputs, sizes)

    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], Spans]:
        def run(native: NativeExecutable) -> tuple[list[Array], Spans]:
            outputs, spans = native.run_timed(inputs, sizes)
            if native not in self._counts_for:
                return outputs, spans
            durations = [0] * len(self.steps)
            for number, (start, end) in zip(self._counts_for[native], spans, strict=True):
                durations[number] += end - start
            return outputs, list(itertools.pairwise(itertools.accumulate(durations, initial=0)))

        return self._until_it_fits(run, inputs, sizes)

    def _until_it_fits(self, run: Callable[[NativeExecutable], T], inputs: Sequence[Array], sizes: Sizes) -> T:
        while True:
            native = self._native
            try:
                return run(native)
            except Float16Overflow:
                with self._lock:
                    if native is self._native:  # otherwise another thread has adapted meanwhile
                        self._keep(harmed(self._graph, self._halved.nodes, inputs, sizes))

    def _keep(self, nodes: set[Node]) -> None:
        kept = self._kept | nodes
        with self._assumed.in_force():
            wider = halved(self._graph, self._machine, kept)
            native = self._compile(wider.graph)
        lasts = (wider.origins.get(step.nodes[-1], step.nodes[-1]) for step in native.steps)
        self._counts_for[native] = [self._first_steps.get(node, 0) for node in lasts]
        self._halved, self._native, self._kept = wider, native, kept
        in_order = (node for node in self._graph.nodes if node in nodes)
        names = (name for node in in_order for name in [layer.name for layer in node.layers] or [node.op.name])
        new = [name for name in dict.fromkeys(names) if name not in self.kept_in_float32]
        self.kept_in_float32 += tuple(new)
        if new:
            warn_of_kept_layers(logger, new)

    def close(self) -> None:
        self._native.close()
