"""Dense layers whose weights stay packed in 2, 4 or 8 bits. A team of threads shares the sums of a few outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from strop.artifact.schedule import Schedule, Space
from strop.backends.gpu.families.family import GpuFamily, GpuSettings, best_first
from strop.backends.gpu.render.kernel import KernelWriter, Team
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Node, Value
from strop.ir.index import Index, unflatten, within
from strop.ir.size import ceil_div, typical
from strop.ir.types import F32, I8
from strop.kernel.fusion import Group
from strop.ops.quantized_dense import QuantizedDense

_TWO_TO_23 = 0x4B000000
"""A small integer in the low bits of this float is added to it. That is cheaper than a conversion."""


@dataclass(frozen=True)
class PackedSchedule(Schedule):
    """`split` of the block's `threads` share `rows` by `columns` sums, and each reads `words` of a row at a time."""

    rows: int
    columns: int
    words: int
    split: int
    threads: int


class GpuPacked(GpuFamily):
    """One dense layer of packed weights, with its epilogue."""

    name = "packed"

    def __init__(self, groups: Sequence[Group], settings: GpuSettings) -> None:
        super().__init__(groups, settings)
        anchor = groups[0].anchor
        assert anchor is not None and isinstance(anchor.op, QuantizedDense)
        self.op, (self.x, self.weights, self.scales, self.zero_points) = anchor.op, anchor.inputs
        self.rows, self.outputs = math.prod(self.x.shape[:-1]), self.weights.shape[0]
        self.row_words, self.block_words = self.weights.shape[1] // 4, self.op.block * self.op.bits // 32

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        match group.anchor:
            case Node(QuantizedDense()):
                return None
        return "it has no packed weights"

    def ignores_values_of(self, constant: Value) -> bool:
        anchor = self.groups[0].anchor
        return super().ignores_values_of(constant) or (anchor is not None and constant in anchor.inputs)

    def space(self) -> Space[PackedSchedule]:
        target, sizes = self.target, self.target.block_sizes(32, 64, 128, 256)
        rows = [n for n in (1, 2, 4, 8) if n < 2 * typical(self.rows)]
        words = [n for n in (1, 2, 4) if self.block_words % n == 0 and n * 32 // self.op.bits <= 32]
        splits = [1 << n for n in range(9) if 1 << n <= min(sizes[-1], self.row_words)]
        # Enough threads to fill the device come first. With more than that, each takes more outputs.
        row, busy = min(rows[-1], 4), target.compute_units * (512 if target.is_gpu else 1)
        tasks = ceil_div(typical(self.rows), row) * self.outputs
        split = min(splits[-1], 32 if tasks * 32 >= busy or self.row_words < 256 else 128) if target.is_gpu else 1
        column = max(n for n in (1, 2, 4) if n == 1 or tasks * split >= busy * n)
        word = max(n for n in words if n == 1 or self.row_words >= 4 * n * split)
        default = PackedSchedule(row, column, word, split, max(target.block_sizes(128)[0], split))
        offered = {"split": splits, "columns": (1, 2, 4, 8), "words": words, "rows": rows, "threads": sizes}
        return Space(
            default,
            {name: best_first(getattr(default, name), values) for name, values in offered.items()},
            lambda s: s.split <= s.threads and 4 * s.rows * s.columns * (s.threads + 4) <= target.local_bytes,
        )

    def write(self, schedule: PackedSchedule, packed: Sequence[Weights]) -> KernelSource:
        group, teams = self.whole, schedule.threads // schedule.split
        grid = (ceil_div(self.rows, schedule.rows), ceil_div(self.outputs, teams * schedule.columns))
        kernel = self.writer(schedule.threads, math.prod(grid))
        down, panel = map(kernel.opaque, unflatten(kernel.block, grid))
        slot, member = unflatten(kernel.thread, (teams, schedule.split))
        rows = [down * schedule.rows + i for i in range(schedule.rows)]
        columns = [(panel * teams + slot) * schedule.columns + j for j in range(schedule.columns)]
        real_rows = [kernel.clamped(row, self.rows) for row in rows]
        real_columns = [kernel.clamped(column, self.outputs) for column in columns]
        sums = [[kernel.variable(expr.const(0, F32)) for _ in columns] for _ in rows]
        every_sum = [total for row in sums for total in row]
        weights, pieces = group.storage[self.weights], self.row_words // schedule.words
        words, span = kernel.words(weights), schedule.words * 32 // self.op.bits
        kernel.prefetch(weights)
        kernel.await_inputs(release_next=True)

        with kernel.summing_loop(ceil_div(pieces, schedule.split), 4, every_sum) as turn:
            wanted = turn * schedule.split + member
            piece = kernel.clamped(wanted, pieces)
            inputs = [[self._input(row, piece * span + i) for i in range(span)] for row in real_rows]
            for j, column in enumerate(real_columns):
                first = column * self.row_words + piece * schedule.words
                block = piece // (self.block_words // schedule.words)
                scale, zero_point = (self._parameter(p, column, block) for p in (self.scales, self.zero_points))
                integers = self._unpacked([expr.load(words, first + i) for i in range(schedule.words)], zero_point)
                for i, xs in enumerate(inputs):
                    _add_product(kernel, sums[i][j], xs, integers, scale, expr.holds(within(wanted, pieces)))

        kernel.combine("add", every_sum, Team(schedule.split, member, 1))
        shape = (*self.x.shape[:-1], self.outputs)
        for row, real_row, totals in zip(rows, real_rows, sums, strict=True):
            for column, real_column, total in zip(columns, real_columns, totals, strict=True):
                position = real_row * self.outputs + real_column
                guards = (*within(member, 1), *within(row, self.rows), *within(column, self.outputs))
                kernel.write(group.output, position, [group.epilogue(unflatten(position, shape), total)], guards)
        return kernel.source(self.name)

    def _input(self, row: Index, at: Index) -> Expr:
        guards = within(at, self.x.shape[-1])
        value = self.whole.read(self.x, (*unflatten(row, self.x.shape[:-1]), at), guards)
        return expr.where(expr.holds(guards), value, 0)

    def _parameter(self, tensor: Value, column: Index, block: Index) -> Expr:
        index = [i if size != 1 else Index() for i, size in zip((column, block), tensor.shape, strict=True)]
        return self.whole.read(tensor, index).cast(F32)

    def _unpacked(self, words: Sequence[Expr], zero_point: Expr) -> list[Expr]:
        """The integers in `words`, less the zero point. Flipping the top bit makes a signed one unsigned."""
        bits, shifts = self.op.bits, range(0, 32, self.op.bits)
        bias = (1 << bits - 1) * (self.weights.dtype == I8)
        flipped = [word ^ sum(bias << shift for shift in shifts) if bias else word for word in words]
        floats = [(word >> shift & (1 << bits) - 1 | _TWO_TO_23).bitcast(F32) for word in flipped for shift in shifts]
        if self.zero_points.dtype.kind == "f":  # it may have a fraction, which 2**23 would swallow
            return [x - (2**23 + bias) - zero_point for x in floats]
        return [x - (zero_point + (2**23 + bias)) for x in floats]


def _add_product(
    kernel: KernelWriter, total: Expr, row: Sequence[Expr], integers: Sequence[Expr], scale: Expr, wanted: Expr
) -> None:
    product = row[0] * integers[0]
    for x, integer in zip(row[1:], integers[1:], strict=True):
        product = expr.apply("fma", x, integer, product)
    scaled, condition = kernel.values([product * scale, wanted])
    kernel.assign(total, f"{condition} ? {total.attribute} + {scaled} : {total.attribute}")
