"""A tile whose rows are a patch of an image. Its results stay in local memory, where a window slides over them.

Neighbouring patches overlap by the window's reach, and each computes those pixels for itself.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from strop.backends.gpu.families.depthwise import Taps
from strop.backends.gpu.families.product import Product, Store
from strop.backends.gpu.families.tile import Block, MatrixSchedule, Tiling
from strop.backends.gpu.render.kernel import KernelWriter
from strop.backends.gpu.render.storage import CHUNK
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Node, Value
from strop.ir.index import Guards, Index, flatten, unflatten, within
from strop.ir.size import ceil_div
from strop.kernel.fusion import Group
from strop.ops.contraction import Conv
from strop.ops.reduction import Pool, Reduce
from strop.ops.window import Window


def window_of(node: Node | None) -> Window | None:
    """The window of a convolution or a pool of images. A reduction of each whole image counts as a pool."""
    match node:
        case Node(Conv(window) | Pool(_, window), (x, *_)) if x.rank == 4:
            return window
        case Node(Reduce(_, (1, 2)), (x,)) if x.rank == 4 and all(type(size) is int and size for size in x.shape[1:3]):
            return Window.valid(x.shape[1:3])
    return None


@dataclass(frozen=True)
class PatchSchedule(MatrixSchedule):
    """A block gives `width` outputs across, and as many down as its tile allows. A thread takes `channels` of them."""

    width: int = 1
    channels: int = 1


class PatchTiling(Tiling):
    """The sizes that follow from a schedule, or from a schedule of arrays. `follower` slides the window.

    `outputs` and `inputs` are a block's height and width, after the window and before it.
    """

    schedule: PatchSchedule

    def __init__(self, product: Product, schedule: PatchSchedule, follower: Node) -> None:
        super().__init__(product, schedule)
        window = window_of(follower)
        assert window is not None
        self.follower, self.window = follower, window
        (tall, wide), (down, across), (_, height, width, _) = window.spans, window.strides, follower.output.shape
        breadth = (schedule.width - 1) * across + wide
        self.most_lines = (self.rows // breadth - tall) // down + 1
        bands = ceil_div(height, _at_least_one(self.most_lines))
        self.outputs = ceil_div(height, bands), schedule.width
        self.inputs = (self.outputs[0] - 1) * down + tall, breadth
        images = product.rows // (follower.inputs[0].shape[1] * follower.inputs[0].shape[2])
        self.patches = images, bands, ceil_div(width, schedule.width)
        self.grid = 1, images * bands * self.patches[2], self.grid[2]
        self.blocks = self.grid[1] * self.grid[2]
        # A thread takes a strip of outputs, one below the other, since their windows share most of their pixels.
        self.vectors = ceil_div(
            self.columns + (product.columns - self.columns) * (self.grid[2] == 1), schedule.channels
        )
        self.most_strips = self.threads // (self.vectors * schedule.width)
        self.strip = ceil_div(self.outputs[0], _at_least_one(self.most_strips))
        self.strips = ceil_div(self.outputs[0], self.strip)

    @property
    def patch_size(self) -> int:
        return self.inputs[0] * self.inputs[1] * self.sum_stride

    @property
    def local_bytes(self) -> int:
        return super().local_bytes + self.patch_size * self.follower.inputs[0].dtype.itemsize + 2 * CHUNK


def _at_least_one(count: Any) -> Any:
    return np.maximum(count, 1) if isinstance(count, np.ndarray) else max(count, 1)


class PatchBlock(Block):
    """One block's patch of a convolution, and of the `follower` that reads it. `taps` is None for a pool."""

    tiling: PatchTiling

    def __init__(
        self, tiling: PatchTiling, kernel: KernelWriter, weights: Value, follower: Group, taps: Taps | None
    ) -> None:
        super().__init__(tiling, kernel, weights)
        self._follower, self._taps, self._source = follower, taps, tiling.follower.inputs[0]
        self._image, *place = map(kernel.opaque, unflatten(kernel.block // tiling.grid[2], tiling.patches))
        self._corner = [i * size for i, size in zip(place, tiling.outputs, strict=True)]
        op, dtype = tiling.follower.op, self._source.dtype
        assert isinstance(op, Conv | Pool | Reduce)
        self._padding = expr.const(op.zero_point, dtype) if isinstance(op, Conv) else expr.identity(op.combine, dtype)

        lanes, (_, height, width, depth) = tiling.schedule.channels, tiling.follower.output.shape
        tasks = tiling.strips * tiling.outputs[1] * tiling.vectors
        shape = tiling.strips, tiling.outputs[1], tiling.vectors
        strip, self._across, self._vector = map(kernel.opaque, unflatten(kernel.clamped(kernel.thread, tasks), shape))
        self._down, self._busy = strip * tiling.strip, within(kernel.thread, tasks)
        vector, x = self.left // lanes + self._vector, self._corner[1] + self._across
        self._channel = kernel.clamped(vector, depth // lanes) * lanes
        self._outputs: list[tuple[tuple[Index, ...], Guards]] = []
        for down in (self._down + i for i in range(tiling.strip)):
            y = self._corner[0] + down
            guards = within(down, tiling.outputs[0]) + within(y, height) + within(x, width)
            pixel = self._image, kernel.clamped(y, height), kernel.clamped(x, width)
            self._outputs.append((pixel, guards + within(vector, depth // lanes)))

    def _pixel(self, row: Index) -> tuple[Index, Guards]:
        """The pixel that a row of the tile stands for, or else the nearest, and guards that fail in the padding."""
        kernel, window, inputs = self.kernel, self.tiling.window, self.tiling.inputs
        place = unflatten(kernel.clamped(row, inputs[0] * inputs[1]), inputs)
        pixel, guards = [self._image], list[Index]()
        for axis, size in enumerate(self._source.shape[1:3]):
            at = self._corner[axis] * window.strides[axis] - window.pads[axis][0] + place[axis]
            guards += within(at, size)
            pixel.append(kernel.clamped(at, size))
        return flatten(pixel, self._source.shape[:3]), tuple(guards)

    def row(self, row: Index) -> Index:
        return self.operands.row(self._pixel(row)[0])

    def results(self, row: Index, column: Index, sums: Sequence[Expr], guards: Guards = ()) -> list[Store]:
        tiling, (pixel, inside), stores = self.tiling, self._pixel(row), []
        guards, position = guards + within(row, tiling.inputs[0] * tiling.inputs[1]), row * tiling.sum_stride + column
        for store in self.operands.stores(pixel, self.left + column, sums):
            values = [expr.where(expr.holds(inside), value, self._padding) for value in store.values]
            stores.append(Store(position, values, guards))
            position += len(values)
        return stores

    def _output(self, pixel: Sequence[Index], lane: int, window: Sequence[Expr]) -> Expr:
        op, channel = self.tiling.follower.op, self._channel + lane
        if self._taps:
            return self._taps.of_window(pixel, channel, [seen.cast(self._taps.anchor.output.dtype) for seen in window])
        assert isinstance(op, Pool | Reduce)
        return self._follower.epilogue((*pixel, channel), _combined(op.combine, window))

    def await_inputs(self) -> None:
        """The window's weights are asked for first. They are the same whatever it sees."""
        unseen = [expr.argument("unseen", self._source.dtype)] * (
            self.tiling.window.size[0] * self.tiling.window.size[1]
        )
        pixel, _ = self._outputs[0]
        self.kernel.preload(self._output(pixel, lane, unseen) for lane in range(self.tiling.schedule.channels))
        super().await_inputs()

    def store(self, tensor: Value) -> None:
        kernel, tiling, window = self.kernel, self.tiling, self.tiling.window
        lanes, (height, width) = tiling.schedule.channels, tiling.inputs
        patch = kernel.local(self._source.dtype, tiling.patch_size)
        super().store(patch)
        kernel.barrier()

        @functools.cache
        def seen(down: int, across: int) -> list[Expr]:
            y, x = self._down * window.strides[0] + down, self._across * window.strides[1] + across
            y = y if y.high < height else kernel.clamped(y, height)
            return kernel.read(patch, (y * width + x) * tiling.sum_stride + self._vector * lanes, lanes)

        taps = list(itertools.product(*map(range, (0, 0), window.spans, window.dilations)))
        with kernel.when(self._busy):
            windows = [[seen(i * window.strides[0] + y, x) for y, x in taps] for i in range(tiling.strip)]
            for (pixel, guards), pixels in zip(self._outputs, windows, strict=True):
                values = [self._output(pixel, lane, [each[lane] for each in pixels]) for lane in range(lanes)]
                position = flatten((*pixel, self._channel), tiling.follower.output.shape)
                kernel.write(self._follower.output, position, values, guards)


def _combined(combine: str, terms: Sequence[Expr]) -> Expr:
    """As a tree, so that few operations wait for each other."""
    half = len(terms) // 2
    return expr.apply(combine, _combined(combine, terms[:half]), _combined(combine, terms[half:])) if half else terms[0]
