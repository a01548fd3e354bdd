"""Runs a compiled graph: each partition in turn, with NumPy arrays between them."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from strop.artifact.native import NativeCode
from strop.artifact.program import ControlCode, GraphCode, PartitionData, ProgramData
from strop.errors import Error
from strop.ir.concrete import Concrete, concrete_type
from strop.ir.graph import Graph
from strop.ir.size import Sizes
from strop.ir.types import DATA_DEPENDENT, Array, TensorType
from strop.runtime.cpu.executable import NativeExecutable
from strop.runtime.executable import NO_SIZES, Executable, StoredExecutable
from strop.runtime.spans import JoinedSpans, Spans

if TYPE_CHECKING:
    from strop.artifact.step import Step


def load_program(data: ProgramData, threads: int) -> "Program":
    return Program(data, [_loaded(partition.code, threads) for partition in data.partitions])


def _loaded(code: object, threads: int) -> Executable:
    """Each kind's modules are imported only if a model has that kind, since that is much of the time to start."""
    if isinstance(code, NativeCode):
        return NativeExecutable(code, threads)
    if isinstance(code, GraphCode):
        from strop.runtime.reference import Interpreter

        return Interpreter(code.graph)
    if isinstance(code, ControlCode):
        from strop.runtime.control import ControlExecutable

        return ControlExecutable(code.graph, [load_program(body, threads) for body in code.bodies])
    from strop.artifact.gpu import GpuPartition
    from strop.runtime.gpu.placement import load_partition

    assert isinstance(code, GpuPartition)
    return load_partition(code)


class Program:
    """The data of a program, with an executable for each partition. It is itself an Executable."""

    def __init__(self, data: ProgramData, executables: Sequence[Executable]) -> None:
        self.data, self.executables = data, executables
        self._outputs, self._may_share_memory = data.outputs.get(), False
        self._whole: StoredExecutable | None = None
        if len(executables) == 1 and isinstance(only := executables[0], StoredExecutable):
            (part,) = data.partitions
            slots = [output if isinstance(output, int) else None for output in self._outputs]
            if part.inputs == tuple(range(data.inputs)) and list(part.outputs) == slots:
                self._whole = only
        self.run: Callable[..., list[Array]] = self._whole.run if self._whole else self._run
        """Takes the inputs, and the value of each dimension if any is open."""

    def feeds_another(self) -> None:
        """Its outputs go only to the next region, so one that is merely an input need not be copied."""
        self._may_share_memory = True
        if isinstance(self._whole, NativeExecutable):
            self._whole.may_share_memory = True

    @property
    def graph(self) -> Graph:
        return self.data.description.get().graph

    @property
    def steps(self) -> Sequence["Step"]:
        return self.data.description.get().steps

    def steps_at(self, sizes: Sizes) -> Sequence["Step"]:
        """The steps, with the sizes of one run in place of the open ones."""
        concrete = Concrete(sizes)
        return (
            [replace(step, nodes=concrete(list(step.nodes)), repeats=concrete(step.repeats)) for step in self.steps]
            if sizes
            else self.steps
        )

    @property
    def arena_bytes(self) -> int:
        return sum(executable.arena_bytes for executable in self.executables)

    def planned_bytes(self, sizes: Sizes) -> int:
        """The host memory for its weights and for one run."""
        plans = [each.planned_bytes(sizes) for each in self.executables if isinstance(each, StoredExecutable)]
        return sum(kept for kept, _ in plans) + max((taken for _, taken in plans), default=0)

    def _run(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> list[Array]:
        def call(executable: Executable, arrays: list[Array]) -> list[Array]:
            return executable.run(arrays, sizes) if isinstance(executable, StoredExecutable) else executable.run(arrays)

        return self._through(inputs, sizes, call)

    def run_into(self, inputs: Sequence[Array], sizes: Sizes, out: Sequence[Array | None]) -> list[Array]:
        """As `StoredExecutable.run_into`."""
        pairs = zip(out, self.output_types(sizes), strict=True)
        fits = all(array is None or TensorType.of(array) == type_ for array, type_ in pairs)
        return self._whole.run_into(inputs, sizes, out) if self._whole and fits else self.run(inputs, sizes)

    def run_keeping(self, inputs: Sequence[Array], sizes: Sizes, kept: Collection[int]) -> list[Array]:
        """As `StoredExecutable.run_keeping`, for the outputs at the positions `kept`."""
        if isinstance(self._whole, NativeExecutable):
            return self._whole.run([*map(np.asarray, inputs)], sizes)
        slots = {slot for slot in map(self._outputs.__getitem__, kept) if isinstance(slot, int)}
        parts = iter(self.data.partitions)

        def call(each: Executable, arrays: list[Array]) -> list[Array]:
            keep = [slot in slots for slot in next(parts).outputs]
            if isinstance(each, StoredExecutable):
                return each.run_keeping(arrays, sizes, keep)
            return each.run([*map(np.asarray, arrays)])

        return self._through(inputs, sizes, call)

    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], Spans]:
        """As `run`, with the start and end of each of `steps` in nanoseconds since the call began."""
        if self._whole:
            return self._whole.run_timed(inputs, sizes)
        began = time.perf_counter_ns()
        calls: list[tuple[int, Spans]] = []

        def call(each: Executable, arrays: list[Array]) -> list[Array]:
            offset = time.perf_counter_ns() - began
            is_open = isinstance(each, StoredExecutable)
            outputs, inner = each.run_timed(arrays, sizes) if is_open else each.run_timed(arrays)  # type: ignore[call-arg]
            calls.append((offset, inner))
            return outputs

        return self._through(inputs, sizes, call), JoinedSpans(calls)

    def _through(
        self, inputs: Sequence[Array], sizes: Sizes, call: Callable[[Executable, list[Array]], list[Array]]
    ) -> list[Array]:
        arrays = dict(enumerate(inputs))
        for part, executable in zip(self.data.partitions, self.executables, strict=True):
            results = call(executable, [arrays[slot] for slot in part.inputs])
            if not isinstance(executable, NativeExecutable) and part.backend != "GpuAcc":
                results = _checked(part, sizes, results)
            arrays.update(zip(part.outputs, results, strict=True))
        outputs, shared = [], set(range(len(inputs)))
        for output in self._outputs:
            if isinstance(output, int):
                is_copied = output in shared and not self._may_share_memory
                outputs.append(arrays[output].copy() if is_copied else arrays[output])
                shared.add(output)
            else:
                outputs.append(np.array(output, order="C"))
        return outputs

    def output_types(self, sizes: Sizes) -> list[TensorType]:
        return [concrete_type(type_, sizes) for type_ in self.data.output_types]

    def close(self) -> None:
        for executable in self.executables:
            executable.close()


def _checked(part: PartitionData, sizes: Sizes, results: Sequence[Array]) -> list[Array]:
    """If results were too small, the next partition's kernels would read past their ends."""
    for type_, array in zip(part.types, results, strict=True):
        if TensorType.of(array) != (type_ := concrete_type(type_, sizes)) and DATA_DEPENDENT not in type_.shape:
            raise Error(f"{part.backend} gave {TensorType.of(array)} in place of {type_}")
    return [np.require(array, requirements=("C", "A")) for array in results]
