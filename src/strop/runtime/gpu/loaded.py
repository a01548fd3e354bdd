"""A GPU partition on a device: its kernels, its constants, and the memory that its runs use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from strop.artifact.gpu import Fault, GpuPartition, GpuTensor
from strop.errors import INDEX_OUT_OF_RANGE, Error
from strop.ir.size import Dim, evaluated
from strop.ir.types import I32, U32, Array, TensorType
from strop.runtime.gpu.drivers import fork
from strop.runtime.gpu.drivers.protocol import Buffer, Device, Launch, Queue, out_of_memory

_SMALLEST_BUFFER = 16
"""A guarded load reads a tensor's first bytes where it has nothing to read, even if the tensor is empty."""
_LARGEST_BUFFER = 1 << 30
"""Kernels index in 32 bits. The compiler checks fixed sizes; open ones are checked here, as if elements were bytes."""
_MOST_RECORDINGS = 64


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


class Workspace:
    """A queue, with a buffer of each of `capacities` for the tensors of a run, and the recordings that use them."""

    def __init__(self, partition: GpuPartition, device: Device, capacities: Mapping[int, int]) -> None:
        self.capacities, self.queue = capacities, device.queue()
        self.recordings: dict[tuple[int, ...], Recording] = {}
        outer = {partition.sizes, partition.faults, *(each.buffer for each in (*partition.inputs, *partition.outputs))}
        try:
            with self.queue:
                self.ports = {number: self.queue.port(size) for number, size in capacities.items() if number in outer}
                self.buffers: dict[int, Buffer] = {
                    number: self.ports[number].buffer if number in outer else self.queue.allocate(size)
                    for number, size in capacities.items()
                }
                if partition.faults is not None:
                    self.ports[partition.faults].send(np.zeros(len(Fault), U32))
                    self.queue.finish()
        except BaseException:
            self.queue.close()
            raise


