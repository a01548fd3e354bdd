"""A convolution in which each output channel reads many inputs: a matrix product over the window's runs."""

import itertools
from dataclasses import replace

import numpy as np

from strop.backends.cpu.codegen.dot import WIDENINGS, Dot, sixteen_bit_dot
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.packing import Packing
from strop.backends.cpu.codegen.phase import Machine, Packed, Phase
from strop.backends.cpu.codegen.tiles import (
    AUTO,
    Lookahead,
    Product,
    Tile,
    accumulate_narrow_run,
    accumulate_run,
    pixels_to_plan_for,
    summing_loop,
)
from strop.backends.cpu.codegen.tiling import exact_tiles, least_filled, overlapping_tiles
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.stages.base import Channels, Image, Intake, Panels, Rows, Sink, Stage, Total, panels_of
from strop.backends.cpu.stages.convolution import Convolution, Encoding
from strop.backends.cpu.stages.patches import gather_patches, patch_stride, patches_pay
from strop.ir import expr
from strop.ir.graph import Value
from strop.ir.index import Index
from strop.ir.size import bounds, ceil_div, is_open, larger, maybe, smaller, typical
from strop.ir.types import F16, F32, I8, I32, I64, Array
from strop.ops.window import Window

_UNROLLED_DOTS = 320
_FEW_PIXELS, _MANY_WEIGHTS = 32, 64 << 10
_WORTH_WIDENING = 48
"""The pixels that repay a pass over the weights."""


def _may_wait_for_weights(conv: Convolution) -> bool:
    """Whether reading the weights may take most of the time."""
    pixels = conv.pixel.extent
    few = least_filled(pixels) <= _FEW_PIXELS and (conv.batch == conv.height == 1 or not is_open(pixels))
    return few and conv.is_pointwise and conv.weights.type.size >= _MANY_WEIGHTS


def float_dot(conv: Convolution, machine: Machine) -> str:
    """Float weights are kept in 16 bits where that loses nothing, and may gain time."""
    if conv.input.dtype == F16:
        return "fma in float16"
    if conv.is_float and _may_wait_for_weights(conv):
        if conv.sixteen_bit_type == "bfloat16":
            return "fma of bfloat16"
        if conv.sixteen_bit_type and machine.target.widens_float16:
            return "fma of float16"
    return "fma"


