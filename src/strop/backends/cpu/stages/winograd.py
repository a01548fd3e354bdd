"""A 3x3 convolution by Winograd's method: transform tiles, multiply at each position, transform back."""

from collections.abc import Callable, Iterator, Sequence

from strop.artifact.native import Status
from strop.backends.cpu.codegen.dot import Dot, sixteen_bit_dot
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.packing import Packing
from strop.backends.cpu.codegen.phase import Machine, Packed, Phase
from strop.backends.cpu.codegen.tiles import (
    LONGEST_SUM,
    Lookahead,
    Product,
    accumulate_run,
    pixels_to_plan_for,
    summing_loop,
)
from strop.backends.cpu.codegen.transforms import TRANSFORMS, Matrix
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.stages.base import Channels, Image, Intake, Panels, Rows, Sink, Stage, Total, panels_of
from strop.backends.cpu.stages.convolution import Convolution, Encoding
from strop.backends.cpu.stages.winograd_guard import TileCheck
from strop.ir.index import Index, within
from strop.ir.size import bounds, ceil_div, typical
from strop.ir.types import F32


def winograd_sizes(conv: Convolution, machine: Machine) -> tuple[int, ...]:
    """Integers take 16 bits once transformed, so they gain only where bytes have no faster dot product."""
    window = conv.window
    plain = window.size == (3, 3) and window.strides == window.dilations == (1, 1) and conv.groups == 1
    if not plain or min(conv.outputs, conv.input.shape[3]) < 8 or min(typical(conv.height), typical(conv.width)) < 4:
        return ()
    if conv.is_float:
        return (2, 4) if conv.input.shape[3] <= LONGEST_SUM and conv.input.dtype == F32 else ()
    # Sums may wrap on the way, as long as the final one fits.
    exact = conv.input.dtype.itemsize == 1 and max(map(abs, conv.weight_range)) < 256 and conv.largest_sum < 2**29
    return (2,) if exact and machine.target.dot == sixteen_bit_dot(machine.target) else ()


def winograd_product(conv: Convolution, machine: Machine, size: int, rows: int) -> Product:
    """The product at one position, for `rows` rows of tiles."""
    tiles = pixels_to_plan_for(min(rows, bounds(ceil_div(conv.height, size))[1]) * ceil_div(conv.width, size))
    dot = Dot(machine.target, "fma" if conv.is_float else sixteen_bit_dot(machine.target))
    return Product(dot, tiles, conv.outputs, conv.input.shape[3], conv.input.shape[3])


