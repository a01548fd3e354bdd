"""Byte products on an Arm core that has no dot-product instruction.

`smull` and `smlal` add two products in each 16-bit lane, and `sadalp` adds neighbouring lanes into a 32-bit sum. So a
step takes four inputs for each of four channels, as `sdot` does. It overflows only if two weights that meet are -128.

A sum's lane sees two neighbouring inputs, a *pair*, in each half of a vector. Sixteen inputs that are loaded together
give each channel other pairs, so they serve four steps: in step s, channel c takes pair `c ^ s` of each half, which
is one `rev` instruction away. Fewer than sixteen inputs are repeated for all channels instead.
"""

from collections.abc import Sequence

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.vector import Vec
from strop.ir.types import I8, I16, I32, Array


def widening_product(x: Vec, w: Vec) -> Vec:
    """Of eight bytes each, in int16."""
    return Vec(x.writer, "poison", I16, 8).call("aarch64.neon.smull.v8i16", x, w)


def paired_dot(sums: Vec, x: Vec, w: Vec) -> Vec:
    pairs = widening_product(x.lanes(0, 8), w.lanes(0, 8)) + widening_product(x.lanes(8, 8), w.lanes(8, 8))
    if sums.writer.target.architecture == "arm":  # where LLVM does not join the two steps below by itself
        return sums.call("arm.neon.vpadals.v4i32.v8i16", sums, pairs)
    return sums + sums.call("aarch64.neon.saddlp.v4i32.v8i16", pairs)


def accumulate_paired(sums: list[Vec], pixels: Sequence[Pointer], weights: Pointer, steps: int) -> None:
    """As `Dot.accumulate`. The steps must begin a multiple of four from the start of their run."""
    vectors, whole = len(sums) // len(pixels), steps - steps % 4
    loaded: list[Vec] = []
    for step in range(steps):
        if step < whole:
            loaded = loaded if step % 4 else [(pixel + 4 * step).pinned(I16).load(8) for pixel in pixels]
            inputs = [pairs.shuffle([lane ^ step % 4 for lane in range(8)]) for pairs in loaded]
        else:
            if step % 2 == 0:
                count = 2 * min(steps - step, 2)
                twice = [lane // 2 if lane // 2 < count else -1 for lane in range(8)]
                loaded = [(pixel + 4 * step).pinned(I16).load(count).shuffle(twice).bitcast(I32) for pixel in pixels]
            inputs = [doubled.shuffle([step % 2 * 2 + lane // 2 for lane in range(4)]) for doubled in loaded]
        for vector in range(vectors):
            column = (weights + 16 * (step * vectors + vector)).load(16)
            for row, x in enumerate(inputs):
                sums[row * vectors + vector] = paired_dot(sums[row * vectors + vector], x.bitcast(I8), column)
        weights.function.settle(sums)


def in_paired_order(steps: Array) -> Array:
    """Weights [..., run, step, column, 4] as `accumulate_paired` reads them: in the same shape, but another order."""
    *outer, count, columns, _ = steps.shape
    pairs, whole = np.array(steps, I8, order="C").view(I16), count - count % 4
    blocks = pairs[..., :whole, :, :].reshape(*outer, whole // 4, 4, columns, 2).copy()
    for step in range(4):
        for column in range(4):
            pair = step ^ column  # of the first half; that of the second lies two steps further on
            pairs[..., step:whole:4, column::4, :] = blocks[..., pair // 2 :: 2, column::4, pair % 2].swapaxes(-1, -2)
    halves = pairs.reshape(*outer, count, columns // 4, 4, 2).swapaxes(-1, -2)
    return np.ascontiguousarray(halves).view(I8).reshape(steps.shape)


def pairs_fit(least: Array) -> bool:
    """Whether no two weights that may meet are both -128. `least` marks those that are, in a row for each output."""
    return not any((least[:, apart:] & least[:, :-apart]).any() for apart in (2, 8))
