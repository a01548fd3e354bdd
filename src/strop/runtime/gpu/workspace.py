"""The device memory that a partition's runs use, and the recorded launches that are tied to it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any
from weakref import WeakSet

import numpy as np

from strop.artifact.gpu import Fault, GpuPartition
from strop.errors import Error
from strop.ir.types import U32, Array, TensorType
from strop.runtime.gpu.drivers.protocol import Buffer, Device, Launch, Port, Queue


class Recording:
    """All of a partition's launches, with given buffers and numbers of blocks."""

    def __init__(self, queue: Queue, launches: Sequence[Launch]) -> None:
        self._queue, self.launches = queue, launches

    @cached_property
    def replay(self) -> Callable[[], None]:
        return self._queue.record(self.launches)

    @cached_property
    def profile(self) -> Callable[[], list[tuple[int, int]]]:
        return self._queue.profiler(self.launches)


class Resident:
    """An output that stays in its port, so that a later run can take it as an input without a copy.

    It moves to the host if anything asks for its contents, or before the port is written again.
    """

    def __init__(self, type_: TensorType, port: Port, queue: Queue, turn: AbstractContextManager[Any]) -> None:
        self.shape, self.dtype, self.ndim = type_.shape, type_.dtype, len(type_.shape)
        self.port: Port | None = port
        self.type, self.queue, self._turn = type_, queue, turn
        self._array: Array | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with self._turn:
            if self._array is None:
                if self.port is None:
                    raise Error("the session's state was lost with its GPU; call reset_state")
                with self.queue:
                    self.port.request(self.type.nbytes)
                    self.queue.finish()
                    self._array = self.port.received().view(self.dtype).reshape(self.shape)
        return np.array(self._array, dtype, copy=copy)

    def copy(self) -> Array:
        return np.array(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    def leave_port(self) -> None:
        try:
            np.asarray(self)
        finally:
            self.port = None


class Workspace:
    """A queue, with a buffer of each of `capacities` for the tensors of a run, and the recordings that use them."""

    def __init__(self, partition: GpuPartition, device: Device, capacities: Mapping[int, int]) -> None:
        self.capacities, self.queue = dict(capacities), device.queue()
        self.recordings: dict[tuple[object, ...], Recording] = {}
        self.residents: WeakSet[Resident] = WeakSet()
        outer = {partition.sizes, partition.faults, *(each.buffer for each in (*partition.inputs, *partition.outputs))}
        try:
            with self.queue:
                self.ports = {number: self.queue.port(size) for number, size in capacities.items() if number in outer}
                self._inner = {n: self.queue.allocate(size) for n, size in capacities.items() if n not in outer}
                if partition.faults is not None:
                    self.ports[partition.faults].send(np.zeros(len(Fault), U32))
                    self.queue.finish()
        except BaseException:
            self.queue.close()
            raise

    @property
    def buffers(self) -> dict[int, Buffer]:
        return self._inner | {number: port.buffer for number, port in self.ports.items()}

    def swap(self, one: int, other: int) -> None:
        """Exchange the ports of two buffers."""
        self.ports[one], self.ports[other] = self.ports[other], self.ports[one]
        self.capacities[one], self.capacities[other] = self.capacities[other], self.capacities[one]

    def take_residents(self, old: "Workspace") -> None:
        """Copy them over from a workspace whose buffers are no larger."""
        ports = {port: self.ports[number] for number, port in old.ports.items()}
        moving = [(resident, resident.port) for resident in old.residents if resident.port]
        with self.queue:
            for resident, port in moving:
                self.queue.copy(ports[port].buffer, port.buffer, resident.type.nbytes)
            self.queue.finish()
        for resident, port in moving:
            resident.port, resident.queue = ports[port], self.queue
        self.residents, old.residents = old.residents, WeakSet()

    def close(self) -> None:
        for resident in list(self.residents):
            with suppress(Error):
                resident.leave_port()
        self.queue.close()
