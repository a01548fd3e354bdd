"""A GPU partition on a device: its kernels, its constants, and the memory that its runs use."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from strop.artifact.constants import Constant
from strop.artifact.gpu import MOST_ELEMENTS, Fault, GpuPartition, GpuTensor
from strop.errors import INDEX_OUT_OF_RANGE, Error
from strop.ir.concrete import concrete_type
from strop.ir.size import Sizes, evaluated
from strop.ir.types import I32, U32, Array, TensorType
from strop.runtime.gpu.drivers import fork
from strop.runtime.gpu.drivers.protocol import Device, Launch, Upload, out_of_memory
from strop.runtime.gpu.workspace import Recording, Resident, Workspace

T = TypeVar("T", bound=Hashable)

_SMALLEST_BUFFER = 16
"""A guarded load reads a tensor's first bytes where it has nothing to read, even if the tensor is empty."""
_MOST_RECORDINGS = 128


class Loaded:
    """A partition on a device, for one thread at a time.

    Call `resize`, and then the methods of a run within `with self.queue`.
    """

    def __init__(self, partition: GpuPartition, device: Device) -> None:
        self.partition, self.device = partition, device
        constants = {number: each.constant for number, each in enumerate(partition.buffers) if each.constant}
        self._free_bytes = device.memory_bytes - sum(constant.array.nbytes for constant in constants.values())
        self._block_counts = list(dict.fromkeys(launch.blocks for launch in partition.launches))
        # A model has few distinct sizes, so each is evaluated once in a run.
        varying = {number: each.sizes for number, each in enumerate(partition.buffers) if not each.constant}
        self._buffer_sizes, kinds = _distinct(varying.values())
        self._buffer_kinds = dict(zip(varying, kinds, strict=True))
        self._tensors = [*partition.inputs, *partition.outputs]
        self._positions_by_type: dict[TensorType, list[int]] = {}
        for position, tensor in enumerate(self._tensors):
            self._positions_by_type.setdefault(tensor.type, []).append(position)
        self._capacities(dict.fromkeys(partition.dims, 0))
        self._handles: list[Any] = device.load(partition)
        self._workspace: Workspace | None = None
        self._sizes: Sizes | None = None
        fork.abandon_in_children(self)
        self._constants = _uploaded(constants, device)
        if not partition.dims:
            self.resize({})

    def _capacities(self, *runs: Sizes) -> dict[int, int]:
        """The bytes that each buffer without constants needs for any of `runs`."""
        most = [
            max(_SMALLEST_BUFFER, *(evaluated(n, run) for n in sizes for run in runs)) for sizes in self._buffer_sizes
        ]
        needed = {number: most[kind] for number, kind in self._buffer_kinds.items()}
        if sum(needed.values()) > self._free_bytes:
            raise out_of_memory(self.device)
        return needed

    def resize(self, sizes: Sizes) -> None:
        """Get ready for runs with these sizes. Memory and recordings are made a little larger, to serve others too."""
        if self._sizes is not None and (not self.partition.dims or sizes == self._sizes):
            return
        self._sizes, partition = None, self.partition
        roomy = {dim: _rounded_up(sizes[dim]) for dim in partition.dims}
        workspace = self._workspace_for(sizes, roomy)
        self.queue, self.ports = workspace.queue, workspace.ports
        # A kernel with open sizes works out how many blocks it needs, and any further ones end at once.
        counts = tuple(max(evaluated(count, sizes), evaluated(count, roomy), 1) for count in self._block_counts)
        if (key := (*counts, *self.ports.values())) not in workspace.recordings:
            blocks, buffers = (
                dict(zip(self._block_counts, counts, strict=True)),
                workspace.buffers | {number: upload.buffer for number, upload in self._constants.items()},
            )
            launches = [
                Launch(
                    launch.function,
                    handle,
                    blocks[launch.blocks],
                    [buffers[number] for number in launch.arguments],
                    [(buffers[number], size, pixels) for number, size, pixels in launch.images],
                )
                for launch, handle in zip(partition.launches, self._handles, strict=True)
            ]
            workspace.recordings[key] = Recording(self.queue, launches)
        self.recording = workspace.recordings[key]
        tensors = list(self._tensors)
        for type_, positions in self._positions_by_type.items():
            if (concrete := concrete_type(type_, sizes)) != tensors[positions[0]].type:
                for position in positions:
                    old = tensors[position]
                    tensors[position] = GpuTensor(old.name, concrete, old.stored, old.buffer)
        self._tensors = tensors
        self.inputs, self.outputs = tensors[: len(partition.inputs)], tensors[len(partition.inputs) :]
        if partition.sizes is not None:
            with self.queue:
                self.ports[partition.sizes].send(np.array([sizes[dim] for dim in partition.dims], I32))
        self._sizes = dict(sizes)

    def _workspace_for(self, sizes: Sizes, roomy: Sizes) -> Workspace:
        needed, old = self._capacities(sizes), self._workspace
        if any(evaluated(count, sizes) > MOST_ELEMENTS for count in self.partition.open_counts):
            given = ", ".join(f"{dim} = {sizes[dim]}" for dim in self.partition.dims)
            raise Error(f"with {given}, a tensor has more than GpuAcc's {MOST_ELEMENTS} elements; use smaller inputs")
        if old and len(old.recordings) < _MOST_RECORDINGS and all(old.capacities[n] >= needed[n] for n in needed):
            return old
        capacities = self._capacities(sizes, roomy)
        if old:
            capacities = {number: max(size, old.capacities[number]) for number, size in capacities.items()}
        if old and not old.residents:  # its memory is freed first
            old.close()
            old = self._workspace = None
        self._workspace = Workspace(self.partition, self.device, capacities)
        if old:
            with closing(old):
                self._workspace.take_residents(old)
        return self._workspace

    @property
    def arena_bytes(self) -> int:
        """The memory that is held for tensors between steps."""
        held = self._workspace
        return sum(size for number, size in held.capacities.items() if number not in held.ports) if held else 0

    def send(self, inputs: Sequence[Array | Resident]) -> None:
        """Put the inputs in their ports, after moving out any resident tensor that the run would overwrite."""
        assert self._workspace is not None
        given = {self.ports[tensor.buffer]: x for tensor, x in zip(self.inputs, inputs, strict=True)}
        if residents := list(self._workspace.residents):
            written = {self.ports[tensor.buffer] for tensor in self.outputs} - set(given)
            for resident in residents:
                if resident.port and (resident.port in written or given[resident.port] is not resident):
                    resident.leave_port()
        for tensor, (port, x) in zip(self.inputs, given.items(), strict=True):
            if not (isinstance(x, Resident) and x.port is port):
                port.send(np.asarray(x, tensor.stored, "C"))

    def adopt(self, inputs: Sequence[Array | Resident]) -> None:
        """Before `resize`: an input that lies in an output's port trades ports with that output."""
        if workspace := self._workspace:
            outputs = {workspace.ports[tensor.buffer]: tensor.buffer for tensor in self.partition.outputs}
            for tensor, x in zip(self.partition.inputs, inputs, strict=True):
                if isinstance(x, Resident) and x.port and outputs.get(x.port, tensor.buffer) != tensor.buffer:
                    workspace.swap(tensor.buffer, outputs.pop(x.port))
                    self._sizes = None

    def resident(self, tensor: GpuTensor, turn: AbstractContextManager[Any]) -> Resident:
        """An output of the last run, left where it is. `turn` keeps runs away while it is fetched."""
        assert self._workspace is not None
        self._workspace.residents.add(kept := Resident(tensor.type, self.ports[tensor.buffer], self.queue, turn))
        return kept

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
            self._workspace.close()
        self._constants = {}


_uploads: WeakValueDictionary[tuple[str, bytes], Upload] = WeakValueDictionary()


def _uploaded(constants: Mapping[int, Constant], device: Device) -> dict[int, Upload]:
    """A device holds each constant once, however many programs use it."""
    found = {}
    with closing(device.queue()) as queue, queue:
        for number, constant in constants.items():
            key = device.address, constant.key
            found[number] = _uploads[key] = _uploads.get(key) or queue.upload(constant.array)
    return found


def _rounded_up(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    step = 1 << max(size.bit_length() - 2, 0)
    return size + -size % step


def _distinct(things: Iterable[T]) -> tuple[list[T], list[int]]:
    """Each different thing once, and for each of `things` its position among those."""
    positions: dict[T, int] = {}
    kinds = [positions.setdefault(thing, len(positions)) for thing in things]
    return list(positions), kinds
