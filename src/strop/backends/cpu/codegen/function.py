"""Writes one function of LLVM IR as text: loops, branches and memory, addressed by Index expressions."""

import itertools
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from strop.backends.cpu.armv7.intrinsics import with_armv7_intrinsics
from strop.backends.cpu.codegen.vector import Vec, constant, element_type, vector_type
from strop.backends.cpu.target import Target
from strop.ir.index import Atom, Computed, Index, Modulo, Quotient, Var
from strop.ir.size import Size, is_open, surely, terms_of
from strop.ir.types import BOOL, F16, I64, U8, U32, DType

Bound = Vec | int
_NAME = re.compile(r"%v\d+")
_LONG_LOOP_LINES = 200
"""LLVM's strength reduction takes a seventh of its time on loops this long, and on x86-64 makes them no faster."""


@dataclass(frozen=True, slots=True)
class Pointer:
    """The address of element `offset` of the array at `base`."""

    function: "Function"
    base: str
    dtype: DType
    offset: Index = Index()  # noqa: RUF009 - immutable
    read_only: bool = False

    def __add__(self, elements: Index | int) -> "Pointer":
        return Pointer(self.function, self.base, self.dtype, self.offset + elements, self.read_only)

    def at(self, elements: Vec) -> "Pointer":
        """Further on by a scalar that is not negative."""
        return self + self.function.bounded(elements, 2**31)

    def __str__(self) -> str:
        """The constant part is added last, where it folds into the instruction's displacement."""
        address, element = self.base, f"i{8 * self.dtype.itemsize}"
        displacement = terms_of(self.offset.offset).get((), 0)
        if not self.offset.is_constant:
            distance = self.function.index(self.offset - displacement)
            address = self.function.compute(f"getelementptr {element}, ptr {address}, {distance}")
        if displacement:
            address = self.function.compute(f"getelementptr {element}, ptr {address}, i64 {displacement}")
        return f"ptr {address}"

    def pinned(self, dtype: DType | None = None) -> "Pointer":
        """The same address, computed here and not again inside the loops that follow."""
        return Pointer(self.function, str(self)[4:], self.dtype if dtype is None else dtype, Index(), self.read_only)

    def or_else(self, condition: Vec, other: "Pointer") -> "Pointer":
        """This address if `condition` holds, otherwise `other`."""
        return Pointer(self.function, self.function.compute(f"select {condition}, {self}, {other}"), self.dtype)

    def differs_from(self, other: "Pointer") -> Vec:
        return Vec(self.function, self.function.compute(f"icmp ne {self}, {str(other)[4:]}"), BOOL, 1)

    def load(self, width: int = 1, anew: bool = False) -> Vec:
        """With `anew`, even if a register holds the value already."""
        stored = U8 if self.dtype == BOOL else self.dtype
        emit = self.function.compute if self.read_only and not anew else self.function.perform
        name = emit(f"load {'volatile ' * anew}{vector_type(stored, width)}, {self}, align 1")
        return Vec(self.function, name, stored, width).cast(self.dtype)

    def store(self, value: Vec) -> None:
        self.function.write(f"store {value.cast(U8) if value.dtype == BOOL else value}, {self}, align 1")

    def load_pointer(self, dtype: DType) -> "Pointer":
        return Pointer(self.function, self.function.perform(f"load ptr, {self}"), dtype)

    def store_pointer(self, pointer: "Pointer") -> None:
        self.function.write(f"store {pointer}, {self}")

    def prefetch(self, nearest: bool = False) -> None:
        """Start fetching this line into the second-level cache, or the `nearest`. The address need not be valid."""
        self.function.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.function.write(f"call void @llvm.prefetch.p0({self}, i32 0, i32 {2 + nearest}, i32 1)")


