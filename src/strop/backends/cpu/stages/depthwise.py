"""A convolution in which each output channel reads one input. Integers are summed in float32, which is exact here."""

from collections.abc import Iterator, Sequence

import numpy as np

from strop.backends.cpu.function import Pointer
from strop.backends.cpu.phase import Machine, Phase
from strop.backends.cpu.stages.base import Channels, Image, Intake, Rows, Sink, Stage, Write, panels_of
from strop.backends.cpu.stages.convolution import Convolution, Encoding
from strop.backends.cpu.vector import Vec
from strop.ir.index import Index, within
from strop.ir.types import F32, I32, I64, Array

_MAX_BORDER_TILES = 6


class Depthwise(Stage):
    """Padding is never stored: tiles at the ends of a row skip its taps, and a row of it is read from zeros."""

    def __init__(self, conv: Convolution, machine: Machine, pixels: int) -> None:
        self.conv, self.height, self.width, self.panel_width = conv, conv.height, conv.width, 16
        window, target = conv.window, machine.target
        self._lanes = max(target.lanes, 8)
        room = target.registers * target.lanes // self._lanes - min(window.size[1], 5) - 3
        most = pixels or max(min(room, 8), 2)
        self._pixels = -(-conv.width // -(-conv.width // most))
        _, height, width, _ = conv.input.shape
        self._left = window.pads[1][0]
        if max(window.pads[1]) > _MAX_BORDER_TILES * self._pixels * window.strides[1]:
            width, self._left = width + sum(window.pads[1]), 0
        self.intake = Intake(
            Encoding(F32, conv.op.zero_point),
            height,
            width,
            conv.outputs,
            window.spans[0],
            window.strides[0],
            window.pads[0][0],
            margin=(0, window.pads[1][0] - self._left),
        )
        self._bias_first = conv.is_float or conv.total.bounds[1] < 2**24

    def panels(self, phase: Phase, part: Index, parts: int) -> Iterator[Channels]:
        columns = (
            self.conv.outputs if parts == 1 else -(-self.conv.outputs // (parts * self.panel_width)) * self.panel_width
        )
        return panels_of(phase, self.conv.outputs, columns, 1, part, parts)

    def _taps(self) -> Array:
        """[tap][channel], and the bias after the last tap."""
        conv = self.conv
        taps = np.vstack([conv.weight_data.reshape(conv.outputs, -1).T, conv.bias * self._bias_first])
        return np.pad(taps.astype(F32), ((0, 0), (0, -conv.outputs % 16)))

    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None:
        window, intake = self.conv.window, self.intake
        size = intake.width * source.pixel_stride + channels.count

        def row(y: Index) -> Pointer:
            start = source.row(y) + channels.start
            if guards := within(y, intake.height):
                zeros = phase.pointer(phase.table(("zeros", size), lambda: np.zeros(size, F32)))
                return start.or_else(phase.all_of(guards), zeros)
            return start.pinned()

        with phase.loop_between(*rows, self.height) as y:
            top = y * intake.stride - intake.overhang
            inputs = [row(top + tap * window.dilations[0]) for tap in range(window.size[0])]
            listed = phase.local(I64, len(inputs)) if len(inputs) > 3 else None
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
        conv, window, channel = self.conv, self.conv.window, first_channel + part.start
        taps = phase.table(self, self._taps)
        weights, tap_stride = (phase.pointer(taps) + channel).pinned(), taps.shape[1]
        sums = [(weights + (taps.shape[0] - 1) * tap_stride).load(part.count)] * pixels

        def take_row(start: Pointer, row_weights: Pointer) -> None:
            left = x * window.strides[1] - self._left
            start = (start + left * pixel_stride + part.start).pinned()
            uses = [
                (pixel * window.strides[1] + tap * window.dilations[1], pixel, tap)
                for pixel in range(pixels)
                for tap in range(window.size[1])
            ]
            seen: dict[int, Vec] = {}
            for column, pixel, tap in sorted(uses):
                if left.high + column >= 0 and left.low + column < self.intake.width:
                    if column not in seen:
                        seen[column] = (start + column * pixel_stride).load(part.count)
                    weight = (row_weights + tap * tap_stride).load(part.count)
                    sums[pixel] = seen[column].multiply_add(weight, sums[pixel])

        if isinstance(rows, Pointer):
            with phase.loop(window.size[0], sums) as tap:
                take_row((rows + tap).load_pointer(F32), weights + tap * (window.size[1] * tap_stride))
        else:
            for number, start in enumerate(rows):
                take_row(start, weights + number * window.size[1] * tap_stride)
        sums = sums if conv.is_float else [total.cast(I32) for total in sums]
        if not self._bias_first:
            bias = phase.pointer(phase.table((self, "bias"), lambda: conv.bias))
            sums = [total + (bias + channel).load(part.count) for total in sums]
        write(x, pixels, channel, part.count, lambda pixel, start, count: sums[pixel].lanes(start, count))
