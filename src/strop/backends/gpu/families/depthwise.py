"""Depthwise convolution: a thread keeps a small patch of outputs for a few channels in registers."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from strop.artifact.schedule import Schedule, Space
from strop.backends.gpu.families.family import GpuFamily, GpuSettings, best_first
from strop.backends.gpu.render.images import CHANNELS
from strop.backends.gpu.render.kernel import KernelWriter
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.backends.gpu.render.storage import CHUNK
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Node, Value
from strop.ir.index import Index, flatten, unflatten, within
from strop.ir.size import ceil_div, surely, typical
from strop.ir.types import F32, I32, TensorType
from strop.kernel.fusion import Group
from strop.ops.builder import constant
from strop.ops.contraction import Conv

MOST_TAPS = 81
_MOST_PRODUCTS = 600


@dataclass(frozen=True)
class DepthwiseSchedule(Schedule):
    """Each of the block's `threads` takes a patch of `rows` by `columns` pixels, and `channels` of their channels.

    `images` says what is read through images: "none", "inputs", "weights" or "both".
    """

    channels: int
    rows: int
    columns: int
    threads: int
    images: str = "none"


class GpuDepthwise(GpuFamily):
    """One depthwise convolution, with its epilogue."""

    name = "depthwise"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        match group.anchor:
            case Node(Conv(window, groups), (x, w)) as anchor if 1 < groups == x.shape[3] == w.shape[0]:
                if w.data is None or anchor.output.dtype not in (F32, I32):
                    return "it needs constant weights and 32-bit sums"
                return "its window is too large to unroll" if math.prod(window.size) > MOST_TAPS else None
        return "it is no depthwise convolution"

    def space(self) -> Space[DepthwiseSchedule]:
        assert self.whole.anchor is not None
        (x, w), output = self.whole.anchor.inputs, self.whole.anchor.output
        _, height, width, depth = map(typical, output.shape)
        taps, target = w.type.size // depth, self.target
        widest = min(CHUNK // self.storage.dtype(self.whole.storage.get(x, x)).itemsize, 8)
        channels = [n for n in (1, 2, 4, 8) if n <= widest and depth % n == 0]

        def allows(s: DepthwiseSchedule) -> bool:
            fills_pixels = s.images == "none" or s.channels >= CHANNELS
            return fills_pixels and s.channels * s.rows * s.columns * taps <= _MOST_PRODUCTS

        # Larger patches load less, until too few threads are left to hide the latency of the loads.
        busy = target.compute_units * (256 if target.is_gpu else 1)
        default = DepthwiseSchedule(min(channels[-1], 2), 1, 1, target.block_sizes(128)[0])
        changes: list[Any] = [{"channels": min(channels[-1], 4)}, {"columns": min(width, 2)}, {"rows": min(height, 2)}]
        for change in changes:
            larger = replace(default, **change)
            if allows(larger) and typical(output.type.size) >= busy * larger.channels * larger.rows * larger.columns:
                default = larger
        options = {
            "channels": best_first(default.channels, channels),
            "columns": best_first(default.columns, [n for n in (1, 2, 3, 4) if n <= width]),
            "rows": best_first(default.rows, [n for n in (1, 2, 3, 4) if n <= height]),
            "threads": best_first(default.threads, target.block_sizes(32, 64, 128, 256, 512)),
        }
        return Space(default, {**options, **self.image_options}, allows)

    def pack(self, schedule: DepthwiseSchedule) -> Sequence[Weights]:
        return [packed_filters(self.whole)]

    def write(self, schedule: DepthwiseSchedule, packed: Sequence[Weights]) -> KernelSource:
        group, anchor, (filters,) = self.whole, self.whole.anchor, packed
        assert anchor is not None and isinstance(anchor.op, Conv)
        shape, lanes = anchor.output.shape, schedule.channels
        batch, height, width, depth = shape
        tiles = (batch, ceil_div(height, schedule.rows), ceil_div(width, schedule.columns), depth // lanes)
        tasks = math.prod(tiles)
        kernel = self.writer(schedule.threads, ceil_div(tasks, schedule.threads))
        kernel.images.wanted = self.read_as_images(schedule.images, packed)
        task = kernel.block * schedule.threads + kernel.thread
        image, down, across, vector = map(kernel.opaque, unflatten(kernel.clamped(task, tasks), tiles))

        taps = Taps(group, filters)
        stores = []
        for row, column in itertools.product(range(schedule.rows), range(schedule.columns)):
            y, x = down * schedule.rows + row, across * schedule.columns + column
            at = (image, _inside(kernel, y, height), _inside(kernel, x, width))
            results = [taps.result(at, (y, x), vector * lanes + lane) for lane in range(lanes)]
            guards = (*within(task, tasks), *within(y, height), *within(x, width))
            stores.append((flatten((*at, vector * lanes), shape), results, guards))

        everything = [result for _, results, _ in stores for result in results]
        kernel.preload(everything)
        kernel.await_inputs()
        kernel.preload(everything)
        for position, results, guards in stores:
            kernel.write(group.output, position, results, guards)
        return kernel.source(self.name)


def packed_filters(group: Group) -> Weights:
    """[tap][channel]."""
    assert group.anchor is not None and group.anchor.inputs[1].data is not None
    weights = group.anchor.inputs[1].data
    by_tap = weights.reshape(len(weights), -1).T
    return Weights(TensorType.of(by_tap), lambda: by_tap)


class Taps:
    """The output elements of a depthwise convolution's group, as expressions with every tap written out."""

    def __init__(self, group: Group, filters: Weights) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, Conv)
        self.group, self.anchor, self.op, self.filters = group, group.anchor, group.anchor.op, filters
        # Integer padding is the zero point, whose share of each sum is then a constant.
        self.starts: Value | None = None
        if self.op.zero_point:
            sums = np.asarray(self.anchor.inputs[1].data).sum((1, 2, 3), dtype=np.int64)
            self.starts = constant((sums * -self.op.zero_point).astype(I32))

    def result(self, pixel: Sequence[Index], unclamped: Sequence[Index], channel: Index) -> Expr:
        """`unclamped` is the pixel's row and column before they were brought inside the output.

        Neighbouring windows share their loads only in that form.
        """
        return self.of_window(pixel, channel, self._window(pixel[0], unclamped[0], unclamped[1], channel))

    def of_window(self, pixel: Sequence[Index], channel: Index, window: Sequence[Expr]) -> Expr:
        """The same from what each tap sees, in the type of the sum."""
        dtype, depth = self.anchor.output.dtype, self.anchor.output.shape[3]
        total = expr.load(self.starts, channel) if self.starts else expr.const(0, dtype)
        for tap, seen in enumerate(window):
            weight = expr.load(self.filters, channel + tap * depth).cast(dtype)
            total = expr.apply("fma", seen, weight, total) if dtype == F32 else total + seen * weight
        return self.group.epilogue((*pixel, channel), total)

    def _window(self, image: Index, y: Index, x: Index, channel: Index) -> list[Expr]:
        """What each tap sees from the output at (y, x)."""
        source, window, zero_point = self.anchor.inputs[0], self.op.window, self.op.zero_point
        stored, (_, height, width, depth) = self.group.storage.get(source, source), source.shape
        top, left = y * window.strides[0] - window.pads[0][0], x * window.strides[1] - window.pads[1][0]
        corner = flatten((image, top, left, channel), source.shape)
        seen = []
        for down in range(0, window.spans[0], window.dilations[0]):
            for across in range(0, window.spans[1], window.dilations[1]):
                guards = (*within(top + down, height), *within(left + across, width))
                value = expr.load(stored, corner + (down * width + across) * depth, guards)
                value = value.cast(self.anchor.output.dtype)
                seen.append(expr.where(expr.holds(guards), value, zero_point) if zero_point else value)
        return seen


def _inside(kernel: KernelWriter, index: Index, extent: int) -> Index:
    return index if surely(index.high < extent) else kernel.clamped(index, extent)
