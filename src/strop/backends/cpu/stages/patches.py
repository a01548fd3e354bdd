"""Gathers each pixel's window into one run of bytes, its *patch*, for a convolution with very few input channels.

A dot product pads each run to whole steps. A picture's first 3x3 layer has three runs of 9 bytes, which take 9 steps of
four. As one run they take 7.
"""

import itertools
import math

from strop.backends.cpu.codegen.dot import Dot
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.tiling import exact_tiles
from strop.backends.cpu.stages.base import Image, Rows
from strop.backends.cpu.stages.convolution import Convolution
from strop.ir.size import ceil_div
from strop.ir.types import I8

_COPIED = 16
"""Bytes at a time. Those past a run's end are overwritten by the next run, or meet weights of zero."""
_COPY_COST = 2
"""As a multiple of a multiply-add's time."""


def patches_pay(conv: Convolution, dot: Dot) -> bool:
    """Whether the steps that are saved take longer than the copies. That needs the short vectors of Arm."""
    _, runs, columns, inputs = conv.weights.shape
    is_plain = conv.groups == 1 and conv.window.dilations[1] == 1
    if not (is_plain and "neon" in dot.target.features and dot.instruction.activations.itemsize == 1):
        return False
    length = columns * inputs
    saved = runs * ceil_div(length, dot.depth) - ceil_div(runs * length, dot.depth)
    each_step = ceil_div(conv.outputs, dot.lanes) * dot.instruction.cost / dot.instruction.pixels
    return saved * each_step > _COPY_COST * runs * ceil_div(length, _COPIED)


def patch_stride(conv: Convolution) -> int:
    length = math.prod(conv.weights.shape[2:])
    return ceil_div(conv.window.size[0] * length + -length % _COPIED, 8) * 8


def gather_patches(phase: Phase, conv: Convolution, source: Image, rows: Rows, most_rows: int) -> Image:
    """The patches of these rows of the output. `source` is padded, and a few bytes after its pixels may be read."""
    window, length, stride = conv.window, math.prod(conv.weights.shape[2:]), patch_stride(conv)
    patches = Image.ring(phase, I8, most_rows, conv.width, stride)
    with phase.loop_between(*rows, conv.height) as y:
        into = patches.row(y).pinned()
        runs = [source.row(y * window.strides[0] + tap * window.dilations[0]).pinned() for tap in range(window.size[0])]
        for tiles in exact_tiles(conv.width, 4):
            with tiles.loop(phase) as first:
                for x, (tap, run), start in itertools.product(
                    (first + i for i in range(tiles.length)), enumerate(runs), range(0, length, _COPIED)
                ):
                    part = (run + x * (window.strides[1] * source.pixel_stride) + start).load(_COPIED)
                    (into + x * stride + (tap * length + start)).store(part)
    return patches
