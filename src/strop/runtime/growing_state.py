"""Runs a program whose state grows in place, in buffers that have room to spare."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from strop.artifact.program import ProgramData
from strop.ir.concrete import concrete_type
from strop.ir.size import Sizes
from strop.ir.types import Array, Shape
from strop.runtime.cpu.executable import NativeExecutable
from strop.runtime.executable import NO_SIZES, Executable
from strop.runtime.program import Program
from strop.runtime.spans import Spans


class Buffered:
    """A tensor in the first rows of a buffer. It stands for an array between two runs, and `np.asarray` copies it.

    The buffer may be on a device.
    """

    __slots__ = ("buffer", "dtype", "ndim", "shape")

    def __init__(self, buffer: Array, shape: Shape) -> None:
        self.buffer, self.shape, self.dtype, self.ndim = buffer, shape, buffer.dtype, buffer.ndim

    @property
    def view(self) -> Array:
        return np.asarray(self.buffer)[tuple(map(slice, self.shape))]

    def copy(self) -> Array:
        return self.view.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.view, dtype, order="C")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.copy().__reduce__()  # type: ignore[return-value]


class GrowingProgram(Program):
    """A program with state that grows in place.

    Only `run_keeping` leaves the state in its buffers. The other ways to run take and give plain arrays.
    """

    def __init__(self, data: ProgramData, executables: Sequence[Executable]) -> None:
        super().__init__(data, executables)
        self.run = self._run_copying
        # There are few distinct types, so each one's shape is worked out once in a run.
        types = self._types = [*{t for each in data.growing for t in (each.buffer, data.output_types[each.output])}]
        self._buffer_types = [(each.input, types.index(each.buffer)) for each in data.growing]
        self._output_types = [(each.output, types.index(data.output_types[each.output])) for each in data.growing]

    def _run_copying(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> list[Array]:
        return self.run_keeping(inputs, sizes, ())

    def run_into(self, inputs: Sequence[Array], sizes: Sizes, out: Sequence[Array | None]) -> list[Array]:
        return self.run(inputs, sizes)

    def run_keeping(self, inputs: Sequence[Array], sizes: Sizes, kept: Collection[int]) -> list[Array]:
        shapes = self._shapes(sizes)
        arrays = self._in_buffers(inputs, shapes)
        if isinstance(self._whole, NativeExecutable):
            arrays = [*map(np.asarray, arrays)]
            out: list[Array | None] = [None] * len(self.data.output_types)
            for each in self.data.growing:
                out[each.output] = arrays[each.input]
            results = self._whole.run_into(arrays, sizes, out)
        else:
            results = super().run_keeping(arrays, sizes, kept)
        return self._from_buffers(results, shapes, kept)

    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], Spans]:
        shapes = self._shapes(sizes)
        results, spans = super().run_timed([*map(np.asarray, self._in_buffers(inputs, shapes))], sizes)
        return self._from_buffers(results, shapes, ()), spans

    def _shapes(self, sizes: Sizes) -> list[Shape]:
        return [concrete_type(type_, sizes).shape for type_ in self._types]

    def _in_buffers(self, inputs: Sequence[Any], shapes: Sequence[Shape]) -> list[Array]:
        arrays = list(inputs)
        for position, number in self._buffer_types:
            past = arrays[position]
            if not (isinstance(past, Buffered) and past.buffer.shape == shapes[number]):
                moved = Buffered(np.zeros(shapes[number], self._types[number].dtype), past.shape)
                moved.view[...] = past.view if isinstance(past, Buffered) else past
                past = moved
            arrays[position] = past.buffer
        return arrays

    def _from_buffers(self, results: list[Any], shapes: Sequence[Shape], kept: Collection[int]) -> list[Array]:
        for position, number in self._output_types:
            present = Buffered(results[position], shapes[number])
            results[position] = present if position in kept else present.copy()
        return results
