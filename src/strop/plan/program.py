"""A static graph, partitioned and compiled."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from strop.artifact.schedule import Chooser, choose_default
from strop.artifact.step import Step
from strop.errors import Error
from strop.ir.graph import Graph
from strop.ir.types import DATA_DEPENDENT, Array, TensorType
from strop.ir.verify import verify
from strop.plan.backend import Backend, Executable
from strop.plan.composites import decomposed
from strop.plan.loops import with_compiled_loops
from strop.plan.partition import partition
from strop.runtime.spans import JoinedSpans, Spans


class Program:
    """Runs each partition in turn, passing NumPy arrays between them. It is itself an Executable."""

    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        chooser: Callable[[Backend], Chooser] = lambda backend: choose_default,
    ) -> None:
        verify(graph)
        self.graph = graph = decomposed(graph, backends)
        self.partitions = partition(with_compiled_loops(graph, lambda body: Program(body, backends).run), backends)
        self.executables = [part.backend.compile(part.graph, chooser(part.backend)) for part in self.partitions]
        self.steps: list[Step] = [
            replace(step, reasons=tuple(dict.fromkeys(r for node in step.nodes for r in part.reasons.get(node, ()))))
            for part, executable in zip(self.partitions, self.executables, strict=True)
            for step in executable.steps
        ]
        self.arena_bytes = sum(executable.arena_bytes for executable in self.executables)
        self.run: Callable[[Sequence[Array]], list[Array]] = self._run
        self.run_timed: Callable[[Sequence[Array]], tuple[list[Array], Spans]] = self._run_timed
        whole = [(part.graph.inputs, part.graph.outputs) for part in self.partitions] == [(graph.inputs, graph.outputs)]
        if whole and not hasattr(self.partitions[0].backend, "protocol_version"):  # a plug-in's results are checked
            self.run, self.run_timed = self.executables[0].run, self.executables[0].run_timed

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._through(inputs, lambda executable, arrays: executable.run(arrays))

    def _run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], Spans]:
        """As `run`, with the start and end of each of `steps` in nanoseconds since the call began."""
        began = time.perf_counter_ns()
        calls: list[tuple[int, Spans]] = []

        def call(executable: Executable, arrays: list[Array]) -> list[Array]:
            offset = time.perf_counter_ns() - began
            outputs, inner = executable.run_timed(arrays)
            calls.append((offset, inner))
            return outputs

        return self._through(inputs, call), JoinedSpans(calls)

    def _through(self, inputs: Sequence[Array], call: Callable[[Executable, list[Array]], list[Array]]) -> list[Array]:
        arrays = dict(zip(self.graph.inputs, inputs, strict=True))
        for part, executable in zip(self.partitions, self.executables, strict=True):
            results = call(executable, [arrays[value] for value in part.graph.inputs])
            for value, array in zip(part.graph.outputs, results, strict=True):
                if (array.shape != value.shape or array.dtype != value.dtype) and DATA_DEPENDENT not in value.shape:
                    # The next partition's kernels would read past its end.
                    raise Error(f"{part.backend.name} gave {TensorType.of(array)} in place of {value.type}")
                arrays[value] = np.require(array, requirements=("C", "A"))
        outputs, shared = [], set(self.graph.inputs)
        for value in self.graph.outputs:
            array = arrays[value] if value.data is None else value.data
            outputs.append(np.array(array, order="C") if value in shared or value.data is not None else array)
            shared.add(value)
        return outputs

    def close(self) -> None:
        for executable in self.executables:
            executable.close()
