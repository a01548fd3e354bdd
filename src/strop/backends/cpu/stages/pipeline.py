"""Runs stages depth first: a band of the last one's rows at a time, each pulling the rows that it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from strop.backends.cpu.codegen.phase import Machine, Phase, Share
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.stages.base import Channels, Image, Rows, Sink, Stage
from strop.backends.cpu.stages.convolution import Strided, strided
from strop.ir.expr import Expr
from strop.ir.index import Index, unflatten, within
from strop.ir.size import bounds, maybe
from strop.ir.types import I32, I64


@dataclass(frozen=True)
class Plan:
    """How a pipeline is cut into bands and shared among threads.

    The threads divide the channels in up to `channel_parts`, then the rows, and then the channels further.

    Channels are divided only if there is one stage, or if `sliced`.
    If `sliced`, the first stage's panels go through the depthwise stage after it one at a time.
    If `unrolled`, even a long epilogue is written out for each pixel of a tile.
    """

    band: int
    channel_parts: int = 1
    sliced: bool = False
    unrolled: bool = False


def pipeline(machine: Machine, stages: Sequence[Stage], plan: Plan) -> Phase:
    phase = Phase(machine)
    with phase.loop(1 if stages[0].flat else stages[0].conv.batch) as batch:
        _Pipeline(phase, stages, plan, batch).emit()
    return phase


def in_place(stage: Stage) -> Strided | None:
    """Where the stage can read its input without a copy, if anywhere."""
    conv, intake = stage.conv, stage.intake
    _, height, width, channels = conv.input.shape
    overhangs = not stage.flat and (maybe(intake.height > height) or maybe(intake.width > width))
    padded = intake.margin != (0, 0) or overhangs
    as_stored = intake.encoding.dtype == conv.input.dtype and intake.channels == channels
    if padded or stage.segmented or intake.overreads or not as_stored:
        return None
    found = strided(conv.group, conv.input, (conv.pixel.extent, channels) if stage.flat else conv.input.shape)
    return None if found is None or (intake.packed and found.strides[-2] != channels) else found


class _Pipeline:
    """Writes the loops of a pipeline."""

    def __init__(self, phase: Phase, stages: Sequence[Stage], plan: Plan, batch: Index) -> None:
        self._phase, self._stages, self._plan, self._batch = phase, stages, plan, batch
        self._stored = in_place(stages[0])
        self._most_rows = [min(plan.band, bounds(stages[-1].height)[1])]  # that each stage computes at a time
        for stage in reversed(stages[1:]):
            self._most_rows.insert(0, stage.intake.rows_for(self._most_rows[0]))
        self._ready = phase.local(I64, len(stages))  # the rows of each stage's input that have been made
        self._sources = [self._first_source(), *map(self._ring, range(1, len(stages)))]
        self._row_share, self._channel_share = self._shares()

    def _shares(self) -> tuple[Share, Share | None]:
        phase, plan, panels = self._phase, self._plan, self._stages[0].panels()[0]
        count = panels.groups * panels.per_group
        if count == 1 or (len(self._stages) > 1 and not plan.sliced):
            return phase.share, None
        part, parts = phase.share.part.cast(I32), phase.share.parts.cast(I32)
        row_parts = (parts // parts.min(min(plan.channel_parts, count))).min(
            phase.index(self._stages[-1].height).cast(I32)
        )
        channel_parts = (parts // row_parts).min(count)
        shares = (part // channel_parts, row_parts), (part.binary("rem", channel_parts), channel_parts)
        rows, channels = (Share(number.cast(I64), total.cast(I64)) for number, total in shares)
        return rows, channels

    def _first_pixel(self, stage: Stage, y: Index) -> Index:
        conv = stage.conv
        if stage.flat:
            return self._phase.tile_start(y, stage.width, conv.pixel.extent)
        if stage.segmented:
            return self._batch * conv.width + self._phase.tile_start(y, stage.width, conv.width)
        return (self._batch * conv.height + y) * conv.width

    def _first_source(self) -> Image:
        stage, stored = self._stages[0], self._stored
        if stored is None:
            return self._ring(0)
        start = self._phase.pointer(stored.tensor) + stored.offset
        if stage.flat:
            return Image(lambda y: start + self._first_pixel(stage, y) * stored.strides[0], stored.strides[0])
        return Image(lambda y: start + self._batch * stored.strides[0] + y * stored.strides[1], stored.strides[2])

    def _ring(self, number: int) -> Image:
        intake = self._stages[number].intake
        rows, channels = intake.rows_for(self._most_rows[number]), intake.channels
        if self._plan.sliced:
            rows, channels = (rows, self._stages[0].panel_width) if number else (intake.height, channels)
        if number or (not intake.packed and channels >= self._phase.target.lanes):
            channels += -channels % min(self._phase.target.lanes, 1 << (channels - 1).bit_length())
        return Image.ring(self._phase, intake.encoding.dtype, rows, intake.width, channels)

    def _sink(self, number: int, sources: Sequence[Image]) -> Sink:
        stage, phase = self._stages[number], self._phase
        conv = stage.conv

        def first_pixel(y: Index) -> Index:
            return self._first_pixel(stage, y)

        if number + 1 < len(self._stages):
            encoded = self._stages[number + 1].intake.encoding.of(conv.result)
            return Sink(phase, conv, encoded, sources[number + 1], first_pixel, False, self._plan.unrolled)
        output = Image(lambda y: phase.pointer(conv.group.output) + first_pixel(y) * conv.outputs, conv.outputs)
        return Sink(phase, conv, conv.result, output, first_pixel, True, self._plan.unrolled)

    def emit(self) -> None:
        phase, plan, stages = self._phase, self._plan, self._stages
        rows = phase.range_of(stages[-1].height, self._row_share)
        for number in range(len(stages)):
            (self._ready + number).store(phase.constant(0))
        if not plan.sliced:
            self._bands(rows, self._sources, None)
            return
        needed = self._needs(stages[1], rows)
        with phase.when((rows[0] < rows[1]) & (needed[0] < needed[1])):
            if self._stored is None:
                self._copy_input(self._needs(stages[0], needed))
            stages[0].prepare(phase, self._sources[0], needed, stages[0].height)
        for panels in stages[0].panels():
            with panels.loop(phase, self._channel_share) as channels:
                (self._ready + 1).store(phase.constant(0))
                self._bands(rows, [self._sources[0], self._sources[1].from_channel(channels.start)], channels)

    def _bands(self, rows: Rows, sources: Sequence[Image], channels: Channels | None) -> None:
        phase, band, height = self._phase, self._most_rows[-1], self._stages[-1].height
        with phase.loop_between(0, (rows[1] - rows[0] + band - 1) // band, height) as number:
            first = rows[0] + phase.index(number * band)
            self._produce(len(self._stages) - 1, (first, (first + band).min(rows[1])), sources, channels)

    def _needs(self, stage: Stage, rows: Rows) -> Rows:
        intake = stage.intake
        overhang, height = self._phase.index(intake.overhang), self._phase.index(intake.height)
        first, stop = rows[0] * intake.stride - overhang, (rows[1] - 1) * intake.stride - overhang
        return first.max(0), (stop + intake.span).min(height)

    def _produce(self, number: int, rows: Rows, sources: Sequence[Image], channels: Channels | None) -> None:
        phase, stage = self._phase, self._stages[number]
        if number or (self._stored is None and channels is None):
            first, stop = self._needs(stage, rows)
            first = first.max((self._ready + number).load())
            with phase.when(first < stop):
                (self._ready + number).store(stop)
                if number:
                    self._produce(number - 1, (first, stop), sources, channels)
                else:
                    self._copy_input((first, stop))
        source, sink = sources[number], self._sink(number, sources)
        if channels:
            stage.compute(phase, source, sink, rows, channels)
            return
        stage.prepare(phase, source, rows, self._most_rows[number])
        for panels in stage.panels():
            with panels.loop(phase, self._channel_share) as panel:
                stage.compute(phase, source, sink, rows, panel)

    def _copy_input(self, rows: Rows) -> None:
        """Encode and pad rows of the first stage's input."""
        phase, stage, image = self._phase, self._stages[0], self._sources[0]
        conv, intake = stage.conv, stage.intake
        _, height, width, inputs = conv.input.shape
        with phase.loop_between(*rows, intake.height) as y:
            first_pixel = self._first_pixel(stage, y) if stage.flat else None
            row, left = y - intake.margin[0], Index((), -intake.margin[1])
            if stage.segmented:
                row, left = Index(), left + phase.tile_start(y, stage.width, conv.width) * conv.window.strides[1]
            outside = () if stage.flat else within(row, height)

            def copy(row: Index | None) -> None:
                def element(index: Sequence[Index]) -> Expr:
                    column, channel = index[0] + left, index[1] // (intake.channels // inputs)
                    if first_pixel is not None:
                        at = unflatten(first_pixel + column, conv.input.shape[:3])
                        return conv.element((*at, channel), (), intake.encoding)
                    guards = (Index((), -1),) if row is None else within(column, width)
                    return conv.element((self._batch, row or Index(), column, channel), guards, intake.encoding)

                shape, strides = (intake.width, intake.channels), (image.pixel_stride, 1)
                vectors = 4 if intake.encoding.dtype.itemsize == 1 and phase.target.lanes == 16 else 1
                sweep(phase, shape, element, image.row(y).pinned(), strides, vectors)

            if not outside:
                copy(row)
                return
            inside = phase.all_of(outside)
            with phase.when(inside):
                copy(phase.bounded(phase.index(row), height))
            with phase.when(inside ^ True):
                copy(None)
