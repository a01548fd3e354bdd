"""A phase: one generated function, which the threads run in parts between two barriers."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from strop.artifact.alignment import ALIGNMENT
from strop.artifact.native import Register, Status
from strop.backends.cpu.codegen.float16 import OverflowFlag
from strop.backends.cpu.codegen.function import Function, Pointer
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.target import Target
from strop.ir.expr import Expr
from strop.ir.graph import Value
from strop.ir.index import Index
from strop.ir.size import ceil_div, is_open
from strop.ir.types import I64, U8, Array, DType, TensorType

_WIDENED_LOAD = 512
"""How far a load may read past the elements that it needs, where its tensor goes on."""


@dataclass(frozen=True)
class Machine:
    """All that generated code depends on besides the graph and the schedule.

    `threads` is the count that default schedules are chosen for. The code runs on any.
    """

    target: Target
    threads: int
    fast_math: bool = False


class Layout(Protocol):
    """A way to lay a constant out, as a hashable value."""

    @property
    def dtype(self) -> DType: ...

    def pack(self, weights: Array, /) -> Array: ...


@dataclass(frozen=True)
class Packed:
    """Constant weights as a kernel wants them laid out."""

    weights: Value
    packing: Layout


Argument: TypeAlias = Value | Packed | int
"""What a phase finds in a register: a tensor's address, or an open size."""


@dataclass(frozen=True)
class Share:
    """A thread's share of some work.

    Part number `part` of `parts`. One whose number is `parts` or more gets nothing.
    """

    part: Vec
    parts: Vec


class Phase(Function):
    """A function of a kernel, as it is being written.

    Its signature is (registers, argument numbers, part, parts, scratch), so the code embeds no address.

    Each part does its `share` of the work. Scratch is the running thread's own, and holds garbage.
    The phase is skipped in a run in which its kernel's output is empty, or in which the size `only_if` is zero or less.
    """

    def __init__(self, machine: Machine, only_if: int = 1) -> None:
        super().__init__(machine.target)
        self.machine, self.only_if = machine, only_if
        self.share = Share(Vec(self, "%part", I64), Vec(self, "%parts", I64))
        self.arguments: dict[Argument, str] = {}
        self.scratch_bytes = 0
        self.reaches: dict[tuple[Expr, Index], Array] = {}
        """Bounds on the magnitude of a convolution's sums, one for each value of the index of their channel."""
        self._tables: dict[Hashable, Value] = {}
        self._in_scratch: dict[Value | Packed, Pointer] = {}
        self.watches_overflow = "fullfp16" in machine.target.features
        self._overflow = OverflowFlag(self) if self.watches_overflow else None

    def source(self) -> str:
        if flag := self._overflow:
            self._overflow = None
            with self.when(flag.was_raised()):
                self.report(Status.FLOAT16_OVERFLOW)
        return self.text("ptr %registers, ptr %arguments, i64 %part, i64 %parts, ptr %scratch")

    def _argument(self, argument: Argument, type_: str) -> str:
        if argument not in self.arguments:
            entry = self.perform(f"getelementptr i64, ptr %arguments, i64 {len(self.arguments)}", True)
            number = self.perform(f"load i64, ptr {entry}", True)
            entry = self.perform(f"getelementptr i64, ptr %registers, i64 {number}", True)
            self.arguments[argument] = self.perform(f"load {type_}, ptr {entry}", True)
        return self.arguments[argument]

    def size(self, size: int) -> Vec:
        return Vec(self, self._argument(size, "i64"), I64)

    def pointer(self, tensor: Value | Packed) -> Pointer:
        """The first element of a tensor, which becomes an argument."""
        if tensor in self._in_scratch:
            return self._in_scratch[tensor]
        if isinstance(tensor, Packed):
            return Pointer(self, self._argument(tensor, "ptr"), tensor.packing.dtype, read_only=True)
        return Pointer(self, self._argument(tensor, "ptr"), tensor.dtype, read_only=tensor.data is not None)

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
        offset = self.size(start) if is_open(start) else self.constant(start)
        return Pointer(self, self.perform(f"getelementptr i8, ptr %scratch, {offset}", True), dtype)

    def scratch_tensor(self, type_: TensorType) -> Value:
        """A tensor in scratch, for formulas to load from."""
        tensor = Value(type_)
        self._in_scratch[tensor] = self.scratch(type_.dtype, type_.size)
        return tensor

    def scratch_window(self, tensor: Value, first: Index, count: int) -> None:
        """From here on, scratch holds `count` elements of a tensor from `first`, and no others may be used."""
        self._in_scratch[tensor] = self.scratch(tensor.dtype, count + _WIDENED_LOAD) + first * -1

    def report(self, status: Status) -> None:
        (Pointer(self, "%registers", U8) + (8 * Register.STATUS + status)).store(self.constant(1, U8))

    def range_of(self, count: int, share: Share | None) -> tuple[Vec, Vec]:
        """The tasks, of `count`, that fall to a share. With no share, that is all of them."""
        total = self.index(count)
        if share is None:
            return self.constant(0), total
        first, stop = ((part.min(share.parts) * total) // share.parts for part in (share.part, share.part + 1))
        return first, stop

    @contextmanager
    def loop_shared(self, count: int, share: Share | None) -> Iterator[Index]:
        """Loop over a share of `count` tasks."""
        with self.loop_between(*self.range_of(count, share), count) if share else self.loop(count) as task:
            yield task