class Winograd(Stage):
    """The stage for a convolution by Winograd's method.

    One of its rows is a row of tiles, each of `size` by `size` outputs.
    """

    def __init__(self, conv: Convolution, machine: Machine, size: int, rows: int, tile: str) -> None:
        self.conv, self._size, self._span = conv, size, size + 2
        self.height, self.width = ceil_div(conv.height, size), ceil_div(conv.width, size)
        self.product = winograd_product(conv, machine, size, rows)
        self.tile = self.product.tile(tile)
        self.panel_width = self.tile.columns
        self._capacity = ceil_div(min(rows, bounds(self.height)[1]) * self.width, self.tile.pixels) * self.tile.pixels
        self._inputs, pads = conv.input.shape[3], conv.window.pads
        extent = (self.height * size + 2, self.width * size + 2)
        encoding = Encoding(self.tile.dot.instruction.activations, conv.op.zero_point)
        self.intake = Intake(encoding, *extent, self._inputs, self._span, size, margin=(pads[0][0], pads[1][0]))
        self._guarded = conv.is_float and not machine.fast_math
        self._transformed: Pointer

    def _plane(self, channels: int) -> int:
        """The distance between positions: an odd number of cache lines, so that they fall in different sets."""
        return (self._capacity * channels + 15) // 32 * 32 + 16

    def panels(self) -> list[Panels]:
        return panels_of(self.conv.outputs, self.tile.columns)

    def prepare(self, phase: Phase, source: Image, rows: Rows, most_rows: int) -> None:
        span, plane = self._span, self._plane(self._inputs)
        dtype = self.intake.encoding.dtype
        self._transformed = phase.scratch(dtype, span * span * plane)
        with phase.loop_between(*rows, self.height) as y:
            inputs = [source.row(y * self._size + i).pinned() for i in range(span)]
            first = phase.bounded(phase.index(y) - rows[0], most_rows) * self.width
            with phase.loop(self.width) as x:
                for vectors in panels_of(self._inputs, phase.target.lanes * 4 // dtype.itemsize):
                    with vectors.loop(phase) as part:
                        corner = x * self._size * source.pixel_stride + part.start
                        at = [[row + corner + j * source.pixel_stride for j in range(span)] for row in inputs]
                        into = self._transformed + (first + x) * self._inputs + part.start
                        for i, j, value in _transformed(TRANSFORMS[self._size].inputs, at, part.count):
                            (into + (i * span + j) * plane).store(value)

    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None:
        span, products, plane = self._span, self._multiply(phase, rows, channels), self._plane(self.tile.columns)
        with phase.loop_between(*rows, self.height) as y:
            first = phase.bounded(phase.index(y) - rows[0], self.height) * self.width
            with phase.loop(self.width) as x:
                for vectors in panels_of(channels.count, phase.target.lanes):
                    with vectors.loop(phase) as part:
                        start = products + (first + x) * self.tile.columns + part.start
                        at = [[start + (i * span + j) * plane for j in range(span)] for i in range(span)]
                        self._finish(phase, source, sink, (y, x), at, channels.start + part.start, part.count)

    def _finish(
        self,
        phase: Phase,
        source: Image,
        sink: Sink,
        tile: tuple[Index, Index],
        products: list[list[Pointer]],
        channel: Index,
        count: int,
    ) -> None:
        """Transform `count` channels of one tile back, and store them."""
        conv, size, transform = self.conv, self._size, TRANSFORMS[self._size]
        bias = conv.bias_in(phase, 0) + channel
        top, left = (index * size for index in tile)

        def store(row: Index, column: Index, total: Vec) -> None:
            guards = within(row, conv.height) + within(column, conv.width)
            with phase.when(phase.all_of(guards)) if guards else phase.loop(1):
                sink.row(row)(column, 1, channel, count, _whole(total))

        check = TileCheck(transform) if self._guarded else None
        for i, j, value in _transformed(transform.outputs, products, count, check.note_product if check else None):
            total = (value if conv.is_float else value >> transform.gain.bit_length() - 1) + bias.load(count)
            if check:
                check.note_pixel(total, phase.all_of(within(top + i, conv.height) + within(left + j, conv.width)))
            store(top + i, left + j, total)
        if check:
            with phase.when(check.failed), phase.loop(size) as row:
                phase.report(Status.WINOGRAD_AVOIDED)
                sums = self._direct_row(phase, source, top + row, left, channel, bias.load(count))
                with phase.loop(size) as column:
                    store(top + row, left + column, (sums + column * count).load(count))

    def _direct_row(self, phase: Phase, source: Image, row: Index, left: Index, channel: Index, bias: Vec) -> Pointer:
        """The sums of one row of a tile without Winograd, as [pixel][channel]. It is small code, for rare use."""
        lanes, inputs = phase.target.lanes, self._inputs
        weights = phase.pointer(Packed(self.conv.weights, Packing(F32, 1, 1, 1, lanes, lanes))) + channel * (9 * inputs)
        sums = [bias] * self._size
        with summing_loop(phase, 9, inputs, sums) as tap:
            pixels = (source.row(row + tap // 3) + (left + tap % 3) * source.pixel_stride).pinned()
            with phase.loop(inputs, sums) as depth:
                weight = (weights + (tap * inputs + depth) * lanes).load(bias.width)
                for pixel in range(self._size):
                    sums[pixel] = weight.multiply_add(
                        (pixels + pixel * source.pixel_stride + depth).load(), sums[pixel]
                    )
        stored = phase.scratch(F32, self._size * bias.width)
        for pixel, total in enumerate(sums):
            (stored + pixel * bias.width).store(total)
        return stored

    def _multiply(self, phase: Phase, rows: Rows, channels: Channels) -> Pointer:
        """Returns the products, as [position][tile][channel of the panel]."""
        tile, dot, inputs, positions = self.tile, self.tile.dot, self._inputs, self._span**2
        vectors, plane = ceil_div(channels.count, dot.lanes), self._plane(tile.columns)
        steps, summed = ceil_div(inputs, dot.depth), dot.instruction.sums
        packing = Packing(
            dot.instruction.weights, positions, 1, dot.depth, dot.lanes, tile.columns, winograd=self._size
        )
        weights = phase.pointer(Packed(self.conv.weights, packing)) + channels.offset * (positions * steps * dot.depth)
        products, size = phase.scratch(summed, positions * plane), vectors * dot.lanes * steps * dot.depth
        tiles = ((rows[1] - rows[0]) * phase.index(self.width) + tile.pixels - 1) // tile.pixels
        with phase.loop(positions) as position:
            panel = (weights + position * size).pinned()
            with phase.loop_between(0, tiles, self._capacity // tile.pixels) as number:
                start = (self._transformed + position * self._plane(inputs) + number * tile.pixels * inputs).pinned()
                ahead = Lookahead.of(phase, dot, panel, vectors, steps, phase.index(number), typical(number.high + 1))
                phase.free_vector_registers()
                sums = [phase.constant(0, summed, phase.target.lanes)] * (tile.pixels * vectors)
                pixels = [start + pixel * inputs for pixel in range(tile.pixels)]
                accumulate_run(phase, dot, sums, pixels, panel, steps, ahead)
                into = products + position * plane + number * tile.pixels * tile.columns
                for pixel in range(tile.pixels):
                    (into + pixel * tile.columns).store(dot.total(sums, tile.pixels, pixel, 0, vectors * dot.lanes))
        return products


def _whole(sums: Vec) -> Total:
    return lambda pixel, start, count: sums.lanes(start, count)


def _transformed(
    matrix: Matrix, at: list[list[Pointer]], width: int, seen: Callable[[int, int, Vec], None] | None = None
) -> Iterator[tuple[int, int, Vec]]:
    """(row, column, value) of `matrix @ tile @ matrix.T`. The tile's vectors lie at `at`, and `seen` is shown each."""
    columns = []
    for j in range(len(at)):
        column = [row[j].load(width) for row in at]
        if seen:
            for i, value in enumerate(column):
                seen(i, j, value)
        columns.append(_applied(matrix, column))
    for i in range(len(matrix)):
        for j, value in enumerate(_applied(matrix, [column[i] for column in columns])):
            yield i, j, value


def _applied(matrix: Matrix, values: Sequence[Vec]) -> list[Vec]:
    """Rows come in pairs that differ in the sign of their odd terms, so even and odd terms are summed apart."""
    results = []
    for row in matrix:
        halves = [_combined([(row[k], values[k]) for k in range(p, len(row), 2) if row[k]]) for p in (0, 1)]
        scale, value = _combined([half for half in halves if half]) or (0, values[0])
        results.append(value if scale == 1 else value * scale)
    return results


def _combined(terms: list[tuple[float, Vec]]) -> tuple[float, Vec] | None:
    """The sum of the terms, as a factor and a value."""
    if not terms:
        return None
    (scale, total), *others = sorted(terms, key=lambda term: (abs(term[0]), -term[0]))
    for factor, value in others:
        ratio = factor / scale
        total = total + value if ratio == 1 else total - value if ratio == -1 else value.multiply_add(ratio, total)
    return scale, total
