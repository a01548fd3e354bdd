"""Writes the driver's instructions for a partition, and places its tensors in the arena."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from strop.artifact.alignment import ALIGNMENT
from strop.artifact.constants import Constant
from strop.artifact.native import INSTRUCTION_WORDS, Opcode, Register, Status
from strop.ir.size import Dim, Factor, Size, ceil_div, is_open, typical
from strop.ir.types import I64, Array
from strop.plan.memory import lying_below, plan_arena

_DERIVED = {"floor": Opcode.DIVIDE, "min": Opcode.MIN, "max": Opcode.MAX}


@dataclass(eq=False)
class Place:
    """Where a tensor is: the register that holds its address. A view lies within the memory of `base`."""

    register: int
    base: "Place | None" = None

    @property
    def buffer(self) -> "Place":
        return self.base.buffer if self.base else self


class Assembler:
    """Sizes are computed once for each set of dimensions, by the `sizing` instructions. The rest are `running`."""

    def __init__(self, arrays: int) -> None:
        self._registers = [0] * (Register.ARRAYS + arrays)
        self.arrays = [Place(Register.ARRAYS + number) for number in range(arrays)]
        self.dims: dict[Dim, int] = {}
        self.constants: dict[Constant, Place] = {}
        self.image = bytearray()
        self._offsets: dict[bytes, int] = {}
        self._sizing: list[list[int]] = []
        self._running: list[list[int]] = []
        self._arguments: list[int] = []
        self._known: dict[object, int] = {}
        self._in_arena: dict[Place, int] = {}
        self._touched: list[list[Place]] = []
        self._scratch: dict[int, None] = {0: None}
        self.peak_live_bytes = 0

    def register(self, first_value: int = 0) -> int:
        self._registers.append(first_value)
        return len(self._registers) - 1

    def size(self, size: int) -> int:
        """The register that holds a number or an open size."""
        if size not in self._known:
            if isinstance(size, Size):
                terms = [self._product(monomial, coefficient) for monomial, coefficient in size.terms.items()]
                self._known[size] = self._folded(Opcode.ADD, terms)
            else:
                self._known[size] = self.register(size)
        return self._known[size]

    def _product(self, factors: Sequence[Factor], coefficient: int) -> int:
        registers = [*map(self._factor, factors), *[self.size(coefficient)] * (coefficient != 1 or not factors)]
        return self._folded(Opcode.MULTIPLY, registers)

    def _factor(self, factor: Factor) -> int:
        if not isinstance(factor, Dim):
            return self._folded(_DERIVED[factor.kind], [self.size(factor.a), self.size(factor.b)])
        if factor not in self.dims:
            self.dims[factor] = self.register()
        return self.dims[factor]

    def _folded(self, opcode: Opcode, registers: Sequence[int]) -> int:
        result, *others = registers
        for other in others:
            if (key := (opcode, result, other)) not in self._known:
                self._known[key] = self.register()
                self._sizing.append([opcode, self._known[key], result, other])
            result = self._known[key]
        return result

    def constant(self, constant: Constant) -> Place:
        if constant not in self.constants:
            self.constants[constant] = Place(self.register())
        return self.constants[constant]

    def allocate(self, size: int) -> Place:
        """So many bytes in the arena, from the first instruction that touches them to the last."""
        place = Place(self.register())
        self._in_arena[place] = size
        return place

    def view(self, base: Place, number: int, stride: int) -> Place:
        """The memory from `stride` bytes times the register `number` into `base`, as that register is here."""
        place = Place(self.register(), base)
        self.compute(Opcode.MULTIPLY, place.register, number, self.size(stride))
        self.compute(Opcode.ADD, place.register, place.register, base.register)
        return place

    def touch(self, places: Sequence[Place]) -> None:
        self._touched.append([place.buffer for place in places])

    def compute(self, opcode: Opcode, result: int, a: int, b: int) -> None:
        self._running.append([opcode, result, a, b])

    def call(self, code: bytes, arguments: Sequence[Place | int], scratch_bytes: int, worth: int, step: int) -> None:
        """Run a phase. Its arguments are tensors and sizes."""
        if code not in self._offsets:
            self._offsets[code] = len(self.image)
            self.image += code + bytes(-len(code) % ALIGNMENT)
        self._running.append([Opcode.CALL, self._offsets[code], len(self._arguments), self.size(worth), step])
        self._arguments += [each.register if isinstance(each, Place) else self.size(each) for each in arguments]
        self.touch([each for each in arguments if isinstance(each, Place)])
        self._scratch[scratch_bytes] = None

    def copy(self, target: Place, source: Place, size: int) -> None:
        self._running.append([Opcode.COPY, target.register, source.register, self.size(size)])
        self.touch([target, source])

    def load(self, place: Place, size: int) -> int:
        """A register that is now set to the int64 at `place`, or to the unsigned number of fewer bytes."""
        register = self.register()
        address = self._folded(Opcode.ADD, [Register.SELF, self.size(8 * register)])
        self.copy(Place(address), place, size)
        return register

    def flag(self, place: Place) -> int:
        """A register that is now set to the bool at `place`."""
        return self.load(place, 1)

    def fail(self, status: Status) -> None:
        self._running.append([Opcode.FAIL, status])

    @contextmanager
    def unless_less(self, a: int, b: int) -> Iterator[None]:
        """Skip the body if register a is less than register b."""
        self._running.append(jump := [Opcode.JUMP_IF_LESS, 0, a, b])
        yield
        jump[1] = len(self._running)

    @contextmanager
    def loop(self, count: int, going: Place | None = None) -> Iterator[int]:
        """Repeat the body `count` times, or until the bool at `going` is false.

        Gives the register of the count so far.
        """
        number, zero, one = self.register(), self.size(0), self.size(1)
        self.compute(Opcode.ADD, number, zero, zero)
        start, first_step = len(self._running), len(self._touched)
        earlier = {place for places in self._touched for place in places}
        with self.unless_less(self.flag(going) if going else one, one), self.unless_less(self.size(count - 1), number):
            yield number
            self.compute(Opcode.ADD, number, number, one)
            self._running.append([Opcode.JUMP_IF_LESS, start, zero, one])
        # What the body reads from outside itself must last through every pass.
        self.touch([place for places in self._touched[first_step:] for place in places if place in earlier])

    def finish(self) -> tuple[Array, int, int, Array]:
        """The words of the instructions, where the sizing and the running ones start, and the registers."""
        self._place_tensors()
        scratch = [self.size(size + ALIGNMENT) for size in self._scratch if is_open(size)]
        scratch.append(self.size(max(size for size in self._scratch if not is_open(size)) + ALIGNMENT))
        self._sizing.append([Opcode.ADD, Register.SCRATCH_BYTES, self._folded(Opcode.MAX, scratch), self.size(0)])
        words = list(self._arguments)
        starts = []
        for instructions in (self._sizing, self._running):
            starts.append(len(words))
            for opcode, *operands in [*instructions, [int(Opcode.RETURN)]]:
                if opcode == Opcode.JUMP_IF_LESS:
                    operands[0] = starts[-1] + INSTRUCTION_WORDS * operands[0]
                words += [opcode, *operands, *[0] * (INSTRUCTION_WORDS - 1 - len(operands))]
        return np.array(words, I64), starts[0], starts[1], np.array(self._registers, I64)

    def _place_tensors(self) -> None:
        """With open sizes, the plan for typical ones says only which tensor lies on top of which."""
        arena = plan_arena({place: typical(size) for place, size in self._in_arena.items()}, self._touched, ALIGNMENT)
        self.peak_live_bytes = arena.peak_live
        if is_open(*self._in_arena.values()):
            offsets, total = self._stacked(lying_below(arena, self._touched))
        else:
            offsets, total = (
                {place: self.size(offset) for place, offset in arena.offsets.items()},
                self.size(arena.size),
            )
        for place, offset in offsets.items():
            self._sizing.append([Opcode.ADD, place.register, Register.WORKSPACE, offset])
        self._sizing.append([Opcode.ADD, Register.ARENA_BYTES, total, self.size(0)])

    def _stacked(self, below: dict[Place, list[Place]]) -> tuple[dict[Place, int], int]:
        """The register of each tensor's offset, and that of the arena's size."""
        offsets: dict[Place, int] = {}
        ends: dict[Place, int] = {}

        def top(places: Iterable[Place]) -> int:
            return self._folded(Opcode.MAX, sorted({ends[place] for place in places}) or [self.size(0)])

        for place, lower in below.items():
            offsets[place], padded = top(lower), ceil_div(self._in_arena[place], ALIGNMENT) * ALIGNMENT
            ends[place] = self._folded(Opcode.ADD, [offsets[place], self.size(padded)])
        return offsets, top(ends)
