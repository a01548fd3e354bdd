"""A convolution in which each output channel reads one input."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.stages.base import Channels, Image, Intake, Rows, Sink, Stage, Write, panels_of
from strop.backends.cpu.stages.convolution import Convolution
from strop.backends.cpu.stages.taps import taps_for
from strop.ir.index import Index, within
from strop.ir.size import ceil_div
from strop.ir.types import I32, I64, U32

_MAX_BORDER_TILES = 6


class Depthwise(Stage):
    """Padding is never stored: tiles at the ends of a row know where it is, and its rows come from a table."""

    def __init__(self, conv: Convolution, machine: Machine, pixels: int) -> None:
        self.conv, self.height, self.width, self.panel_width = conv, conv.height, conv.width, 16
        window, target = conv.window, machine.target
        self._taps = taps_for(conv, target)
        self._lanes = max(target.lanes, 8)
        room = target.registers * target.lanes // self._lanes - min(window.size[1], 5) * self._taps.terms - 3
        most = pixels or max(min(room, 8), 2)
        self._pixels = ceil_div(conv.width, ceil_div(conv.width, most))
        _, height, width, _ = conv.input.shape
        self._left = window.pads[1][0]
        if max(window.pads[1]) > _MAX_BORDER_TILES * self._pixels * window.strides[1]:
            width, self._left = width + sum(window.pads[1]), 0
        self.intake = Intake(
            self._taps.encoding,
            height,
            width,
            conv.outputs,
            window.spans[0],
            window.strides[0],
            window.pads[0][0],
            margin=(0, window.pads[1][0] - self._left),
        )

    def panels(self, phase: Phase, part: Index, parts: int) -> Iterator[Channels]:
        columns = (
            self.conv.outputs
            if parts == 1
            else ceil_div(self.conv.outputs, parts * self.panel_width) * self.panel_width
        )
        return panels_of(phase, self.conv.outputs, columns, 1, part, parts)

    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None:
        window, intake = self.conv.window, self.intake
        size = intake.width * source.pixel_stride + channels.count

        def row(y: Index) -> Pointer:
            start = source.row(y) + channels.start
            if guards := within(y, intake.height):
                padding = phase.table((self, size), lambda: np.full(size, self._taps.padding, start.dtype))
                return start.or_else(phase.all_of(guards), phase.pointer(padding))
            return start.pinned()

        with phase.loop_between(*rows, self.height) as y:
            top = y * intake.stride - intake.overhang
            inputs = [row(top + tap * window.dilations[0]) for tap in range(window.size[0])]
            listed = phase.local(I64, len(inputs)) if len(inputs) > 3 * self._taps.depth else None
            if listed:
                for tap, start in enumerate(inputs):
                    (listed + tap).store_pointer(start)
            write = sink.row(y)
            for x, pixels in self._tiles(phase):
                for part in panels_of(phase, channels.count, self._lanes, 1, Index(), 1):
                    self._tile(phase, listed or inputs, source.pixel_stride, write, x, pixels, channels.start, part)

    def _tiles(self, phase: Phase) -> Iterator[tuple[Index, int]]:
        """Each tile's first pixel and size. Those that see no padding share one loop."""
        window, size = self.conv.window, self._pixels
        starts = range(0, self.width, size)
        inner = [
            x
            for x in starts
            if x + size <= self.width
            and x * window.strides[1] - self._left >= 0
            and (x + size - 1) * window.strides[1] - self._left + window.spans[1] <= self.intake.width
        ]
        for x in starts:
            if not inner or not inner[0] <= x <= inner[-1]:
                yield Index((), x), min(size, self.width - x)
            elif x == inner[0]:
                with phase.loop(len(inner)) as number:
                    yield number * size + x, size

    def _tile(
        self,
        phase: Phase,
        rows: Sequence[Pointer] | Pointer,
        pixel_stride: int,
        write: Write,
        x: Index,
        pixels: int,
        first_channel: Index,
        part: Channels,
    ) -> None:
        """`rows` is the start of each of the window's rows, or where those addresses are listed."""
        conv, window, taps, channel = self.conv, self.conv.window, self._taps, first_channel + part.start
        table = phase.table(self, lambda: np.pad(taps.weights(), ((0, 0), (0, -conv.outputs % 16))))
        weights, tap_stride = (phase.pointer(table) + channel).pinned(), table.shape[1]
        sums = [(weights + (table.shape[0] - 1) * tap_stride).load(part.count)] * pixels
        left, padding = x * window.strides[1] - self._left, phase.constant(taps.padding * 0x01010101, U32, part.count)
        uses = sorted(
            (pixel * window.strides[1] + tap * window.dilations[1], pixel, tap)
            for pixel in range(pixels)
            for tap in range(window.size[1])
        )

        def take_rows(starts: Sequence[Pointer], number: Index | int) -> None:
            starts = [(start + left * pixel_stride + part.start).pinned() for start in starts]
            for column, users in itertools.groupby(uses, lambda use: use[0]):
                if left.high + column >= 0 and left.low + column < self.intake.width:
                    seen = taps.joined([(start + column * pixel_stride).load(part.count) for start in starts])
                elif taps.padding:
                    seen = padding.cast(I32)
                else:
                    continue
                for (_, pixel, tap), term in itertools.product(users, range(taps.terms)):
                    weight = weights + ((number * window.size[1] + tap) * taps.terms + term) * tap_stride
                    sums[pixel] = taps.accumulate(sums[pixel], seen, weight.load(part.count))

        if isinstance(rows, Pointer):
            with phase.loop(window.size[0], sums) as row:
                take_rows([(rows + row).load_pointer(taps.encoding.dtype)], row)
        else:
            for number, first in enumerate(range(0, len(rows), taps.depth)):
                take_rows(rows[first : first + taps.depth], number)
        sums = sums if conv.is_float else [total.cast(I32) for total in sums]
        if (late := taps.late_bias()) is not None:
            bias = phase.pointer(phase.table((self, "bias"), lambda: late))
            sums = [total + (bias + channel).load(part.count) for total in sums]
        write(x, pixels, channel, part.count, lambda pixel, start, count: sums[pixel].lanes(start, count))
