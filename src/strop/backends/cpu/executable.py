"""A compiled partition: its code, constants and memory plan, run by one native call."""

import ctypes
import itertools
import logging
import struct
from collections.abc import Sequence

import numpy as np

from strop.artifact.alignment import ALIGNMENT, aligned_empty
from strop.artifact.step import Step
from strop.backends.cpu.codegen.phase import STATUS_SLOT, Machine, Packed, Status
from strop.backends.cpu.constants import constant_for
from strop.backends.cpu.driver import Job, driver
from strop.backends.cpu.kernel_cache import CompiledPhase
from strop.backends.cpu.pool import POOLS
from strop.errors import Error
from strop.ir.graph import Graph, Value
from strop.ir.types import I64, Array
from strop.kernel.fusion import Fusion
from strop.ops.gather import INDEX_OUT_OF_RANGE
from strop.plan.memory import plan_arena
from strop.runtime.cpu.library import Library
from strop.runtime.spans import Spans, TickSpans

logger = logging.getLogger(__name__)


class _Workspace:
    """The memory of one run in progress. `slots` is the address table."""

    def __init__(self, owner: "CpuExecutable") -> None:
        self.arena = aligned_empty(owner.arena_bytes)
        self.scratch = aligned_empty(owner.scratch_bytes * owner.threads)
        self.table = owner.addresses + owner.in_arena * self.arena.ctypes.data
        self.times = np.zeros(len(owner.phases) + 1, I64)
        self.times_address = self.times.ctypes.data
        fields = {
            Job.PHASES: owner.phases.ctypes.data,
            Job.PHASE_COUNT: len(owner.phases),
            Job.TABLE: self.table.ctypes.data,
            Job.ARRAYS: owner.arrays,
            Job.SCRATCH: self.scratch.ctypes.data,
            Job.SCRATCH_STRIDE: owner.scratch_bytes,
            Job.TASK: driver().task,
        }
        job = np.array([fields.get(field, 0) for field in Job], I64)
        self.job, self.slots, self.address = job.data, self.table.data, ctypes.c_void_p(job.ctypes.data)


class CpuExecutable:
    """The address table holds the status, the inputs, the stored outputs, then constants and the arena."""

    def __init__(
        self, graph: Graph, fusion: Fusion, machine: Machine, kernels: Sequence[tuple[Step, list[CompiledPhase]]]
    ) -> None:
        self.steps = [step for step, _ in kernels]
        self._step_ends = list(itertools.accumulate((len(phases) for _, phases in kernels), initial=0))
        phases = [phase for _, compiled in kernels for phase in compiled]
        homes = [fusion.stored(value) for value in graph.outputs]
        stored = [value for value in dict.fromkeys(homes) if value not in graph.inputs]
        self._stored = [(value.shape, value.dtype) for value in stored]
        external = [*graph.inputs, *stored]
        self._views = None
        if stored != graph.outputs:  # an output that is another's memory, or an input's, is copied
            shared = [home not in stored or home in homes[:i] for i, home in enumerate(homes)]
            views = zip(homes, graph.outputs, shared, strict=True)
            self._views = [(external.index(home), value.shape, copied) for home, value, copied in views]
        self.arrays = len(external)
        self._set_arrays = struct.Struct(f"{self.arrays}Q").pack_into
        slots = self._plan_memory(external, phases)
        self._library = Library([phase.code for phase in phases])
        self._arguments = [np.array([slots[argument] for argument in phase.arguments], I64) for phase in phases]
        rows = zip(phases, self._arguments, strict=True)
        self.phases = np.array([(self._library.address(p.code), a.ctypes.data, p.parts) for p, a in rows], I64)
        self.threads = machine.threads if any(phase.parts > 1 for phase in phases) else 1
        self.scratch_bytes = max((phase.scratch_bytes for phase in phases), default=0) + ALIGNMENT
        self._idle: list[_Workspace] = []
        self._native = driver().run
        self._told_of_winograd = False

    def _plan_memory(self, external: list[Value], phases: Sequence[CompiledPhase]) -> dict[Value | Packed, int]:
        tensors: dict[Value | Packed, None] = dict.fromkeys(external)
        tensors.update((argument, None) for phase in phases for argument in phase.arguments)
        inner = list(tensors)[len(external) :]
        sizes = {t: t.type.nbytes for t in inner if isinstance(t, Value) and t.data is None}
        arena = plan_arena(sizes, [[t for t in p.arguments if isinstance(t, Value)] for p in phases], ALIGNMENT)
        self.arena_bytes, self.peak_live_bytes = arena.size, arena.peak_live
        self._constants = {tensor: constant_for(tensor) for tensor in inner if tensor not in sizes}
        places: dict[object, int] = {tensor: held.array.ctypes.data for tensor, held in self._constants.items()}
        places.update(arena.offsets.items())
        every = [None, *tensors]
        self.addresses = np.array([places.get(tensor, 0) for tensor in every], I64)
        self.in_arena = np.array([tensor in sizes for tensor in every], I64)
        return {tensor: slot for slot, tensor in enumerate(tensors, STATUS_SLOT + 1)}

    def _take_workspace(self) -> _Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return _Workspace(self)

    def run(self, inputs: Sequence[Array], workspace: _Workspace | None = None) -> list[Array]:
        space = workspace or self._take_workspace()
        outputs = [np.empty(shape, dtype) for shape, dtype in self._stored]
        self._set_arrays(space.slots, 8, *map(id, inputs), *map(id, outputs))
        if self.threads > 1:
            space.job[Job.POOLS] = POOLS.first(self.threads)
        self._native(space.address)
        status = space.slots[STATUS_SLOT]
        if workspace is None:
            self._idle.append(space)
        if status:
            self._act_on(status.to_bytes(8, "little"))
        if self._views is None:
            return outputs
        arrays = [*inputs, *outputs]
        return [
            arrays[i].reshape(shape).copy() if copied else arrays[i].reshape(shape) for i, shape, copied in self._views
        ]

    def _act_on(self, status: bytes) -> None:
        if status[Status.INDEX_OUT_OF_RANGE]:
            raise Error(INDEX_OUT_OF_RANGE)
        if status[Status.POOLS_BUSY]:
            POOLS.grow(self.threads)
        if status[Status.WINOGRAD_AVOIDED] and not self._told_of_winograd:
            self._told_of_winograd = True
            logger.info("some tiles of a 3x3 convolution span too wide a range for Winograd, and take the slower way")

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], Spans]:
        space = self._take_workspace()
        space.job[Job.TIMES] = space.times_address
        outputs = self.run(inputs, space)
        space.job[Job.TIMES] = 0
        spans = TickSpans(space.times.tobytes(), self._step_ends, driver().nanoseconds_per_tick)
        self._idle.append(space)
        return outputs, spans

    def close(self) -> None:
        """Code and constants go with this object, which a run in progress keeps alive."""
        self._idle.clear()