class Function:
    """A function under construction. Identical pure instructions are written once in each scope."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._known: ChainMap[str, str] = ChainMap()
        self._variables: dict[Var, Vec] = {}
        self._numbers = itertools.count()
        self._block = "entry"

    def text(self, parameters: str) -> str:
        """A large frame touches each page of the stack itself, since Windows grows a stack one page at a time."""
        vector_bits = 32 * self.target.lanes
        attributes = {
            "min-legal-vector-width": vector_bits,
            "prefer-vector-width": vector_bits,
            "tune-cpu": self.target.cpu,
            "probe-stack": "inline-asm",
            "no-jump-tables": "true",
        }
        listed = " ".join(f'"{name}"="{value}"' for name, value in attributes.items())
        header = f"define {self.target.calling_convention} void @function({parameters}) nounwind noredzone {listed} {{"
        return self.definition(header, "ret void")

    def definition(self, header: str, last: str) -> str:
        text = "\n".join([header, "entry:", *self._entry, *self._lines, last, "}", *self._declarations, ""])
        return with_armv7_intrinsics(text) if self.target.architecture == "arm" else text

    def declare(self, declaration: str) -> None:
        self._declarations[declaration] = None

    def write(self, instruction: str) -> None:
        self._lines.append(instruction)

    def perform(self, instruction: str, at_entry: bool = False) -> str:
        """Append an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        (self._entry if at_entry else self._lines).append(f"{name} = {instruction}")
        return name

    def compute(self, instruction: str) -> str:
        for scope in self._known.maps:
            if instruction in scope:
                return scope[instruction]
        name = self._known[instruction] = self.perform(instruction)
        return name

    def constant(self, value: float, dtype: DType = I64, width: int = 1) -> Vec:
        return constant(self, value, dtype).splat(width)

    def settle(self, values: Sequence[Vec]) -> None:
        """On Arm, have these vectors computed before any later load. It costs no instruction.

        Left alone, LLVM starts all the work of an unrolled loop early, and spills what it then has to hold.
        """
        if "neon" not in self.target.features:
            return
        held = [(x, 8 if x.dtype == F16 else 4) for x in values if x.width > 1 and not x.is_literal]
        pieces = [x.lanes(at, lanes) for x, lanes in held for at in range(0, x.width, lanes)]
        if pieces:
            constraints, operands = ",".join("w" * len(pieces)), ", ".join(map(str, pieces))
            self.write(f'call void asm sideeffect "", "{constraints}"({operands})')

    def free_vector_registers(self) -> None:
        """On x86-64, let no value stay in a vector register past this point. It is loaded again where it is needed.

        Left alone, LLVM may keep an epilogue's constants in registers, and spill the sums of the loop before it.
        """
        if self.target.architecture == "x86_64":
            clobbered = ",".join(f"~{{xmm{number}}}" for number in range(self.target.registers))
            self.write(f'call void asm sideeffect "", "{clobbered}"()')

    def local(self, dtype: DType, count: int = 1) -> Pointer:
        """A small array on the stack."""
        return Pointer(self, self.perform(f"alloca [{count} x {element_type(dtype)}], align 8", True), dtype)

    def variable(self, first_value: int) -> Pointer:
        """An int64 on the stack, which has this value when the function is called."""
        place = self.local(I64)
        self._entry.append(f"store i64 {first_value}, {place}")
        return place

    def bounded(self, value: Vec, extent: int) -> Index:
        """A scalar that lies in [0, extent), as an index."""
        variable = Var(f"k{next(self._numbers)}", extent)
        self._variables[variable] = value.cast(I64)
        return Index.of(variable)

    def index(self, index: Index | Bound) -> Vec:
        """The value of an index over this function's variables, as an int64."""
        if not isinstance(index, Index):
            return index if isinstance(index, Vec) else self._number(index)
        total = None
        for atom, factor in index.terms:
            term = self._atom(atom) if factor == 1 else self._atom(atom) * self._number(factor)
            total = term if total is None else total + term
        if total is None:
            return self._number(index.offset)
        return total if index.offset == 0 else total + self._number(index.offset)

    def _number(self, number: int) -> Vec:
        """Sizes that differ by a constant or a factor share one argument."""
        if not isinstance(number, Size):
            return self.constant(number)
        constant = number.terms.get((), 0)
        factor = math.gcd(*terms_of(number - constant).values())
        value = self.size((number - constant) // factor)
        value = value if factor == 1 else value * factor
        return value + constant if constant else value

    def size(self, size: int) -> Vec:
        """The value of an open size."""
        raise NotImplementedError("only a phase is given sizes")

    def _atom(self, atom: Atom) -> Vec:
        assert not isinstance(atom, Computed), "computed indices are resolved by the lowering"
        return self._variables[atom] if isinstance(atom, Var) else divided(self, atom, self.index(atom.of))

    def _label(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextmanager
    def when(self, condition: Vec, carried: list[Vec] | None = None) -> Iterator[None]:
        """Run the body only if `condition` holds. The body may update `carried` in place."""
        number, before, initial = next(self._numbers), self._block, list(carried or ())
        self.write(f"br {condition}, label %then{number}, label %after{number}")
        self._label(f"then{number}")
        with self._scope():
            yield
        self.write(f"br label %after{number}")
        inside = self._block
        self._label(f"after{number}")
        for i, old in enumerate(initial):
            assert carried is not None
            choices = f"[{old.name}, %{before}], [{carried[i].name}, %{inside}]"
            carried[i] = Vec(self, self.perform(f"phi {old.type} {choices}"), old.dtype, old.width)

    @contextmanager
    def once(self) -> Iterator[None]:
        """Run the body only the first time that a call of the function gets here."""
        done = self.variable(0)
        with self.when(done.load().equals(0)):
            done.store(self.constant(1))
            yield

    @contextmanager
    def repeat(self, carried: list[Vec]) -> Iterator[list[Vec]]:
        """Run the body, then again while the condition that it appends to the yielded list holds.

        The body updates `carried` in place; each pass sees the values of the one before.
        """
        number, before, initial = next(self._numbers), self._block, list(carried)
        self.write(f"br label %loop{number}")
        self._label(f"loop{number}")
        first_phi = len(self._lines)
        carried[:] = [Vec(self, self.perform(f"phi {v.type}"), v.dtype, v.width) for v in initial]
        condition: list[Vec] = []
        with self._scope():
            yield condition
        for i, (start, latest) in enumerate(zip(initial, carried, strict=True)):
            self._lines[first_phi + i] += f" [{start.name}, %{before}], [{latest.name}, %{self._block}]"
        self.write(f"br {condition[0]}, label %loop{number}, label %done{number}")
        self._label(f"done{number}")

    @contextmanager
    def loop_while(self, holds: Callable[[], Vec], carried: list[Vec]) -> Iterator[None]:
        """Run the body for as long as `holds()`. The body updates `carried` in place."""
        with self.when(holds(), carried), self.repeat(carried) as again:
            yield
            again.append(holds())

    @contextmanager
    def loop(self, count: int, carried: list[Vec] | None = None) -> Iterator[Index]:
        """Count from 0 to `count`, which is open or at least 1. The body updates `carried` in place."""
        assert is_open(count) or count >= 1
        if count == 1:
            yield Index()
        elif is_open(count):
            with self.loop_between(0, count, count, carried) as i:
                yield i
        else:
            with self._counting(self.constant(0), self.constant(count), count, carried) as i:
                yield i

    @contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[list[Index]]:
        """A loop for each axis, one inside the other."""
        with ExitStack() as stack:
            yield [stack.enter_context(self.loop(count)) for count in shape]

    @contextmanager
    def loop_between(self, start: Bound, stop: Bound, extent: int, carried: list[Vec] | None = None) -> Iterator[Index]:
        """Count from `start` to `stop`, a possibly empty range within [0, extent)."""
        first, end = self.index(start), self.index(stop)
        with self.when(first < end, carried), self._counting(first, end, extent, carried) as i:
            yield i

    @contextmanager
    def _counting(self, first: Vec, end: Vec, extent: int, carried: list[Vec] | None) -> Iterator[Index]:
        carried = [] if carried is None else carried
        first, end = first.cast(self.target.word), end.cast(self.target.word)
        state = [first, *carried]
        with self.repeat(state) as condition:
            counter, carried[:] = state[0], state[1:]
            copy, first_line = counter.derive(f"add {counter}, 0"), len(self._lines) - 1
            yield self.bounded(copy, extent)
            is_long = not carried and len(self._lines) - first_line > _LONG_LOOP_LINES
            if is_long and self.target.architecture == "x86_64":
                self._lines[first_line] = f"{copy.name} = xor {counter}, 0"  # hides it from strength reduction
            state[:] = [counter.derive(f"add nuw nsw {counter}, 1"), *carried]
            condition.append(state[0].binary("ne", end))

    @contextmanager
    def loop_hoisting(self, count: int) -> Iterator[Index]:
        """As `loop`, with the pure instructions that no pass changes moved ahead of it."""
        start = len(self._lines)
        with self.loop(count) as i:
            yield i
            pure = set(self._known.maps[0].values())
        if count == 1:
            return
        ahead, inside, changing = [], [], set[str]()
        for line in self._lines[start:]:
            name, _, instruction = line.partition(" = ")
            if name in pure and changing.isdisjoint(_NAME.findall(instruction)):
                ahead.append(line)
            else:
                inside.append(line)
                changing.add(name)
        self._lines[start:] = ahead + inside

    def tile_start(self, tile: Index, size: int, total: int) -> Index:
        """Where tile number `tile` starts. The last is moved back to end at `total`, so it overlaps the one before."""
        if surely(tile.high * size + size <= total):
            return tile * size
        if not tile.terms:
            return Index((), total - size)
        return self.bounded(self.index(tile * size).min(self.index(total - size)), total - size + 1)

    def all_of(self, guards: Sequence[Index]) -> Vec:
        """Whether every guard is at least zero."""
        result = self.constant(True, BOOL)
        for i, guard in enumerate(guards):
            result = result & (self.index(guard) >= 0) if i else self.index(guard) >= 0
        return result


def divided(function: Function, atom: Quotient | Modulo, dividend: Vec) -> Vec:
    """The value of a quotient or remainder, given that of its dividend."""
    if is_open(atom.by, atom.of.low, atom.of.high):
        by = function.index(atom.by).cast(dividend.dtype)
        by = by.max(1) if is_open(atom.by) else by
        if surely(atom.of.low >= 0):  # no position in a tensor is past 32 bits
            return dividend.cast(U32).binary("rem" if isinstance(atom, Modulo) else "div", by.cast(U32)).cast(by.dtype)
        quotient = (dividend < 0).select(dividend - by + 1, dividend) // by
        return dividend - quotient * by if isinstance(atom, Modulo) else quotient
    lift = max(0, -(atom.of.low // atom.by))
    positive = dividend + lift * atom.by if lift else dividend
    if atom.of.high + lift * atom.by < 2**32:
        positive = positive.cast(U32)
    if isinstance(atom, Modulo):
        return positive.binary("rem", atom.by).cast(dividend.dtype)
    quotient = (positive // atom.by).cast(dividend.dtype)
    return quotient - lift if lift else quotient
