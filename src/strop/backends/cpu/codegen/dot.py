"""The one dot-accumulate primitive, with a lowering for each instruction set.

It adds, for a tile of pixels and a panel of output channels, the products of a few consecutive inputs.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from strop.backends.cpu.codegen.function import Function, Pointer
from strop.backends.cpu.codegen.packing import BF16
from strop.backends.cpu.codegen.paired import accumulate_paired, paired_dot
from strop.backends.cpu.codegen.vector import Vec, concatenate
from strop.backends.cpu.target import Target
from strop.ir.size import ceil_div
from strop.ir.types import F16, F32, I8, I16, I32, I64, U8, U32, DType


@dataclass(frozen=True)
class Instruction:
    """A dot-product instruction. Each lane of the sums takes `depth` products. A vector of sums holds `pixels` pixels.

    `cost` is its time as a multiple of a float multiply-add's.
    """

    activations: DType
    weights: DType
    sums: DType
    depth: int
    apply: Callable[[Vec, Vec, Vec], Vec]
    spare_registers: int = 0
    pixels: int = 1
    cost: float = 1


def _bits(x: Vec) -> int:
    return 8 * x.dtype.itemsize * x.width


def _pmaddwd(sums: Vec, x: Vec, w: Vec) -> Vec:
    name = {256: "x86.avx2.pmadd.wd", 512: "x86.avx512.pmaddw.d.512"}[_bits(x)]
    return sums + sums.call(name, x, w)


def _bf16(sums: Vec, x: Vec, w: Vec) -> Vec:
    halves = f"<{x.width} x bfloat>"
    operands = [f"{halves} {x.writer.compute(f'bitcast {value} to {halves}')}" for value in (x, w)]
    return sums.call(f"x86.avx512bf16.dpbf16ps.{_bits(x)}", sums, *operands)


def _widened_halves(halves: Vec) -> Vec:
    return halves.cast(F32)


def _widened_bfloats(bits: Vec) -> Vec:
    return (bits.cast(U32) << 16).bitcast(F32)


WIDENINGS = {"fma of bfloat16": _widened_bfloats, "fma of float16": _widened_halves}
"""How the dot products of floats that are stored in 16 bits make float32 of them."""

DOTS = {
    "fma": Instruction(F32, F32, F32, 1, lambda sums, x, w: w.multiply_add(x, sums)),
    "fma of bfloat16": Instruction(F32, BF16, F32, 1, lambda sums, x, w: _widened_bfloats(w).multiply_add(x, sums)),
    "fma of float16": Instruction(F32, F16, F32, 1, lambda sums, x, w: _widened_halves(w).multiply_add(x, sums)),
    "fma in float16": Instruction(F16, F16, F16, 1, lambda sums, x, w: w.multiply_add(x, sums)),
    "bf16": Instruction(BF16, BF16, F32, 2, _bf16),
    "vpdpbusd": Instruction(U8, I8, I32, 4, lambda s, x, w: s.call(f"x86.avx512.vpdpbusd.{_bits(x)}", s, x, w)),
    "vpdpwssd": Instruction(I16, I16, I32, 2, lambda s, x, w: s.call(f"x86.avx512.vpdpwssd.{_bits(x)}", s, x, w)),
    "pmaddwd": Instruction(I16, I16, I32, 2, _pmaddwd, spare_registers=1, cost=1.7),
    "pmaddwd of bytes": Instruction(I16, I8, I32, 2, lambda s, x, w: _pmaddwd(s, x, w.cast(I16)), 1, cost=1.7),
    "sdot": Instruction(I8, I8, I32, 4, lambda s, x, w: s.call("aarch64.neon.sdot.v4i32.v16i8", s, w, x)),
    "smmla": Instruction(I8, I8, I32, 8, lambda s, x, w: s.call("aarch64.neon.smmla.v4i32.v16i8", s, x, w), pixels=2),
    "paired": Instruction(I8, I8, I32, 4, paired_dot, cost=4),
    "widening": Instruction(I16, I16, I32, 1, lambda s, x, w: s + w.cast(I32) * x.cast(I32), spare_registers=2),
}


def sixteen_bit_dot(target: Target) -> str:
    """The dot product for integers that do not fit a byte."""
    return {"vpdpbusd": "vpdpwssd", "pmaddwd": "pmaddwd"}.get(target.dot, "widening")


@dataclass(frozen=True)
class Dot:
    """How a tile uses a dot-product instruction.

    With a `fold` above 1, that many adjacent lanes share an output channel, so that few channels fill a vector.
    """

    target: Target
    name: str
    fold: int = 1

    @functools.cached_property
    def instruction(self) -> Instruction:
        return DOTS[self.name]

    @functools.cached_property
    def depth(self) -> int:
        """The inputs taken in one step."""
        return self.instruction.depth * self.fold

    @functools.cached_property
    def width(self) -> int:
        """The elements in one vector of sums."""
        return self.target.lanes_of(self.instruction.sums)

    @functools.cached_property
    def lanes(self) -> int:
        """The output channels in one vector."""
        return self.width // self.fold // self.instruction.pixels

    @functools.cached_property
    def steps_per_load(self) -> int:
        """AArch64 multiplies by one element of a register, so one load of activations serves several steps."""
        is_arm = "neon" in self.target.features
        loaded = 8 if self.target.architecture == "arm" and self.name != "paired" else 16  # ARMv7 has half registers
        return max(loaded // (self.depth * self.instruction.activations.itemsize), 1) if is_arm else 1

    @functools.cached_property
    def unrolls(self) -> bool:
        """Where a step ends in a plain addition, LLVM regroups those of several steps, and runs out of registers."""
        return not self.instruction.spare_registers

    @functools.cached_property
    def starts_from_bias(self) -> bool:
        return self.fold == 1

    def variants(self) -> list["Dot"]:
        return [replace(self, fold=fold) for fold in (1, 2, 4) if fold == 1 or self.target.lanes // fold >= 4]

    def widths(self, columns: int) -> list[int]:
        """The lanes of each vector of sums for `columns` output channels. Half a 512-bit vector may cost half."""
        full, count = self.width, ceil_div(columns, self.lanes)
        halved = full == 16 and self.fold == 1 and 0 < columns % full <= 8
        return [full] * (count - 1) + [full // 2 if halved else full]

    def rows(self, pixels: int) -> int:
        """The vectors of sums for each vector of weights."""
        return ceil_div(pixels, self.instruction.pixels)

    def fits(self, pixels: int, vectors: int, spare: int = 0) -> bool:
        """Whether a tile stays in registers."""
        rows = self.rows(pixels)
        if self.name == "paired":  # two registers of inputs for each row, and some for weights and products
            spare += 4 if self.target.architecture == "arm" else 9
            return rows * (vectors + 2) + spare <= self.target.registers
        activations = rows if "neon" in self.target.features else 1
        activations *= 3 if self.name == "smmla" else 1  # two pixels, and the vector that they are zipped into
        weights = vectors if rows > 1 else 1
        spare += self.instruction.spare_registers + (self.target.name == "portable" and self.name.startswith("fma"))
        return rows * vectors + weights + activations + spare <= self.target.registers

    def first_sums(self, function: Function, pixels: int, columns: int, bias: Pointer | None) -> list[Vec]:
        """[row][vector]. On Arm, each row loads the bias anew: a copy between registers would take a vector pipe."""
        places = list(enumerate(self.widths(columns))) * self.rows(pixels)
        if bias is None:
            return [function.constant(0, self.instruction.sums, width) for _, width in places]
        if self.instruction.pixels == 2:
            return [(bias + v * self.lanes).load(2).shuffle([0, 1, 0, 1]) for v, _ in places]
        return [(bias + v * self.lanes).load(width, anew="neon" in self.target.features) for v, width in places]

    def accumulate(self, sums: list[Vec], pixels: Sequence[Pointer], weights: Pointer, steps: int) -> None:
        """Take `steps` steps. `sums` is [row][vector]; `weights` is [step][vector][lane][depth]."""
        if self.name == "paired":
            accumulate_paired(sums, pixels, weights, steps)
            return
        vectors, size = len(sums) // self.rows(len(pixels)), self.lanes * self.depth
        step = 0
        while step < steps:
            count = min(self.steps_per_load, 1 << (steps - step).bit_length() - 1)
            skipped = int(count == 1 < self.steps_per_load and step > 0)  # LLVM would load a lone element by ld1r
            step, count = step - skipped, count + skipped
            loaded: dict[int, Vec] = {}
            for element in range(skipped, count):
                start = weights + (step + element) * vectors * size
                columns = [(start + v * size).load(size * sums[v].width // self.width) for v in range(vectors)]
                for row in range(self.rows(len(pixels))):
                    if row not in loaded:
                        loaded[row] = self._load(pixels, row, step, count)
                    x = self._spread(loaded[row], element)
                    # A half vector goes first: as the last use of x it would take over x's register, and spill.
                    for v, column in reversed(list(enumerate(columns, row * vectors))):
                        sums[v] = self.instruction.apply(sums[v], x.lanes(0, column.width), column)
            step += count
            if step < steps:
                weights.function.settle(sums)

    def _load(self, pixels: Sequence[Pointer], row: int, step: int, count: int) -> Vec:
        if self.instruction.pixels == 2:
            pair = (pixels[min(2 * row + i, len(pixels) - 1)] + step * self.depth for i in (0, 1))
            return concatenate([pixel.pinned(I64).load(count) for pixel in pair])
        pointer = pixels[row] + step * self.depth
        if self.instruction.depth == 1:
            return pointer.load(count * self.fold)
        return pointer.pinned(I32).load(count * self.fold)

    def _spread(self, loaded: Vec, element: int) -> Vec:
        """One step's activations, repeated for every output channel."""
        if self.instruction.pixels == 2:
            return loaded.shuffle([element, loaded.width // 2 + element]).bitcast(I8)
        if self.fold == 2:
            return loaded.bitcast(I64).splat(self.lanes).bitcast(self.instruction.activations)
        repeated = loaded.shuffle([element * self.fold + i % self.fold for i in range(self.width)])
        return repeated if self.instruction.depth == 1 else repeated.bitcast(self.instruction.activations)

    def total(self, sums: Sequence[Vec], pixels: int, pixel: int, start: int, count: int) -> Vec:
        """The finished sums of `count` output channels of one pixel, from channel `start` of the panel."""
        vectors = len(sums) // self.rows(pixels)
        row, half = divmod(pixel, self.instruction.pixels)
        first, stop = start // self.lanes, ceil_div(start + count, self.lanes)
        joined = concatenate(sums[row * vectors + first : row * vectors + stop])
        if self.instruction.pixels == 2:
            return joined.shuffle([4 * (i // 2) + 2 * half + i % 2 for i in range(count)])
        parts = [joined.shuffle(range(i, count * self.fold, self.fold)) for i in range(self.fold)]
        return functools.reduce(Vec.__add__, parts)
