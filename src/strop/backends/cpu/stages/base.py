"""What a stage reads, what it writes to, and what it tells the pipeline about itself."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase, Share
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.stages.convolution import Convolution, Encoding
from strop.backends.cpu.target import L2_BYTES
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.size import bounds, ceil_div, typical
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
        width = bounds(width)[1] if bounds(width)[1] <= 1024 else width  # a fixed stride, where that wastes little
        row_stride = ceil_div(width * pixel_stride, line) * line
        start = phase.scratch(dtype, rows * row_stride)
        return Image(lambda y: start + y % rows * row_stride, pixel_stride)

    def from_channel(self, channel: Index) -> "Image":
        """The same memory, holding the channels from `channel` on."""
        return Image(lambda y: self.row(y) + channel * -1, self.pixel_stride)


@dataclass(frozen=True)
class Sink:
    """Where a stage's results go: its epilogue.

    Turns a convolution's sums into `formula`, and stores that. `first_pixel` places a row among all the pixels.
    """

    phase: Phase
    conv: Convolution
    formula: Expr
    image: Image
    first_pixel: Callable[[Index], Index]
    is_stored: bool
    unrolled: bool

    def row(self, y: Index, together: int = 1) -> Write:
        """The instructions for so many vectors go `together`, so that a long chain does not wait for itself."""
        phase, conv, formula = self.phase, self.conv, self.formula
        start, first_pixel = self.image.row(y).pinned(), self.first_pixel(y)
        width = max(together * phase.target.lanes_of(conv.sums.dtype), 16 if formula.dtype.itemsize == 1 else 1)
        if "neon" in phase.target.features and not conv.is_float:
            phase.reaches[conv.total, Index.of(conv.channel)] = conv.reaches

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
        if not self.is_stored or typical(conv.group.output.type.nbytes) < L2_BYTES:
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
        return min((outputs - 1) * self.stride + self.span, bounds(self.height)[1])


class Stage(ABC):
    """One layer of a pipeline. Computes `height` rows of `width` pixels: by default, those of the convolution's output.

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
    def panels(self) -> list["Panels"]:
        """The output channels."""

    def prepare(self, phase: Phase, source: Image, rows: Rows, most_rows: int) -> None:  # noqa: B027 - optional
        """Do the work that all the channels of these rows share."""

    @abstractmethod
    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None: ...


@dataclass(frozen=True)
class Panels:
    """A run of panels, each a group of output channels whose weights lie together.

    In each of `groups` of `outputs` channels, `count` panels of `columns`, from the channel `offset`.

    They are numbers `first` onward of the `per_group` panels that threads share in each group.
    """

    outputs: int
    groups: int
    columns: int
    count: int
    offset: int
    first: int
    per_group: int

    @contextmanager
    def loop(self, phase: Phase, share: Share | None = None) -> Iterator[Channels]:
        start, stop = phase.range_of(self.groups * self.per_group, share) if share else (None, None)
        with phase.loop(self.groups) as group:
            if start is None or stop is None:
                loop = phase.loop(self.count)
            else:
                before = phase.index(group * self.per_group + self.first)
                loop = phase.loop_between((start - before).max(0), (stop - before).min(self.count), self.count)
            with loop as panel:
                offset = panel * self.columns + self.offset
                yield Channels(group * self.outputs + offset, self.columns, group, offset)


def panels_of(outputs: int, columns: int, groups: int = 1) -> list[Panels]:
    """The whole panels of `columns` channels in each group of `outputs`, and then the narrower last one."""
    whole, rest = divmod(outputs, columns)
    kinds = ((columns, whole, 0, 0), (rest, int(rest > 0), whole * columns, whole))
    return [Panels(outputs, groups, *kind, whole + bool(rest)) for kind in kinds if kind[1]]
