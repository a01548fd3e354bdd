"""Estimates a tiled product's time on a GPU, to pick the untuned schedule and to order the tuner's first tries.

The estimate is a weighted sum of counts. The weights were fitted to timings on an H100; on other devices only the
counts adapt, and tuning does the rest.
"""

from typing import Any

import numpy as np

from strop.artifact.gpu import WARP, GpuTarget
from strop.backends.gpu.families.tile import TENSOR_ALGORITHMS, Tiling
from strop.backends.gpu.render.kernel import LONGEST_RUN
from strop.ir.size import ceil_div
from strop.ir.types import F32, Array

# Nanoseconds for each count, under each of ALGORITHMS.
_WEIGHTS = {
    "launch": (830, 680, 200, 73),
    "blocks": (49, 57, 20, 22),
    "warps": (34, 14, 5.6, 12),
    "instructions": (0.077, 0.13, 0.12, 0.12),
    "multiplications": (0.15, 0.016, 0.22, 0.26),
    "lines loaded": (0.016, 0.11, 0.092, 0.4),
    "lines stored": (0.33, 1.2, 2.2, 2.2),
    "words fetched": (0.01, 0.036, 0.02, 0.028),
    "waves": (58, 330, 750, 1200),
    "serial instructions": (0.71, 0.21, 0.66, 0.33),
    "serial lines": (0.8, 0.64, 2.4, 0.53),
    "serial rounds": (33, 68, 55, 47),
    "exposed rounds": (33, 68, 55, 34),
    "has a loop": (620, 160, 480, 120),
    "is split": (220, 95, 190, 270),
    "partial sums": (1.9, 7.6, 4.7, 8.3),
}


def registers(tiling: Tiling) -> Any:
    """Roughly how many registers a thread needs."""
    s = tiling.schedule
    if s.algorithm == "warpgroup":
        return 48 + 16 * s.rows * s.columns
    live_steps = tiling.unroll if s.algorithm in ("registers", "tensor") else 1
    # A long float sum keeps a partial sum beside each accumulator.
    sums = s.rows * s.columns * (1 + (tiling.rounds * tiling.additions > LONGEST_RUN) * (tiling.product.dtype == F32))
    if s.algorithm in TENSOR_ALGORITHMS:
        return 24 + 4 * sums + (4 * s.rows + 8 * s.columns) * live_steps
    staged = (tiling.rows + tiling.columns) * tiling.round_words // tiling.threads * (s.algorithm == "local")
    return 24 + sums + 4 * (s.rows + s.columns) * live_steps + staged


def _step(tiling: Tiling, whole_words: bool) -> tuple[Any, Any, Any]:
    """In one step of a warp: its multiplications, its loads of weights, and the cache lines that its loads touch."""
    s, staged = tiling.schedule, tiling.schedule.algorithm in ("local", "pipeline")
    if s.algorithm in TENSOR_ALGORITHMS:
        row_lines = 4 if staged else 8 if whole_words else 16 * tiling.per_word
        return 2 * s.rows * s.columns, 2 * s.columns, 8 * s.columns + s.rows * row_lines
    across = np.minimum(s.column_workers, WARP)
    parts = np.minimum(s.split, WARP // across)
    down = np.minimum(s.row_workers, WARP // (across * parts))
    row_lines = ceil_div(down * parts, 8) if staged else down * ceil_div(parts, 8) * (1 if whole_words else 4)
    loads = 4 * ceil_div(s.columns, 4)
    return 4 * s.rows * s.columns, loads, loads * parts * ceil_div(across * s.columns, 32) + s.rows * row_lines


def counts(tiling: Tiling, target: GpuTarget) -> dict[str, Any]:
    """A compute unit's work counts towards throughput; that of one thread in each wave of blocks, towards latency."""
    s, product = tiling.schedule, tiling.product
    staged, split = s.algorithm in ("local", "pipeline"), s.split > 1
    warps, steps = ceil_div(tiling.threads, WARP), tiling.rounds * tiling.unroll
    blocks = ceil_div(tiling.blocks, target.compute_units)
    fitting = np.minimum((1 << 16) // (registers(tiling) * warps * WARP), np.minimum(64 // warps, 32))
    resident = np.minimum(fitting, max(target.local_bytes, 1 << 17) // (tiling.local_bytes + 1024))
    waves = ceil_div(blocks, np.maximum(resident, 1))

    whole_words = product.reads_words(tiling.per_word, 4) or (tiling.per_word == 1 and product.run % 4 == 0)
    fetch = (2 + 8 * product.padded) * (1 if whole_words else 4 * tiling.per_word) + 30 * (product.stored is None)
    products, weight_loads, lines = _step(tiling, whole_words or product.taps > 0)
    if product.taps:
        fetch, lines = product.taps * (8 + 10 * tiling.per_word), lines * product.taps
    chunks = [ceil_div(side * tiling.round_words, 4 * tiling.threads) for side in (tiling.rows, tiling.columns)]
    loop = steps * (products + weight_loads + s.rows * (1 if staged else fetch))
    loop = loop + tiling.rounds * (8 + staged * (chunks[0] * (fetch + 2) + 3 * chunks[1]))
    results = ceil_div(tiling.rows * tiling.columns, tiling.threads)
    instructions = 40 + loop + results * ((6 if product.dtype.kind == "f" else 22) + 2 * split * s.split)
    run: Any = np.where(split | (s.algorithm not in TENSOR_ALGORITHMS), 32, 16 * s.columns)
    return {
        "launch": np.ones_like(waves),
        "blocks": blocks,
        "warps": blocks * warps,
        "instructions": blocks * warps * instructions,
        "multiplications": blocks * warps * steps * products,
        "lines loaded": blocks * warps * steps * lines,
        "lines stored": blocks * tiling.rows * ceil_div(tiling.columns, run),
        "words fetched": tiling.blocks * tiling.words * (tiling.rows + tiling.columns) / target.compute_units,
        "waves": waves,
        "serial instructions": waves * instructions,
        "serial lines": waves * steps * lines,
        "serial rounds": waves * tiling.rounds,
        "exposed rounds": waves * tiling.rounds / np.maximum(tiling.slots - 1, 1),
        "has a loop": tiling.rounds > 1,
        "is split": split,
        "partial sums": results * s.split,
    }


def estimate(tiling: Tiling, target: GpuTarget) -> Array:
    """The time of each schedule, given a schedule of arrays."""
    if tiling.schedule.algorithm == "warpgroup":
        return np.asarray(1e9 + tiling.blocks * (tiling.rows + tiling.columns))
    column = ("registers", "local", "tensor", "pipeline").index(tiling.schedule.algorithm)
    return np.asarray(sum(_WEIGHTS[name][column] * count for name, count in counts(tiling, target).items()))
