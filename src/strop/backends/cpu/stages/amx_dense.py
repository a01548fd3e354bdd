"""A convolution whose products run on Intel's matrix unit. Its inputs and weights lie as they do for vectors."""

import itertools
from functools import partial

from strop.backends.cpu.codegen.amx import INPUTS, PRODUCTS, ROW_BYTES, ROWS, SUMS, WEIGHTS, MatrixUnit
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.tiles import Product, Tile
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.stages.base import Channels, Image, Rows, Sink
from strop.backends.cpu.stages.convolution import Convolution
from strop.backends.cpu.stages.dense import Dense, dense_product
from strop.ir.index import Index
from strop.ir.size import ceil_div, is_open, larger, smaller, typical

_FEWEST_STEPS, _FEWEST_PIXELS, _FEWEST_OUTPUTS = 6, 4, 16
"""With fewer of any, vectors are about as fast."""


def _steps_at_once(product: Product) -> int:
    """One configuration serves a whole kernel, so this divides the steps of a run."""
    steps = ceil_div(product.length, product.dot.depth)
    return max(count for count in range(1, ROWS + 1) if steps % count == 0)


def suits_amx(conv: Convolution, machine: Machine) -> bool:
    product = dense_product(conv, machine, conv.is_pointwise)
    return (
        PRODUCTS.get(product.dot.name, [None])[0] in machine.target.features
        and _steps_at_once(product) >= _FEWEST_STEPS
        and product.outputs >= _FEWEST_OUTPUTS
        and typical(conv.pixel.extent if conv.is_pointwise else conv.width) >= _FEWEST_PIXELS
    )


class AmxDense(Dense):
    """A dense stage on AMX.

    The unit stores a tile's sums in scratch, from where the epilogue takes one pixel at a time.
    """

    def _tile_named(self, name: str) -> Tile:
        dot = self.product.dot
        return Tile(dot, ROWS, min(len(SUMS), ceil_div(self.product.outputs, dot.lanes)))

    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None:
        dot, unit = self.tile.dot, MatrixUnit(phase)
        pixels, registers = smaller(self.width, ROWS), SUMS[: ceil_div(channels.count, dot.lanes)]
        weights, bias = self._panel(phase, channels)
        sums, columns = phase.scratch(dot.instruction.sums, ROWS * self.tile.columns), self.tile.columns
        with phase.once():
            unit.configure(phase.index(larger(pixels, 1)), _steps_at_once(self.product))
        with phase.loop_between(*rows, self.height) as y:
            write = sink.row(y, together=len(SUMS))
            taken = (self._window_sums.row(y) + channels.group).pinned() if self._window_sums else None
            with phase.loop(ceil_div(self.width, ROWS)) as number:
                # The last tile overlaps the one before.
                x = phase.bounded(phase.index(number * ROWS).min(phase.index(self.width - pixels)), self.width)
                if self._prefetch and not is_open(pixels):
                    sink.prefetch(y, pixels, channels, x)
                for register in registers:
                    unit.execute("tilezero", register)
                self._multiply(phase, source, (y, x, channels.group), weights, registers)
                for register in registers:
                    unit.execute("tilestored64", register, sums + register * dot.lanes, phase.constant(4 * columns))
                with phase.loop(pixels) as pixel:
                    at = phase.bounded(phase.index(x + pixel), self.width)
                    less = (taken + at * self.conv.groups).load() if taken else None
                    write(at, 1, channels.start, channels.count, partial(_total, sums + pixel * columns, bias, less))

    def _multiply(
        self, phase: Phase, source: Image, at: tuple[Index, Index, Index], weights: Pointer, registers: range
    ) -> None:
        """Add up the products of the tile that is `at` a row, a first pixel and a group."""
        (y, x, group), dot, window, product = at, self.tile.dot, self.conv.window, self.product
        unit, steps, at_once = MatrixUnit(phase), ceil_div(product.length, dot.depth), _steps_at_once(product)
        tap_columns, vector = product.runs // window.size[0], dot.lanes * dot.depth
        apart = phase.index(window.strides[1] * source.pixel_stride * dot.instruction.activations.itemsize)
        with phase.loop(window.size[0]) as row:
            start = self._row_start(source, y, group, row)
            with phase.loop(tap_columns) as column, phase.loop(steps // at_once) as part:
                inputs = start + (x * window.strides[1] + column * window.dilations[1]) * source.pixel_stride
                step = (row * tap_columns + column) * steps + part * at_once
                unit.execute("tileloadd64", INPUTS, inputs + part * at_once * dot.depth, apart)
                for register, held in zip(registers, itertools.cycle(WEIGHTS)):
                    first = weights + (step * len(registers) + register) * vector
                    unit.execute("tileloadd64", held, first, phase.constant(len(registers) * ROW_BYTES))
                    unit.execute(PRODUCTS[dot.name][1], register, INPUTS, held)


def _total(sums: Pointer, bias: Pointer, less: Vec | None, pixel: int, first: int, count: int) -> Vec:
    value = (sums + first).load(count) + (bias + first).load(count)
    return value if less is None else value - less
