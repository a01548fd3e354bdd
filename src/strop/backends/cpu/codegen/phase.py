"""A phase: one generated function, which the threads run in parts between two barriers."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from strop.artifact.alignment import ALIGNMENT
from strop.backends.cpu.codegen.function import Function, Pointer
from strop.backends.cpu.codegen.packing import Packing
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.target import Target
from strop.ir.graph import Value
from strop.ir.index import Index
from strop.ir.size import ceil_div
from strop.ir.types import I64, U8, Array, DType, TensorType

STATUS_SLOT = 0
"""The entry of the address table in which a run reports what happened: one byte for each member of `Status`."""


class Status(IntEnum):
    INDEX_OUT_OF_RANGE = 0
    WINOGRAD_AVOIDED = 1
    POOLS_BUSY = 2


@dataclass(frozen=True)
class Machine:
    """All that generated code depends on besides the graph and the schedule."""

    target: Target
    threads: int
    fast_math: bool = False


@dataclass(frozen=True)
class Packed:
    """Constant weights as a kernel wants them laid out."""

    weights: Value
    packing: Packing


class Phase(Function):
    """Its signature is (address table, argument numbers, part, scratch), so the code embeds no address.

    Part number `part` of `parts` does its share of the work. Scratch is the running thread's own, and holds garbage.
    """

    def __init__(self, machine: Machine, parts: int) -> None:
        super().__init__(machine.target)
        self.machine, self.parts = machine, parts
        self.arguments: dict[Value | Packed, str] = {}
        self.scratch_bytes = 0
        self._tables: dict[Hashable, Value] = {}

    def source(self) -> str:
        return self.text("ptr %table, ptr %arguments, i64 %part, ptr %scratch")

    def pointer(self, tensor: Value | Packed) -> Pointer:
        """The first element of a tensor, which becomes an argument."""
        if tensor not in self.arguments:
            entry = self.perform(f"getelementptr i64, ptr %arguments, i64 {len(self.arguments)}", True)
            slot = self.perform(f"load i64, ptr {entry}", True)
            entry = self.perform(f"getelementptr i64, ptr %table, i64 {slot}", True)
            self.arguments[tensor] = self.perform(f"load ptr, ptr {entry}", True)
        if isinstance(tensor, Packed):
            return Pointer(self, self.arguments[tensor], tensor.packing.dtype, read_only=True)
        return Pointer(self, self.arguments[tensor], tensor.dtype, read_only=tensor.data is not None)

    def table(self, key: Hashable, make: Callable[[], Array]) -> Value:
        """A small constant that the emitter derives, made once for each key."""
        if key not in self._tables:
            data = make()
            self._tables[key] = Value(TensorType.of(data), data)
        return self._tables[key]

    def scratch(self, dtype: DType, count: int) -> Pointer:
        """Room for `count` elements. A cache line after them may be read."""
        start = self.scratch_bytes
        self.scratch_bytes += ceil_div(count * dtype.itemsize, ALIGNMENT) * ALIGNMENT + ALIGNMENT
        return Pointer(self, self.perform(f"getelementptr i8, ptr %scratch, i64 {start}", True), dtype)

    def report(self, status: Status) -> None:
        (Pointer(self, "%table", U8) + (8 * STATUS_SLOT + status)).store(self.constant(1, U8))

    @property
    def part(self) -> Index:
        """Which of the parts is running."""
        return self.bounded(Vec(self, "%part", I64), self.parts)

    def share(self, count: int, part: Index, parts: int) -> tuple[Vec, Vec]:
        """The range of `count` tasks that falls to `part` of `parts`."""
        return self.index(part * count // parts), self.index((part + 1) * count // parts)

    @contextmanager
    def loop_shared(self, count: int) -> Iterator[Index]:
        """Loop over this part's share of `count` tasks."""
        if self.parts == 1:
            loop = self.loop(count)
        else:
            loop = self.loop_between(*self.share(count, self.part, self.parts), count)
        with loop as task:
            yield task
