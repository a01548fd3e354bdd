"""What running a GPU partition needs from a driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from strop.artifact.gpu import GpuFunction, GpuPartition, GpuTarget
from strop.errors import Error, ScheduleRefused
from strop.ir.types import Array

Buffer = Any
"""A driver's own handle to device memory."""


class BlockTooLarge(ScheduleRefused):
    """A kernel's own limit on threads, which is known only once it is built, is below what it needs."""


class BadImage(Error):
    """The driver does not accept some machine code."""


@dataclass(frozen=True)
class Launch:
    """A kernel's call, with everything resolved. `handle` is what `Device.load` gave for it.

    Each of `images` is a buffer, the bytes of a pixel and the number of pixels.
    """

    function: GpuFunction
    handle: Any
    blocks: int
    arguments: Sequence[Buffer]
    images: Sequence[tuple[Buffer, int, int]] = ()


@dataclass(eq=False)
class Upload:
    """A constant on the device. Unlike a queue's other memory, it is freed when the last reference to it goes."""

    buffer: Buffer
    owner: object = None


class Port(Protocol):
    """Device memory with a fast way to and from the host. Transfers take their turn in the queue."""

    @property
    def buffer(self) -> Buffer: ...

    def send(self, array: Array) -> None:
        """The array may be changed as soon as this returns."""

    def request(self, size: int) -> None:
        """Start bringing the first `size` bytes to the host."""

    def received(self) -> Array:
        """A copy of the bytes requested, once the queue has finished."""


class Queue(Protocol):
    """An ordered stream of work, which owns the memory that it allocates. One thread uses it at a time, within `with`.

    The driver's errors leave the `with` block as strop.Error.
    """

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None: ...

    def allocate(self, size: int) -> Buffer: ...

    def upload(self, array: Array) -> Upload: ...

    def port(self, size: int) -> Port: ...

    def copy(self, to: Buffer, source: Buffer, size: int) -> None: ...

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A call that enqueues all of `launches`."""

    def finish(self) -> None: ...

    def profiler(self, launches: Sequence[Launch]) -> Callable[[], list[tuple[int, int]]]:
        """A call that runs `launches`, and gives each one's start and end in nanoseconds from the first start."""

    def stopwatch(self, launches: Sequence[Launch]) -> Callable[[], float]:
        """A call that runs `launches` several times over, and gives the seconds that one pass takes."""

    def close(self) -> None: ...


class Device(Protocol):
    """One GPU, as its driver offers it. `address` is how a user names it, such as "cuda:0"."""

    address: str
    name: str
    identity: str
    target: GpuTarget
    memory_bytes: int

    def load(self, partition: GpuPartition) -> list[Any]:
        """A handle for each launch's kernel. Raises ScheduleRefused if the device cannot launch one of them."""

    def queue(self) -> Queue: ...


def out_of_memory(device: Device) -> Error:
    return Error(
        f"{device.address} ({device.name}) is out of memory; close other sessions, use smaller shapes or fp16, "
        "or run on CpuAcc"
    )