class Loaded:
    """Not for use by two threads at once. Call `resize`, and then the methods of a run within `with self.queue`."""

    def __init__(self, partition: GpuPartition, device: Device) -> None:
        _check_target(partition, device)
        self.partition, self.device = partition, device
        constants = {number: b.data for number, b in enumerate(partition.buffers) if b.data is not None}
        self._free_bytes = device.memory_bytes - sum(data.nbytes for data in constants.values())
        self._block_counts = list(dict.fromkeys(launch.blocks for launch in partition.launches))
        self._capacities(dict.fromkeys(partition.dims, 0))
        self._handles: list[Any] = device.load(partition)
        self._workspace: Workspace | None = None
        self._sizes: Mapping[Dim, int] | None = None
        self._uploads = device.queue()
        fork.abandon_in_children(self)
        try:
            with self._uploads:
                self._constants = {number: self._uploads.constant(data) for number, data in constants.items()}
            if not partition.dims:
                self.resize({})
        except BaseException:
            self.close()
            raise

    def _capacities(self, *runs: Mapping[Dim, int]) -> dict[int, int]:
        """The bytes that each buffer without constants needs for any of `runs`."""
        needed = {
            number: max(_SMALLEST_BUFFER, *(evaluated(size, sizes) for size in buffer.sizes for sizes in runs))
            for number, buffer in enumerate(self.partition.buffers)
            if buffer.data is None
        }
        if sum(needed.values()) > self._free_bytes:
            raise out_of_memory(self.device)
        return needed

    def resize(self, sizes: Mapping[Dim, int]) -> None:
        """Get ready for runs with these sizes. Memory and recordings are made a little larger, to serve others too."""
        if sizes == self._sizes:
            return
        self._sizes, partition = None, self.partition
        roomy = {dim: _rounded_up(sizes[dim]) for dim in partition.dims}
        workspace = self._workspace_for(sizes, roomy)
        self.queue, self.ports = workspace.queue, workspace.ports
        # A kernel with open sizes works out how many blocks it needs, and any further ones end at once.
        counts = tuple(max(evaluated(count, sizes), evaluated(count, roomy), 1) for count in self._block_counts)
        if counts not in workspace.recordings:
            blocks, buffers = dict(zip(self._block_counts, counts, strict=True)), workspace.buffers | self._constants
            launches = [
                Launch(launch.function, handle, blocks[launch.blocks], [buffers[n] for n in launch.arguments])
                for launch, handle in zip(partition.launches, self._handles, strict=True)
            ]
            workspace.recordings[counts] = Recording(self.queue, launches)
        self.recording = workspace.recordings[counts]
        self.inputs, self.outputs = _sized(partition.inputs, sizes), _sized(partition.outputs, sizes)
        if partition.sizes is not None:
            with self.queue:
                self.ports[partition.sizes].send(np.array([sizes[dim] for dim in partition.dims], I32))
        self._sizes = dict(sizes)

    def _workspace_for(self, sizes: Mapping[Dim, int], roomy: Mapping[Dim, int]) -> Workspace:
        needed, old = self._capacities(sizes), self._workspace
        if sizes and max(needed.values()) > _LARGEST_BUFFER:
            given = ", ".join(f"{dim}={sizes[dim]}" for dim in self.partition.dims)
            raise Error(f"with {given}, a tensor is over 1 GiB, too large for GpuAcc; fix the shape with shapes=")
        if old and len(old.recordings) < _MOST_RECORDINGS and all(old.capacities[n] >= needed[n] for n in needed):
            return old
        capacities = self._capacities(sizes, roomy)
        if old:
            capacities = {number: max(size, old.capacities[number]) for number, size in capacities.items()}
            self._workspace = None
            old.queue.close()
        self._workspace = Workspace(self.partition, self.device, capacities)
        return self._workspace

    @property
    def arena_bytes(self) -> int:
        """The memory that is held for tensors between steps."""
        held = self._workspace
        return sum(size for number, size in held.capacities.items() if number not in held.ports) if held else 0

    def send(self, inputs: Sequence[Array]) -> None:
        for tensor, array in zip(self.inputs, inputs, strict=True):
            self.ports[tensor.buffer].send(np.asarray(array, tensor.stored, "C"))

    def request(self, tensors: Sequence[GpuTensor]) -> None:
        for tensor in tensors:
            self.ports[tensor.buffer].request(tensor.type.size * tensor.stored.itemsize)

    def finish(self) -> bool:
        """Wait for the run. Returns whether every value fitted float16, and raises if an index was out of range."""
        if self.partition.faults is None:
            self.queue.finish()
            return True
        port = self.ports[self.partition.faults]
        port.request(len(Fault) * U32.itemsize)
        self.queue.finish()
        if not (faults := port.received().view(U32)).any():
            return True
        port.send(np.zeros_like(faults))
        self.queue.finish()
        if faults[Fault.INDEX]:
            raise Error(INDEX_OUT_OF_RANGE)
        return False

    def received(self, tensors: Sequence[GpuTensor]) -> list[Array]:
        arrays = ((self.ports[tensor.buffer].received().view(tensor.stored), tensor.type) for tensor in tensors)
        return [array.reshape(type_.shape).astype(type_.dtype, copy=False) for array, type_ in arrays]

    def close(self) -> None:
        if self._workspace:
            self._workspace.queue.close()
        self._uploads.close()


def _rounded_up(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    step = 1 << max(size.bit_length() - 2, 0)
    return size + -size % step


def _sized(tensors: Sequence[GpuTensor], sizes: Mapping[Dim, int]) -> list[GpuTensor]:
    types = (TensorType(tensor.type.dtype, tuple(evaluated(n, sizes) for n in tensor.type.shape)) for tensor in tensors)
    return [
        GpuTensor(tensor.name, type_, tensor.stored, tensor.buffer)
        for tensor, type_ in zip(tensors, types, strict=True)
    ]


def _check_target(partition: GpuPartition, device: Device) -> None:
    """Code suits any device that has the features which it was written for, and at least its limits."""
    wanted, found = partition.target, device.target
    limits = ("max_threads", "local_bytes", "max_arguments")
    lacks = [name for name in limits if getattr(wanted, name) > getattr(found, name)]
    same = replace(wanted, compute_units=found.compute_units, **{name: getattr(found, name) for name in limits})
    if lacks := lacks + [name for name, value in vars(same).items() if value != getattr(found, name)]:
        facts = ", ".join(f"{name} {getattr(wanted, name)}, not {getattr(found, name)}" for name in lacks)
        raise Error(f"the model was compiled for another GPU than {device.name} ({facts}); compile it again here")
