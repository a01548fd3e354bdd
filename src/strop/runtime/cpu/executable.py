"""Runs a partition's native code, in one call that releases the GIL."""

import ctypes
import logging
import math
import struct
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import starmap

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.artifact.native import Job, NativeCode, Register, Status
from strop.errors import (
    BOX_TOO_LARGE,
    ENDLESS_LOOP,
    FLOAT16_OVERFLOW,
    INDEX_OUT_OF_RANGE,
    Error,
    Float16Overflow,
    Unavailable,
)
from strop.ir.concrete import concrete_type
from strop.ir.size import Sizes
from strop.ir.types import I64, Array, DType, Shape
from strop.runtime.cpu.driver import Driver, load_driver
from strop.runtime.cpu.host import why_not_runnable
from strop.runtime.cpu.library import Library
from strop.runtime.cpu.pool import POOLS
from strop.runtime.executable import NO_SIZES, StoredExecutable
from strop.runtime.spans import Spans, TickSpans

logger = logging.getLogger(__name__)

_ARRAYS_OFFSET = 8 * Register.ARRAYS
_MOST_SPARE_BYTES = 256 << 20
_STATUS, _POOLS = int(Register.STATUS), int(Job.POOLS)


class _Workspace:
    """The arena and the scratch of one run. Nothing in it outlasts the run, so all programs of a process share them."""

    def __init__(self, size: int, may_grow: bool = False) -> None:
        """Room to grow costs only addresses until it is used, and spares a larger run from touching all pages anew."""
        try:
            self._memory = aligned_empty(size + min(3 * size, _MOST_SPARE_BYTES) * may_grow)
        except MemoryError:
            self._memory = aligned_empty(size)
        self.size = self._memory.size
        self.address = self._memory.ctypes.data


_idle_workspaces: list[_Workspace] = []
_NO_WORKSPACE = _Workspace(0)


class _Frame:
    """The registers and the job of one run. They are set for `sizes` and for the workspace at `placed`."""

    def __init__(self, code: NativeCode, driver: Driver, image: int, threads: int) -> None:
        self._code, self._driver, self._threads = code, driver, threads
        registers = code.registers.copy()
        registers[Register.SELF] = registers.ctypes.data
        registers[list(code.constants)] = [constant.array.ctypes.data for constant in code.constants.values()]
        self.times = np.zeros(code.steps + 1, I64)
        job = np.zeros(len(Job), I64)
        job[[Job.INSTRUCTIONS, Job.IMAGE]] = code.instructions.ctypes.data, image
        job[[Job.REGISTERS, Job.TASK, Job.CLOCK]] = registers.ctypes.data, driver.task, driver.clock
        self.job, self.registers, self.address = job.data, registers.data, ctypes.c_void_p(job.ctypes.data)
        # Outputs are often of a few types, whose shapes are then worked out once each.
        self._types = list(dict.fromkeys([*code.stored, *(view.type for view in code.views or ())]))
        self._stored_types = [*map(self._types.index, code.stored)]
        self._views = [(view.array, self._types.index(view.type), view.copied) for view in code.views or ()]
        self.sizes: Sizes | None = None
        self.placed = self.workspace_bytes = self.stored_bytes = 0
        self.stored: list[tuple[Shape, DType]] = []
        self.views: list[tuple[int, Shape, bool]] = []

    def lay_out(self, sizes: Sizes, workspace: int) -> None:
        code, job, registers, earlier = self._code, self.job, self.registers, self.sizes
        self.sizes = None
        for dim, register in code.dims.items():
            registers[register] = sizes[dim]
        registers[Register.WORKSPACE] = workspace
        job[Job.START], job[Job.NUMPY_ARRAYS], job[Job.POOLS] = code.sizing, 0, 0
        self._driver.run(self.address)
        job[Job.START], job[Job.NUMPY_ARRAYS] = code.running, code.inputs + len(code.stored)
        self.workspace_bytes = registers[Register.ARENA_BYTES] + self._threads * registers[Register.SCRATCH_BYTES]
        if earlier is not sizes:
            shapes = [concrete_type(type_, sizes).shape for type_ in self._types]
            types = [(shape, type_.dtype) for shape, type_ in zip(shapes, self._types, strict=True)]
            nbytes = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
            self.stored = [*map(types.__getitem__, self._stored_types)]
            self.stored_bytes = sum(map(nbytes.__getitem__, self._stored_types))
            self.views = [(array, shapes[number], copied) for array, number, copied in self._views]
        self.sizes, self.placed = sizes, workspace


def _are_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


