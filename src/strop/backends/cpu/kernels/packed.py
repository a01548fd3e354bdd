"""A dense layer whose weights stay in 2, 4 or 8 bits, with a scale for each block.

For one row it runs at memory speed.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from strop.artifact.schedule import Schedule, Space
from strop.backends.cpu.codegen.block_packing import BlockPacking, FieldPacking
from strop.backends.cpu.codegen.dot import DOTS
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.packed_dots import accumulate_block
from strop.backends.cpu.codegen.packing import fits_bfloat16
from strop.backends.cpu.codegen.phase import Machine, Packed, Phase
from strop.backends.cpu.codegen.sweep import Element, row_major, sweep
from strop.backends.cpu.codegen.tiles import PREFETCH_BYTES, summing_loop
from strop.backends.cpu.codegen.tiling import exact_tiles, overlapping_tiles
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Value
from strop.ir.index import Index, Var, flatten, unflatten, variable, within
from strop.ir.size import bounds, ceil_div, is_open
from strop.ir.types import F32, I8, I16, I32, U8, U16, U32, TensorType
from strop.kernel.fusion import Group
from strop.ops.quantized_dense import QuantizedDense

_BAND = 96
"""About this many rows go through a panel of weights before the next panel is taken."""


@dataclass(frozen=True)
class PackedSchedule(Schedule):
    """How a product with packed weights is tiled. A tile is `rows` by `vectors` of outputs."""

    rows: int
    vectors: int
    threads: int


class PackedFamily(CpuFamily):
    name = "packed"
    operators = (QuantizedDense,)

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        anchor = group.anchor
        if not (anchor and isinstance(anchor.op, QuantizedDense) and anchor.output.dtype == F32):
            return "it is not a dense layer of float32 by packed weights"
        if anchor.op.bits == 16:
            return "its weights are float16, which the convolution's kernel keeps so"
        if any(value.data is None for value in anchor.inputs[1:]) or is_open(anchor.inputs[0].shape[-1]):
            return "its weights are not constant"
        return None if anchor.op.block * anchor.op.bits % 32 == 0 else "its blocks do not fill words of 32 bits"

    @property
    def only_packed(self) -> Collection[Value]:
        return self.anchor.inputs[1:3]

    @cached_property
    def packing_facts(self) -> bool:
        """Whether the scales lose nothing in bfloat16."""
        assert self.anchor.inputs[2].data is not None
        return fits_bfloat16(self.anchor.inputs[2].data)

    @cached_property
    def cycles(self) -> int:
        return self.anchor.macs // (4 * self.machine.target.lanes) + self.anchor.inputs[1].type.nbytes // 16

    def space(self) -> Space[PackedSchedule]:
        rows, vectors = ((6, 4, 2), (2, 1, 4)) if self.machine.target.registers > 16 else ((4, 2, 6), (2, 1, 4))
        default = PackedSchedule(rows[0], vectors[0], self.default_threads)
        options = {"rows": rows, "vectors": vectors, "threads": self.thread_options}
        return Space(default, options, lambda each: each.rows * each.vectors <= self.machine.target.registers * 3 // 4)

    def emit(self, schedule: PackedSchedule) -> list[Phase]:
        phase = Phase(self.machine)
        _Product(phase, self.groups[0], schedule, self.packing_facts).emit()
        return [phase]


class _Product:
    """Each thread puts a band of rows in its scratch, and takes them through its share of the panels.

    If the model asks for 8-bit inputs they are rounded there, and multiplied as integers where the processor can.
    """

    def __init__(self, phase: Phase, group: Group, schedule: PackedSchedule, narrow_scales: bool) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, QuantizedDense)
        self._phase, self._group, self._op, self._sums = phase, group, group.anchor.op, group.anchor.output
        self._x, weights, scales, zero_points = group.anchor.inputs
        op, target, self._lanes = self._op, phase.target, phase.target.lanes
        self._rows, self._outputs = math.prod(self._x.shape[:-1]), weights.shape[0]
        self._blocks, self._columns = ceil_div(self._x.shape[-1], op.block), schedule.vectors * target.lanes
        self._band = ceil_div(self._rows, ceil_div(self._rows, _BAND))
        self._height = min(schedule.rows, bounds(self._rows)[1])
        self._dot = _integer_dot(target.dot, op.bits) if op.int8_input else None
        signed = self._dot == "sdot" and op.bits == 8
        self._weights = phase.pointer(Packed(weights, FieldPacking(op.bits, self._columns, signed)))
        grid = self._outputs, self._blocks
        self._scales = phase.pointer(Packed(scales, BlockPacking(grid, self._columns, U16 if narrow_scales else F32)))
        assert zero_points.data is not None
        # What packing has added to each weight counts as part of its zero point.
        self._raised = (1 << op.bits - 1) * (int(weights.dtype == I8) - signed)
        first = float(zero_points.data.flat[0])
        is_uniform = first.is_integer() and abs(first) < 256 and bool((zero_points.data == first).all())
        self._zero_point = int(first) + self._raised if is_uniform else None
        self._zero_points = (
            None if is_uniform else phase.pointer(Packed(zero_points, BlockPacking(grid, self._columns)))
        )

    def emit(self) -> None:
        phase, count = self._phase, ceil_div(self._outputs, self._columns)
        first, stop = phase.range_of(count, phase.share)
        with phase.when(first < stop), phase.loop(ceil_div(self._rows, _BAND)) as number:
            spare = self._rows - self._band
            top = phase.bounded((phase.index(number) * phase.index(self._band)).min(phase.index(spare)), self._rows)
            inputs = self._prepared(top)
            for panels in exact_tiles(self._outputs, self._columns):
                before = panels.start // self._columns
                with phase.loop_between(
                    (first - before).max(0), (stop - before).min(panels.count), panels.count
                ) as panel:
                    for tiles in overlapping_tiles(self._band, min(self._height, bounds(self._band)[1])):
                        with tiles.loop(phase) as row:
                            rows = [row + i for i in range(tiles.length)]
                            sums = self._tile(inputs, rows, panel + before, ceil_div(panels.length, self._lanes))
                            self._finish(
                                sums, [top + each for each in rows], (panel + before) * self._columns, panels.length
                            )

    def _prepared(self, top: Index) -> list[Pointer]:
        """A band of the input, padded to whole blocks: floats, or bytes with each block's step and sum."""
        phase, x, block = self._phase, self._x, self._op.block
        grid = self._band, self._blocks

        def kept(shape: tuple[int, ...], element: Element, vectors: int = 1) -> Value:
            dtype = element([variable(f"i{axis}", size) for axis, size in enumerate(shape)]).dtype
            tensor = phase.scratch_tensor(TensorType(dtype, shape))
            sweep(phase, shape, element, phase.pointer(tensor), row_major(shape), vectors)
            return tensor

        def given(i: Sequence[Index]) -> Expr:
            guards, row = within(i[1], x.shape[-1]), phase.bounded(phase.index(top), self._rows - self._band + 1) + i[0]
            return expr.where(expr.holds(guards), self._group.read(x, (*unflatten(row, x.shape[:-1]), i[1]), guards), 0)

        def at(tensor: Value, index: Sequence[Index]) -> Expr:
            return expr.load(tensor, flatten(index, (*grid, block)[: len(index)]))

        floats, along = kept((self._band, self._blocks * block), given), variable("along", block)
        if not self._op.int8_input:
            return [phase.pointer(floats)]
        steps = kept(grid, lambda i: expr.reduce("max", (along,), abs(at(floats, (*i, along)))) / 127)

        def rounded(i: Sequence[Index]) -> Expr:
            step = at(steps, i[:2])
            return expr.apply("rint", at(floats, i) / expr.where(step.equals(0), 1, step))

        if not self._dot:
            return [phase.pointer(kept((*grid, block), lambda i: rounded(i) * at(steps, i[:2])))]
        whole = kept((*grid, block), lambda i: rounded(i).cast(I32).cast(I8))
        factor = 1 if self._zero_point is None else -self._zero_point
        sums = kept(grid, lambda i: expr.reduce("add", (along,), at(whole, (*i, along)).cast(I32)) * factor)
        return [*map(phase.pointer, (whole, steps, sums))]

    def _tile(self, inputs: list[Pointer], rows: list[Index], panel: Index, vectors: int) -> list[Vec]:
        """The sums, as [row][vector]."""
        phase, op, lanes = self._phase, self._op, self._lanes
        starts, words = range(0, vectors * lanes, lanes), op.block * op.bits // 32
        totals = [phase.constant(0, F32, lanes)] * (len(rows) * vectors)
        with phase.loop(self._blocks, totals) as block:
            number = panel * self._blocks + block
            weights = (self._weights + number * (words * self._columns)).pinned()
            places = [row * self._blocks + block for row in rows]
            table = self._zero_points and self._zero_points + number * self._columns
            zero_points = [(table + start).load(lanes) + self._raised if table else None for start in starts]
            x = [(inputs[0] + place * op.block).pinned() for place in places]
            if self._dot:
                sums = self._integer_block(
                    x, weights, starts, [(inputs[2] + place).load() for place in places], zero_points
                )
            else:
                sums = self._float_block(x, weights, starts, zero_points)
            scales = [(self._scales + number * self._columns + start).load(lanes) for start in starts]
            scales = [each if each.dtype == F32 else (each.cast(U32) << 16).bitcast(F32) for each in scales]
            for i, (place, scale) in enumerate(itertools.product(places, scales)):
                totals[i] = sums[i].multiply_add(scale * (inputs[1] + place).load() if self._dot else scale, totals[i])
        return totals

    def _words(self, weights: Pointer, starts: range, word: Index) -> list[Vec]:
        at = weights + word * self._columns
        for line in range(0, len(starts) * self._lanes, 16):
            (at + (line + PREFETCH_BYTES // 4)).prefetch(nearest=True)
        return [(at + start).load(self._lanes) for start in starts]

    def _float_block(
        self, x: list[Pointer], weights: Pointer, starts: range, zero_points: Sequence[Vec | None]
    ) -> list[Vec]:
        phase, bits, fields = self._phase, self._op.bits, 32 // self._op.bits
        sums = [phase.constant(0, F32, self._lanes)] * (len(x) * len(starts))
        with summing_loop(phase, self._op.block // fields, fields, sums) as word:
            words = self._words(weights, starts, word)
            for number in range(fields):
                shift = 8 * (number % 4) + bits * (number // 4)
                levels = [((each >> shift) & (1 << bits) - 1).cast(I32).cast(F32) for each in words]
                real = [
                    level - (zero or self._zero_point or 0) for level, zero in zip(levels, zero_points, strict=True)
                ]
                for i, (row, weight) in enumerate(itertools.product(x, real)):
                    sums[i] = weight.multiply_add((row + word * fields + number).load(), sums[i])
        return sums

    def _integer_block(
        self, x: list[Pointer], weights: Pointer, starts: range, x_sums: list[Vec], zero_points: Sequence[Vec | None]
    ) -> list[Vec]:
        """`x_sums` are the sums of each row's block, times minus the zero point if all weights have one."""
        phase, bits, lanes = self._phase, self._op.bits, self._lanes
        words, is_uniform = self._op.block * bits // 32, self._zero_point is not None
        sums = [total.splat(lanes) if is_uniform else phase.constant(0, I32, lanes) for total in x_sums for _ in starts]
        if self._dot == "sdot":
            accumulate_block(phase, sums, x, partial(self._words, weights, starts), words, bits)
        else:
            self._accumulate_on_x86(sums, x, weights, starts, words)
        floats = [total.cast(F32) for total in sums]
        for i, (x_sum, zero) in enumerate(itertools.product(x_sums, zero_points)):
            floats[i] = floats[i] - zero * x_sum.cast(F32) if zero else floats[i]
        return floats

    def _accumulate_on_x86(
        self, sums: list[Vec], x: list[Pointer], weights: Pointer, starts: range, words: int
    ) -> None:
        phase, bits, lanes, fields = self._phase, self._op.bits, self._lanes, 8 // self._op.bits
        unroll = math.gcd(words, 8 // fields)  # 16 bits hold the sum of eight pairs of products of nibbles
        with phase.loop(words // unroll, sums) as step:
            pairs: list[Vec | None] = [None] * len(sums)
            for word in (step * unroll + i for i in range(unroll)):
                loaded = self._words(weights, starts, word)
                for field in range(fields):
                    mask = 0x01010101 * ((1 << bits) - 1)
                    levels = [((each >> bits * field) & mask if fields > 1 else each).bitcast(U8) for each in loaded]
                    for i, (row, level) in enumerate(itertools.product(x, levels)):
                        four = (row + (word * fields + field) * 4).pinned(I32).load().splat(lanes).bitcast(I8)
                        if self._dot == "pmaddubsw":
                            product, earlier = _byte_pairs(level, four), pairs[i]
                            pairs[i] = product if earlier is None else _opaque(earlier + product)
                        else:
                            sums[i] = DOTS[self._dot or ""].apply(sums[i], level, four)
            for i, pair in enumerate(pairs):
                if pair is not None:
                    sums[i] = DOTS["pmaddwd"].apply(sums[i], pair, phase.constant(1, I16, 2 * lanes))

    def _finish(self, sums: list[Vec], rows: list[Index], left: Index, count: int) -> None:
        phase, total = self._phase, expr.argument("sum", F32)
        i, j = Var("row", self._rows), Var("column", self._outputs)
        result = self._group.epilogue((*unflatten(Index.of(i), self._x.shape[:-1]), Index.of(j)), total)
        for value, (row, start) in zip(sums, itertools.product(rows, range(0, count, self._lanes)), strict=True):
            row, width = phase.bounded(phase.index(row), self._rows), min(self._lanes, count - start)
            lowering = Lowering(phase, {i: row, j: left + start + lane(width)}, {total: value.lanes(0, width)})
            (phase.pointer(self._group.output) + row * self._outputs + left + start).store(
                lowering.value(result).splat(width)
            )


def _integer_dot(dot: str, bits: int) -> str | None:
    """The instruction for unsigned weights times signed bytes. x86's older one saturates on whole bytes."""
    return {"vpdpbusd": dot, "sdot": dot, "smmla": "sdot", "pmaddwd": "pmaddubsw" if bits < 8 else None}.get(dot)


def _byte_pairs(unsigned: Vec, signed: Vec) -> Vec:
    name = {32: "x86.avx2.pmadd.ub.sw", 64: "x86.avx512.pmaddubs.w.512"}[unsigned.width]
    return unsigned.bitcast(I16).call(name, unsigned, signed)


def _opaque(x: Vec) -> Vec:
    """Keeps LLVM from regrouping a chain of additions, for which it would run out of registers."""
    return x.derive(f"freeze {x}")
