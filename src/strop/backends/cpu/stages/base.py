"""What a stage reads, what it writes to, and what it tells the pipeline about itself."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.stages.convolution import Convolution, Encoding
from strop.backends.cpu.target import L2_BYTES
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.size import ceil_div
from strop.ir.types import DType

Rows: TypeAlias = tuple[Vec, Vec]
"""A range that is not empty: the first row, and the one after the last."""
Total: TypeAlias = Callable[[int, int, int], Vec]
"""A tile's sums, as a function of (pixel, first channel, channels)."""
Write: TypeAlias = Callable[[Index, int, Index, int, Total], None]
"""Finishes and stores a tile of one row, given (first pixel, pixels, first channel, channels, sums)."""


@dataclass(frozen=True)
class Image:
    """Rows of pixels `pixel_stride` elements apart, whose channels are contiguous."""

    row: Callable[[Index], Pointer]
    pixel_stride: int

    @staticmethod
    def ring(phase: Phase, dtype: DType, rows: int, width: int, pixel_stride: int) -> "Image":
        """Scratch for the latest `rows` rows."""
        line = 64 // dtype.itemsize
        row_stride = ceil_div(width * pixel_stride, line) * line
        start = phase.scratch(dtype, rows * row_stride)
        return Image(lambda y: start + y % rows * row_stride, pixel_stride)

    def from_channel(self, channel: Index) -> "Image":
        """The same memory, holding the channels from `channel` on."""
        return Image(lambda y: self.row(y) + channel * -1, self.pixel_stride)


@dataclass(frozen=True)
class Sink:
    """Turns a convolution's sums into `formula`, and stores that. `first_pixel` places a row among all the pixels."""

    phase: Phase
    conv: Convolution
    formula: Expr
    image: Image
    first_pixel: Callable[[Index], Index]
    is_stored: bool
    unrolled: bool

    def row(self, y: Index) -> Write:
        phase, conv, formula = self.phase, self.conv, self.formula
        start, first_pixel = self.image.row(y).pinned(), self.first_pixel(y)
        width = max(phase.target.lanes, 16 if formula.dtype.itemsize == 1 else 1)

        def finish(x: Index, channel: Index, sums: Vec) -> None:
            bindings = {conv.pixel: first_pixel + x, conv.channel: channel + lane(sums.width)}
            value = Lowering(phase, bindings, {conv.total: sums}).value(formula)
            (start + x * self.image.pixel_stride + channel).store(value.splat(sums.width))

        def write(x: Index, pixels: int, channel: Index, channels: int, total: Total) -> None:
            chunks = [(first, min(width, channels - first)) for first in range(0, channels, width)]
            if pixels < 3 or self.unrolled or not conv.has_long_epilogue:
                for (first, count), pixel in itertools.product(chunks, range(pixels)):
                    finish(x + pixel, channel + first, total(pixel, first, count))
                return
            # A loop over sums that wait in scratch is up to 15% slower, but compiles in half the time.
            stride = len(chunks) * width
            waiting = phase.scratch(conv.total.dtype, pixels * stride)
            for pixel, (first, count) in itertools.product(range(pixels), chunks):
                (waiting + (pixel * stride + first)).store(total(pixel, first, count))
            with phase.loop_hoisting(pixels) as i:
                for first, count in chunks:
                    finish(x + i, channel + first, (waiting + i * stride + first).load(count))

        return write

    def prefetch(self, y: Index, pixels: int, channels: "Channels", x: Index) -> None:
        """Start fetching what finishing a tile will touch, if that is too large to be in the core's own cache."""
        conv, size = self.conv, self.conv.sums.type.size
        if not self.is_stored or conv.group.output.type.nbytes < L2_BYTES:
            return
        loaded = (node.attribute.tensor for node in self.formula.walk() if node.kind == "load")
        for tensor in (conv.group.output, *(tensor for tensor in loaded if tensor.type.size == size)):
            start = (self.phase.pointer(tensor) + (self.first_pixel(y) + x) * conv.outputs + channels.start).pinned()
            for pixel, channel in itertools.product(
                range(pixels), range(0, channels.count, 64 // start.dtype.itemsize)
            ):
                (start + (pixel * conv.outputs + channel)).prefetch()


@dataclass(frozen=True)
class Channels:
    """`count` output channels from `start`. Within `group`, they begin at `offset`."""

    start: Index
    count: int
    group: Index
    offset: Index


@dataclass(frozen=True)
class Intake:
    """The image that a stage reads. Output row y needs the `span` rows from `y * stride - overhang`, where they exist.

    Its first pixel is `margin` (rows, columns) before the convolution's input, and all outside that input is padding.
    With `packed`, pixels must follow each other without a gap. With `overreads`, a few bytes after one may be read.
    """

    encoding: Encoding
    height: int
    width: int
    channels: int
    span: int = 1
    stride: int = 1
    overhang: int = 0
    margin: tuple[int, int] = (0, 0)
    packed: bool = False
    overreads: bool = False

    def rows_for(self, outputs: int) -> int:
        return min((outputs - 1) * self.stride + self.span, self.height)


class Stage(ABC):
    """Computes `height` rows of `width` pixels: by default, those of the convolution's output.

    If `flat`, they are cut from all the pixels of the batch. If `segmented`, they are cut from the output's one long
    row, and each has a row of input to itself. Either way the last overlaps the one before.
    """

    conv: Convolution
    intake: Intake
    height: int
    width: int
    panel_width: int
    flat: bool = False
    segmented: bool = False

    @abstractmethod
    def panels(self, phase: Phase, part: Index, parts: int) -> Iterator[Channels]:
        """Loop over a part's share of the output channels."""

    def prepare(self, phase: Phase, source: Image, rows: Rows, most_rows: int) -> None:  # noqa: B027 - optional
        """Do the work that all the channels of these rows share."""

    @abstractmethod
    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None: ...


def panels_of(phase: Phase, outputs: int, columns: int, groups: int, part: Index, parts: int) -> Iterator[Channels]:
    """Loop over a share of the panels of `columns` channels in each group of `outputs`; the last may be narrower."""
    whole, rest = divmod(outputs, columns)
    count = whole + bool(rest)
    by_group = groups >= parts
    first, stop = phase.share(groups if by_group else count, part, parts)
    with phase.loop_between(first, stop, groups) if by_group and parts > 1 else phase.loop(groups) as group:
        if whole:
            with phase.loop(whole) if by_group else phase.loop_between(first, stop.min(whole), whole) as panel:
                yield Channels(group * outputs + panel * columns, columns, group, panel * columns)
        if rest:
            with phase.loop(1) if by_group else phase.when((first <= whole) & stop.equals(count)):
                yield Channels(group * outputs + whole * columns, rest, group, Index((), whole * columns))
