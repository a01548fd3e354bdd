"""A convolution in which each output channel reads one input."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.codegen.tiling import Tiles
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.stages.base import Channels, Image, Intake, Panels, Rows, Sink, Stage, Write, panels_of
from strop.backends.cpu.stages.convolution import Convolution
from strop.backends.cpu.stages.taps import taps_for
from strop.ir import expr
from strop.ir.index import Index, Var, within
from strop.ir.size import ceil_div, is_open, larger, smaller
from strop.ir.types import I32, I64

_MAX_BORDER_TILES = 6


@dataclass(frozen=True)
class _Stretch:
    """Tiles of a row from the pixel `start`, leaping over `gap`: a first pixel and a count.

    `padding` is "none" if they see none, "static" if it is known where it is, and otherwise "tested".
    """

    tiles: Tiles
    start: int
    padding: str
    gap: tuple[int, int] | None = None

    @contextmanager
    def loop(self, phase: Phase) -> Iterator[Index]:
        with self.tiles.loop(phase) as x:
            if self.gap:
                position, (first, count) = phase.index(x), map(phase.index, self.gap)
                x = phase.bounded((position < first).select(position, position + count), self.tiles.size)
            yield x + self.start


class Depthwise(Stage):
    """The stage for a depthwise convolution.

    Padding is never stored: tiles at the ends of a row know where it is, and its rows come from a table.
    """

    def __init__(self, conv: Convolution, machine: Machine, pixels: int, channel_parts: int = 1) -> None:
        self._channel_parts = channel_parts
        self.conv, self.height, self.width, self.panel_width = conv, conv.height, conv.width, 16
        window, target = conv.window, machine.target
        self._taps = taps_for(conv, target)
        self._lanes = max(target.lanes, 8)
        room = (
            target.registers * target.lanes_of(conv.input.dtype) // self._lanes
            - min(window.size[1], 5) * self._taps.terms
            - 3
        )
        most = pixels or max(min(room, 8), 2)
        self._pixels = most if is_open(conv.width) else ceil_div(conv.width, ceil_div(conv.width, most))
        _, height, width, _ = conv.input.shape
        self._left = window.pads[1][0]
        if (
            not is_open(conv.width, width)
            and max(window.pads[1]) > _MAX_BORDER_TILES * self._pixels * window.strides[1]
        ):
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

    def panels(self) -> list[Panels]:
        outputs, parts = self.conv.outputs, self._channel_parts
        return panels_of(
            outputs, outputs if parts == 1 else ceil_div(outputs, parts * self.panel_width) * self.panel_width
        )

    def _padding(self, phase: Phase, size: int) -> Pointer:
        """So many elements of padding."""
        dtype, value = self._taps.encoding.dtype, self._taps.padding
        if not is_open(size):
            return phase.pointer(phase.table((self, size), lambda: np.full(size, value, dtype)))
        row = phase.scratch(dtype, size)
        with phase.once():
            sweep(phase, (size,), lambda _: expr.const(value, dtype), row, (1,))
        return row

    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None:
        window, intake = self.conv.window, self.intake
        first = Index.of(Var("y", self.height)) * intake.stride - intake.overhang
        leaves_image = within(first, intake.height) + within(first + intake.span - 1, intake.height)
        padding = self._padding(phase, intake.width * source.pixel_stride + channels.count) if leaves_image else None

        def row(y: Index) -> Pointer:
            start = source.row(y) + channels.start
            if padding and (guards := within(y, intake.height)):
                return start.or_else(phase.all_of(guards), padding)
            return start.pinned()

        with phase.loop_between(*rows, self.height) as y:
            top = y * intake.stride - intake.overhang
            inputs = [row(top + tap * window.dilations[0]) for tap in range(window.size[0])]
            listed = phase.local(I64, len(inputs)) if len(inputs) > 3 * self._taps.depth else None
            if listed:
                for tap, start in enumerate(inputs):
                    (listed + tap).store_pointer(start)
            write = sink.row(y)
            for stretch in self._open_stretches() if is_open(self.width, intake.width) else self._stretches():
                with stretch.loop(phase) as x:
                    for vectors in panels_of(channels.count, self._lanes):
                        with vectors.loop(phase) as part:
                            self._tile(
                                phase, listed or inputs, source.pixel_stride, write, x, stretch, channels.start, part
                            )

    def _stretches(self) -> Iterator[_Stretch]:
        """The tiles of a row. Those that see no padding share one loop."""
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
                pixels = min(size, self.width - x)
                yield _Stretch(Tiles(pixels, pixels, 1), x, "static")
            elif x == inner[0]:
                yield _Stretch(Tiles(len(inner) * size, size, len(inner)), x, "none")

    def _open_stretches(self) -> Iterator[_Stretch]:
        """Tiles over the pixels that see no padding, if there are enough for one. The others go one at a time."""
        stride, span, size = self.conv.window.strides[1], self.conv.window.spans[1], self._pixels
        first = ceil_div(self._left, stride)
        inner = larger(smaller((self.intake.width + self._left - span) // stride + 1, self.width) - first, 0)
        covered = inner * smaller(inner // size, 1)
        if covered != 0:
            yield _Stretch(Tiles(inner, size, smaller(inner // size, 1) * ceil_div(inner, size)), first, "none")
        if covered != self.width:
            yield _Stretch(Tiles(self.width, 1, self.width - covered), 0, "tested", (first, covered))

    def _tile(
        self,
        phase: Phase,
        rows: Sequence[Pointer] | Pointer,
        pixel_stride: int,
        write: Write,
        x: Index,
        stretch: _Stretch,
        first_channel: Index,
        part: Channels,
    ) -> None:
        """`rows` is the start of each of the window's rows, or where those addresses are listed."""
        conv, window, taps, channel = self.conv, self.conv.window, self._taps, first_channel + part.start
        pixels = stretch.tiles.length
        table = phase.table(self, lambda: np.pad(taps.weights(), ((0, 0), (0, -conv.outputs % 16))))
        first = (phase.pointer(phase.table((self, "start"), taps.start)) + channel).pinned()
        weights, tap_stride = (phase.pointer(table) + channel).pinned(), table.shape[1]
        sums = [first.load(part.count, anew="neon" in phase.target.features) for _ in range(pixels)]
        waiting: list[list[tuple[Vec, Vec]]] = [[] for _ in range(pixels)]
        left = x * window.strides[1] - self._left
        uses = sorted(
            (pixel * window.strides[1] + tap * window.dilations[1], pixel, tap)
            for pixel in range(pixels)
            for tap in range(window.size[1])
        )

        def add_waiting(*pixels: int) -> None:
            for pixel in filter(waiting.__getitem__, pixels):
                sums[pixel], waiting[pixel] = taps.accumulate(sums[pixel], waiting[pixel]), []

        def take_rows(starts: Sequence[Pointer], number: Index | int) -> None:
            starts = [(start + left * pixel_stride + part.start).pinned() for start in starts]
            for column, users in itertools.groupby(uses, lambda use: use[0]):
                places = [start + column * pixel_stride for start in starts]
                if stretch.padding == "tested":
                    inside = phase.all_of((left + column, self.intake.width - 1 - left - column))
                    places = [place.or_else(inside, self._padding(phase, self._lanes)) for place in places]
                if stretch.padding != "static" or 0 <= left.offset + column < self.intake.width:
                    seen = taps.joined([place.load(part.count) for place in places])
                elif taps.padding:
                    seen = taps.outside(phase, part.count)
                else:
                    continue
                for (_, pixel, tap), term in itertools.product(users, range(taps.terms)):
                    weight = weights + ((number * window.size[1] + tap) * taps.terms + term) * tap_stride
                    waiting[pixel].append((seen, weight.load(part.count)))
                    if len(waiting[pixel]) == taps.batch:
                        add_waiting(pixel)
                if window.strides[1] > 1:  # few columns are shared, so there are too many to hold
                    phase.settle(sums)

        if isinstance(rows, Pointer):
            with phase.loop(window.size[0], sums) as row:
                take_rows([(rows + row).load_pointer(taps.encoding.dtype)], row)
                add_waiting(*range(pixels))
        else:
            for number, top in enumerate(range(0, len(rows), taps.depth)):
                take_rows(rows[top : top + taps.depth], number)
            add_waiting(*range(pixels))
        sums = sums if conv.is_float else [total.cast(I32) for total in sums]
        if (late := taps.late_bias()) is not None:
            bias = phase.pointer(phase.table((self, "bias"), lambda: late))
            sums = [total + (bias + channel).load(part.count) for total in sums]
        write(x, pixels, channel, part.count, lambda pixel, start, count: sums[pixel].lanes(start, count))