class NativeExecutable(StoredExecutable):
    """A partition of native code.

    The code is loaded for the first run, so that code for another machine can be held and saved.
    """

    code: NativeCode
    may_share_memory = False
    """Whether an output may be a view of an input or of another output."""

    def __init__(self, code: NativeCode, threads: int) -> None:
        self.code, self.threads = code, threads if code.most_threads > 1 else 1
        self._set_arrays = struct.Struct(f"{code.inputs + len(code.stored)}Q").pack_into
        self._idle: list[_Frame] = []
        self._library: list[Library] = []
        self._told_of_winograd = False

    @cached_property
    def _driver(self) -> Driver:
        if reason := why_not_runnable(self.code.platform):
            raise Unavailable(reason)
        return load_driver(self.code.driver)

    def _new_frame(self) -> _Frame:
        driver, loaded = self._driver, self._library
        if not loaded:  # if two threads get here at once, both libraries are kept
            loaded.append(Library([self.code.image]))
        return _Frame(self.code, driver, loaded[0].address(self.code.image), self.threads)

    def _laid_out(self, sizes: Sizes) -> _Frame:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        if frame.sizes is not sizes:
            frame.lay_out(sizes, frame.placed)
        return frame

    @property
    def arena_bytes(self) -> int:
        """At the typical value of any open dimension."""
        frame = self._laid_out({dim: dim.typical for dim in self.code.dims})
        return int(frame.registers[Register.ARENA_BYTES])

    @cached_property
    def _weight_bytes(self) -> int:
        return sum(constant.array.nbytes for constant in set(self.code.constants.values()))

    def planned_bytes(self, sizes: Sizes) -> tuple[int, int]:
        frame = self._laid_out(sizes)
        needed = frame.workspace_bytes + frame.stored_bytes
        self._idle.append(frame)
        return self._weight_bytes, needed

    def run(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> list[Array]:
        frame = self._laid_out(sizes)
        return self._run(frame, inputs, sizes, [*starmap(np.empty, frame.stored)])

    def run_into(self, inputs: Sequence[Array], sizes: Sizes, out: Sequence[Array | None]) -> list[Array]:
        code, frame = self.code, self._laid_out(sizes)
        if code.views:
            pairs = zip(code.views, out, strict=True)
            given = {view.array - code.inputs: array for view, array in pairs if not view.copied}
            out = [*map(given.get, range(len(frame.stored)))]
        stored = [np.empty(*type_) if array is None else array for array, type_ in zip(out, frame.stored, strict=True)]
        return self._run(frame, inputs, sizes, stored)

    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], Spans]:
        frame, ticks = self._laid_out(sizes), list[bytes]()
        frame.times.fill(0)
        outputs = self._run(frame, inputs, sizes, [*starmap(np.empty, frame.stored)], ticks)
        return outputs, TickSpans(ticks[0], self._driver.nanoseconds_per_tick)

    def _run(
        self,
        frame: _Frame,
        inputs: Sequence[Array],
        sizes: Sizes,
        stored: list[Array],
        ticks: list[bytes] | None = None,
    ) -> list[Array]:
        """A frame or a workspace that an exception leaves half set is dropped, not used again."""
        try:
            workspace = _idle_workspaces.pop()
        except IndexError:
            workspace = _NO_WORKSPACE
        if workspace.size < frame.workspace_bytes:
            del workspace  # first, so that the two are never held together
            workspace = _Workspace(frame.workspace_bytes, may_grow=bool(sizes))
        if workspace.address != frame.placed:
            frame.lay_out(sizes, workspace.address)
        self._set_arrays(frame.registers, _ARRAYS_OFFSET, *map(id, inputs), *map(id, stored))
        driver = self._driver
        if self.threads > 1:
            frame.job[_POOLS] = POOLS.first(self.threads, driver)
        if ticks is None:
            driver.run(frame.address)
        else:
            frame.job[Job.TIMES] = frame.times.ctypes.data
            driver.run(frame.address)
            frame.job[Job.TIMES] = 0
            ticks.append(frame.times.tobytes())
        status, views = frame.registers[_STATUS], frame.views
        if workspace.size:
            _idle_workspaces.append(workspace)
        self._idle.append(frame)
        if status:
            self._act_on(status.to_bytes(8, "little"))
        if (watched := self.code.watched) and not _are_finite(stored[i] for i in watched) and _are_finite(inputs):
            raise Float16Overflow(FLOAT16_OVERFLOW)
        if not views:
            return stored
        arrays = [*inputs, *stored]
        if self.may_share_memory:
            return [arrays[i].reshape(shape) for i, shape, _ in views]
        return [arrays[i].reshape(shape).copy() if copied else arrays[i].reshape(shape) for i, shape, copied in views]

    def _act_on(self, status: bytes) -> None:
        if status[Status.FLOAT16_OVERFLOW]:  # first, since it may have caused the others
            raise Float16Overflow(FLOAT16_OVERFLOW)
        if status[Status.INDEX_OUT_OF_RANGE]:
            raise Error(INDEX_OUT_OF_RANGE)
        if status[Status.BOX_TOO_LARGE]:
            raise Error(BOX_TOO_LARGE)
        if status[Status.ENDLESS_LOOP]:
            raise Error(ENDLESS_LOOP)
        if status[Status.POOLS_BUSY]:
            POOLS.grow(self.threads, self._driver)
        if status[Status.WINOGRAD_AVOIDED] and not self._told_of_winograd:
            self._told_of_winograd = True
            logger.info("some tiles of a 3x3 convolution span too wide a range for Winograd, and take the slower way")

    def close(self) -> None:
        """Code and constants go with this object, which a run in progress keeps alive."""
        self._idle.clear()
        _idle_workspaces.clear()