def dense_product(conv: Convolution, machine: Machine, flat: bool) -> Product:
    """The product that computes one row of `conv`, or all its pixels if `flat`."""
    target, (_, rows, columns, inputs) = machine.target, conv.weights.shape
    joined = conv.groups == 1 and conv.window.dilations[1] == 1
    length, runs = (columns * inputs, rows) if joined else (inputs, rows * columns)
    if conv.is_float:
        name = "bf16" if machine.fast_math and "avx512bf16" in target.features and length % 2 == 0 else "fma"
        name = float_dot(conv, machine) if name == "fma" else name
    else:
        low, high = conv.weight_range
        bytes_ = conv.input.dtype.itemsize == 1 and high - low <= 255 and low >= -255 and high <= 255
        name = target.dot if bytes_ and (target.dot != "paired" or conv.pairs_fit) else sixteen_bit_dot(target)
        if name == "pmaddwd" and conv.weights.dtype == I8 and _may_wait_for_weights(conv):
            name = "pmaddwd of bytes"
    pixels, stride = conv.pixel.extent if flat else conv.width, conv.input.shape[3] * conv.window.strides[1]
    if patches_pay(conv, Dot(target, name)):
        length, runs, stride = length * runs, 1, patch_stride(conv)
    return Product(Dot(target, name), pixels_to_plan_for(pixels), conv.outputs // conv.groups, length, stride, runs)


def has_opaque_weights(conv: Convolution, machine: Machine) -> bool:
    """Whether the code is the same for any weights. An integer layer's bias may take in their sums, or their range."""
    if conv.is_float:
        return True
    if "neon" in machine.target.features:  # the weights decide how sums are narrowed, and whether products are paired
        rescales = any(node.kind == "rescale" for node in conv.result.walk())
        if rescales or (machine.target.dot == "paired" and not conv.pairs_fit):
            return False
    in_bytes = conv.weights.dtype.itemsize == conv.input.dtype.itemsize == 1
    return in_bytes and not conv.op.wide and Dense(conv, machine, AUTO).intake.encoding.shift == conv.op.zero_point


def _cut(pixels: int, length: int) -> tuple[int, int]:
    """The number and the width of rows of `length` that cover some pixels. Too few make one shorter row."""
    return ceil_div(pixels, length), length if least_filled(pixels) >= length else smaller(pixels, length)


class Dense(Stage):
    """The stage for a convolution that is computed as a matrix product.

    Bytes are multiplied as they are stored, and the zero points are settled apart.

    The input's goes into the bias. Weights that had one are moved into int8's range by `centre`, and `centre` times
    the sum of each pixel's window is added back.
    """

    def __init__(self, conv: Convolution, machine: Machine, tile: str, alone: bool = False, prefetch: bool = False):
        """A stage that is `alone` in its pipeline is free to cut its own rows."""
        self.conv, self.flat, self._prefetch = conv, alone and conv.is_pointwise, prefetch
        self.product = product = dense_product(conv, machine, self.flat)
        self.tile = self._tile_named(tile)
        dot, window, self.panel_width = self.tile.dot, conv.window, self.tile.columns
        self.height, self.width = conv.height, conv.width
        segment = self.tile.pixels * max(4, ceil_div(2 * window.spans[1], self.tile.pixels))
        if self.flat:
            self.height, self.width = _cut(conv.pixel.extent, self.tile.pixels)
        elif alone and conv.input.shape[1] == conv.height == window.size[0] == 1 and maybe(conv.width >= 8 * segment):
            self.segmented = window.pads[0][0] == 0
        if self.segmented:
            self.height, self.width = _cut(conv.width, segment)
        row_stride = 1 if self.segmented else window.strides[0]
        dtype, shift, self._centre = dot.instruction.activations, conv.op.zero_point, 0
        if dtype.itemsize == 1:
            shift = int(expr.limits(conv.input.dtype)[0] - expr.limits(dtype)[0])
            self._centre = conv.weight_centre
        self._summing = replace(product, pixels=min(bounds(self.width)[1], product.pixels), outputs=1).tile(AUTO)
        depth = max(dot.depth, self._summing.dot.depth if self._centre else 1)
        height = (self.height - 1) * row_stride + window.spans[0]
        width = (self.width - 1) * window.strides[1] + window.spans[1]
        if is_open(height, width) and not (window.is_padded or self.flat or self.segmented):
            height, width = conv.input.shape[1:3]  # no less, and plainly within the input
        self.intake = Intake(
            Encoding(dtype, shift),
            larger(height, 0),
            larger(width, 0),
            conv.input.shape[3],
            window.spans[0],
            row_stride,
            margin=(window.pads[0][0], window.pads[1][0]),
            packed=product.length > conv.weights.shape[3],
            overreads=product.length % depth > 0 or patches_pay(conv, dot),
        )
        self._window_sums: Image | None = None
        self._patches: Image | None = None
        self._most_rows = 1

    def _tile_named(self, name: str) -> Tile:
        return self.product.tile(name)

    @property
    def weight_bytes(self) -> int:
        return self.conv.weights.type.size * self.tile.dot.instruction.weights.itemsize

    def _bias(self) -> Array:
        conv, bias = self.conv, self.conv.bias
        if offset := conv.op.zero_point - self.intake.encoding.shift:
            bias = (bias - offset * conv.weight_data.sum((1, 2, 3), I64)).astype(I32)
        return bias

    def panels(self) -> list[Panels]:
        return panels_of(self.product.outputs, self.tile.columns, self.conv.groups)

    def prepare(self, phase: Phase, source: Image, rows: Rows, most_rows: int) -> None:
        self._most_rows = most_rows
        if patches_pay(self.conv, self.product.dot):
            self._patches = gather_patches(phase, self.conv, source, rows, most_rows)
        if not self._centre:
            return
        conv, tile = self.conv, self._summing
        self._window_sums = sums = Image.ring(phase, I32, most_rows, self.width, conv.groups)
        minus_centre = phase.table(self, lambda: np.full((1, *conv.weights.shape[1:]), -self._centre, I8))
        weights = self._packed(phase, minus_centre, tile, 1, 0)
        with phase.loop_between(*rows, self.height) as y, phase.loop(conv.groups) as group:
            start = (sums.row(y) + group).pinned()
            for tiles in overlapping_tiles(self.width, tile.pixels):
                with tiles.loop(phase) as x:
                    total = self._sums(phase, source, (y, x, group), replace(tile, pixels=tiles.length), 1, weights)
                    for pixel in range(tiles.length):
                        (start + (x + pixel) * conv.groups).store(total(pixel, 0, 1))

    def _panel(self, phase: Phase, channels: Channels) -> tuple[Pointer, Pointer]:
        """The weights and the bias of some output channels."""
        tile, dot, product = self.tile, self.tile.dot, self.product
        column_size = product.runs * ceil_div(product.length, dot.depth) * dot.depth
        group_columns = ceil_div(product.outputs, dot.lanes) * dot.lanes
        weights = self._packed(phase, self.conv.weights, tile, self.conv.groups, self._centre)
        weights = (weights + (channels.group * group_columns + channels.offset) * column_size).pinned()
        return weights, self.conv.bias_in(phase, tile.columns, self._bias) + channels.start

    def compute(self, phase: Phase, source: Image, sink: Sink, rows: Rows, channels: Channels) -> None:
        """Floats that are stored in 16 bits are widened by each tile, or for many rows once, into scratch."""
        tile, dot, (weights, bias) = self.tile, self.tile.dot, self._panel(phase, channels)
        if dot.name not in WIDENINGS or not (self.flat and maybe(self.conv.pixel.extent >= _WORTH_WIDENING)):
            self._tiles(phase, source, sink, rows, channels, (weights, bias))
            return
        are_many = (rows[1] - rows[0]) * tile.pixels >= _WORTH_WIDENING
        with phase.when(are_many ^ True):
            self._tiles(phase, source, sink, rows, channels, (weights, bias))
        with phase.when(are_many):
            lanes, steps = phase.target.lanes, self.product.runs * ceil_div(self.product.length, dot.depth)
            vectors = ceil_div(channels.count, dot.lanes) * steps
            widened = phase.scratch(F32, vectors * lanes)
            for tiles in exact_tiles(vectors, 4):
                with tiles.loop(phase) as first:
                    part = (weights + first * lanes).load(tiles.length * lanes)
                    (widened + first * lanes).store(WIDENINGS[dot.name](part))
            self._tiles(phase, source, sink, rows, channels, (weights, bias), widened)

    def _tiles(
        self,
        phase: Phase,
        source: Image,
        sink: Sink,
        rows: Rows,
        channels: Channels,
        panel: tuple[Pointer, Pointer],
        widened: Pointer | None = None,
    ) -> None:
        """With a `widened` copy of the panel's weights, each row is one whole tile."""
        tile, (weights, bias), width = self.tile, panel, self.tile.pixels if widened else self.width
        dot = replace(tile.dot, name="fma") if widened else tile.dot
        with phase.loop_between(*rows, self.height) as y:
            write = sink.row(y)
            taken = (self._window_sums.row(y) + channels.group).pinned() if self._window_sums else None
            if self._is_unrolled(tile, ceil_div(channels.count, dot.lanes)):
                for tap in range(self.conv.window.size[0]):  # computed here, outside the loop over tiles
                    self._row_start(source, y, channels.group, tap)
            for tiles in overlapping_tiles(width, tile.pixels, self._middle_tile):
                with phase.loop(tiles.count) as number:
                    x, pixels, ahead = tiles.first(phase, number), tiles.length, None
                    if self._prefetch and pixels == tile.pixels:
                        sink.prefetch(y, pixels, channels, x)
                        turn = (phase.index(y) - rows[0]) * phase.index(tiles.count) + phase.index(number)
                        ahead = self._lookahead(phase, weights, channels, turn)
                    start = bias if dot.starts_from_bias else None
                    at, own = (y, x, channels.group), replace(tile, dot=dot, pixels=pixels)
                    total = self._sums(phase, source, at, own, channels.count, widened or weights, start, ahead)
                    if not start:
                        total = _plus(total, lambda pixel, first, count: (bias + first).load(count))
                    if taken:
                        total = _less(total, [(taken + (x + i) * self.conv.groups).load() for i in range(pixels)])
                    write(x, pixels, channels.start, channels.count, total)

    @property
    def _middle_tile(self) -> int:
        """For rows of a few pixels. It costs compile time, and so is left out of layers that have many."""
        return min(self.tile.pixels, 2) if typical(self.conv.pixel.extent) <= 16 else 1

    def _lookahead(self, phase: Phase, weights: Pointer, channels: Channels, turn: Vec) -> Lookahead | None:
        tile, dot, product = self.tile, self.tile.dot, self.product
        turns = typical(self._most_rows) * ceil_div(typical(self.width), tile.pixels)
        if turns == 1 or product.outputs <= tile.columns:  # a lone tile streams by itself
            return None
        steps = product.runs * ceil_div(product.length, dot.depth)
        return Lookahead.of(phase, dot, weights, ceil_div(channels.count, dot.lanes), steps, turn, turns)

    def _packed(self, phase: Phase, weights: Value, tile: Tile, groups: int, centre: int) -> Pointer:
        dot = tile.dot
        packing = Packing(
            dot.instruction.weights, groups, self.product.runs, dot.depth, dot.lanes, tile.columns, centre
        )
        return phase.pointer(Packed(weights, replace(packing, paired=dot.name == "paired")))

    def _sums(
        self,
        phase: Phase,
        source: Image,
        at: tuple[Index, Index, Index],
        tile: Tile,
        outputs: int,
        weights: Pointer,
        bias: Pointer | None = None,
        ahead: Lookahead | None = None,
    ) -> Total:
        """The sums of one tile, which is `at` a row, a first pixel and a group."""
        (y, x, group), dot, window, product = at, tile.dot, self.conv.window, self.product
        if self._patches:
            source, window = self._patches, Window.valid((1, 1))
        vectors, steps = ceil_div(outputs, dot.lanes), ceil_div(product.length, dot.depth)
        tap_rows, tap_columns = window.size[0], product.runs // window.size[0]
        run_size, stride = steps * vectors * dot.lanes * dot.depth, source.pixel_stride
        if self.conv.has_long_epilogue and not dot.fits(tile.pixels, vectors, spare=4) and product.runs * steps >= 16:
            phase.free_vector_registers()
        sums = dot.first_sums(phase, tile.pixels, outputs, bias)

        def take_run(start: Pointer, tap_row: Index | int, tap_column: Index | int) -> None:
            start = (start + (x * window.strides[1] + tap_column * window.dilations[1]) * stride).pinned()
            pixels = [start + pixel * window.strides[1] * stride for pixel in range(tile.pixels)]
            run = Index() + tap_row * tap_columns + tap_column
            later = ahead.after(run * steps) if ahead else None
            if tile.dot == self.tile.dot and tile.pixels < self.tile.pixels:
                accumulate_narrow_run(phase, dot, sums, pixels, (weights + run * run_size).pinned(), steps)
            else:
                accumulate_run(phase, dot, sums, pixels, (weights + run * run_size).pinned(), steps, later)

        if self._is_unrolled(tile, vectors):
            for tap_row, tap_column in itertools.product(range(tap_rows), range(tap_columns)):
                take_run(self._row_start(source, y, group, tap_row), tap_row, tap_column)
        else:
            with summing_loop(phase, tap_rows, tap_columns * steps, sums) as row:
                start = self._row_start(source, y, group, row)
                with summing_loop(phase, tap_columns, steps, sums) as column:
                    take_run(start, row, column)
        return lambda pixel, start, count: dot.total(sums, tile.pixels, pixel, start, count)

    def _is_unrolled(self, tile: Tile, vectors: int) -> bool:
        runs, steps = self.product.runs, ceil_div(self.product.length, tile.dot.depth)
        return runs == 1 or runs * steps * vectors * max(tile.pixels, self.tile.pixels) <= _UNROLLED_DOTS

    def _row_start(self, source: Image, y: Index, group: Index, tap: Index | int) -> Pointer:
        if self._patches:
            return self._patches.row(y).pinned()
        at = y * self.intake.stride + tap * self.conv.window.dilations[0]
        return (source.row(at) + group * self.conv.weights.shape[3]).pinned()


def _plus(total: Total, other: Total) -> Total:
    return lambda *where: total(*where) + other(*where)


def _less(total: Total, for_each_pixel: list[Vec]) -> Total:
    return lambda pixel, start, count: total(pixel, start, count) - for_each_pixel[pixel]
