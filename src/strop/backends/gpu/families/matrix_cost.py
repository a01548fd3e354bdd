"""Estimates a tiled product's time on a GPU, to pick the untuned schedule and to order the tuner's first tries.

Blocks are dealt out to the compute units. A unit holds as many at once as its registers and local memory allow, and
so works through its share in waves. Two things take time:

- Throughput. A unit's warps share its instruction issue, its tensor cores and its first-level cache, and all units
  share the second-level cache.
- Latency. One warp needs some time from its first instruction to its last, mostly to wait for loads. That is
  paid once for each wave.

These demands overlap, but never perfectly, so they are added as the sides of a right angle are.
`python -m benchmarks.gpu.estimates` shows what the estimate's choice loses against the best schedule measured.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from strop.artifact.gpu import WARP, GpuTarget
from strop.backends.gpu.families.tile import STAGED_ALGORITHMS, TENSOR_ALGORITHMS, Tiling
from strop.backends.gpu.render.kernel import LONGEST_RUN
from strop.backends.gpu.render.writer import known_factor
from strop.ir.size import ceil_div
from strop.ir.types import F32, Array


@dataclass(frozen=True)
class ComputeUnit:
    """What no driver reports about a compute unit, in round figures for a recent GPU. Times are in cycles."""

    registers: int = 1 << 16
    warps: int = 64
    instructions_per_cycle: float = 4
    tensor_words_per_cycle: float = 1024
    """Products of two words, by warpgroups. Single warps reach `warp_share` of that."""
    warp_share: float = 0.5
    lines_per_cycle: float = 1
    """Of the first-level cache, or rows of local memory's banks."""
    cache_bytes_per_cycle: float = 40
    """What the second-level cache delivers, for each unit of the device."""
    stored_lines_per_cycle: float = 1.5
    block_start: float = 100
    issue_interval: float = 1.5
    """Between two instructions of one warp."""
    load_latency: float = 500
    line_latency: float = 2
    """What each line that a load touches adds to that."""
    load_interval: float = 5
    """Between two loads of one warp that go straight to its registers."""
    product_latency: float = 300
    """From the issue of a warpgroup's products to their results."""


UNIT = ComputeUnit()


def registers(tiling: Tiling) -> Any:
    """Roughly how many registers a thread needs."""
    s = tiling.schedule
    if s.algorithm == "warpgroup":
        return 40 + 16 * s.rows * s.columns
    live_steps = 1 if s.algorithm in STAGED_ALGORITHMS else tiling.unroll
    # A long float sum keeps a partial sum beside each accumulator.
    sums = s.rows * s.columns * (1 + (tiling.rounds * tiling.additions > LONGEST_RUN) * (tiling.product.dtype == F32))
    if s.algorithm in TENSOR_ALGORITHMS:
        return 24 + 4 * sums + (4 * s.rows + 8 * s.columns) * live_steps
    staged = (tiling.rows + tiling.columns) * tiling.round_words // tiling.threads * (s.algorithm == "local")
    return 24 + sums + 4 * (s.rows + s.columns) * live_steps + staged


def _fetch(tiling: Tiling) -> tuple[int, int]:
    """The instructions, and of them the loads, that get four words of the left operand from global memory."""
    product, elements = tiling.product, 4 * tiling.per_word
    if product.taps:
        return product.taps * (8 + 3 * elements), 2 * product.taps
    whole_words = product.reads_words(tiling.per_word, 4) or (
        tiling.per_word == 1 and known_factor(product.run) % 4 == 0
    )
    loads = 1 if whole_words else elements
    return (2 + 8 * product.padded) * loads + 30 * (product.stored is None), loads


def _round(tiling: Tiling) -> tuple[Any, Any]:
    """A warp's instructions in one round of its loop, and the lines that its loads and copies touch."""
    s, (fetch, loads) = tiling.schedule, _fetch(tiling)
    staged = s.algorithm in STAGED_ALGORITHMS
    if s.algorithm == "warpgroup":
        instructions, lines = 4 * s.rows, s.rows * (16 + 8 * s.columns)
    elif s.algorithm in TENSOR_ALGORITHMS:
        instructions = 2 * s.rows * s.columns + 2 * s.columns + s.rows * (1 if staged else fetch)
        lines = 8 * s.columns + s.rows * (4 if staged else 8 * loads)
    else:
        across = np.minimum(s.column_workers, WARP)
        parts = np.minimum(s.split, WARP // across)
        down = np.minimum(s.row_workers, WARP // (across * parts))
        weight_loads = 4 * ceil_div(s.columns, 4)
        instructions = 4 * s.rows * s.columns + weight_loads + s.rows * (1 if staged else fetch)
        row_lines = ceil_div(down * parts, 8) if staged else down * ceil_div(parts, 8) * loads
        lines = weight_loads * parts * ceil_div(across * s.columns, 32) + s.rows * row_lines
    left, right = (ceil_div(side * tiling.round_words, 4 * tiling.threads) for side in (tiling.rows, tiling.columns))
    copies = staged * (left * (fetch + 2) + right * 3)
    return 8 + tiling.unroll * instructions + copies, tiling.unroll * lines + staged * 4 * (left * loads + right)


def estimate(tiling: Tiling, target: GpuTarget, unit: ComputeUnit = UNIT, after: tuple[Any, Any] = (0, 0)) -> Array:
    """The cycles that each schedule takes, given a schedule of arrays.

    `after` is a warp's instructions and lines for any work that follows the product in its kernel.
    """
    s, product = tiling.schedule, tiling.product
    tensor, warpgroups, split = s.algorithm in TENSOR_ALGORITHMS, s.algorithm == "warpgroup", s.split > 1
    warps, blocks = ceil_div(tiling.threads, WARP), ceil_div(tiling.blocks, target.compute_units)
    resident = np.minimum(unit.registers // (registers(tiling) * warps * WARP), unit.warps // warps)
    resident = np.minimum(resident, max(target.local_bytes, 1 << 17) // (tiling.local_bytes + 1024))
    waves = ceil_div(blocks, np.maximum(resident, 1))

    # Of one warp.
    instructions, lines = (tiling.rounds * each for each in _round(tiling))
    results = ceil_div(tiling.rows * tiling.columns, tiling.threads)
    instructions = 40 + instructions + results * ((6 if product.dtype.kind == "f" else 22) + 2 * split * s.split)
    instructions, lines = instructions + after[0], lines + 2 * split * results * s.split + after[1]
    # Of one block.
    tensor_rate = unit.tensor_words_per_cycle * (1 if warpgroups else unit.warp_share)
    stored_run: Any = np.where(split | (s.algorithm not in ("tensor", "pipeline")), 32, 16 * s.columns)
    stored_lines = tiling.rows * ceil_div(tiling.columns, stored_run)
    fetched_bytes = 4 * tiling.words * (tiling.rows + tiling.columns)
    demands = [
        blocks * warps * instructions / unit.instructions_per_cycle,
        blocks * tensor * tiling.rows * tiling.columns * tiling.words / tensor_rate,
        blocks * warps * lines / unit.lines_per_cycle,
        tiling.blocks * fetched_bytes / (target.compute_units * unit.cache_bytes_per_cycle),
    ]
    ends = blocks * (unit.block_start + stored_lines / unit.stored_lines_per_cycle)

    # A pipeline hides all but one of the loads that it has in flight. With enough stages it hides the products too.
    overlaps = s.stages > 3
    waits = (1 + (tiling.rounds - 1) / np.maximum(s.stages - 1 - warpgroups * overlaps, 1)) * unit.load_latency
    waits = waits + (tiling.rounds * ~overlaps * unit.product_latency if warpgroups else lines * unit.line_latency)
    if s.algorithm not in STAGED_ALGORITHMS:
        loads = s.rows + (2 * s.columns if tensor else 4 * ceil_div(s.columns, 4))
        waits = waits + tiling.rounds * tiling.unroll * loads * unit.load_interval
    latency = waves * (instructions * unit.issue_interval + waits)
    # Straight-line code asks for its weights while the kernel before still runs. A plain loop cannot.
    late = (tiling.rounds > 1) * (s.algorithm not in STAGED_ALGORITHMS) * 2 * unit.load_latency
    return np.asarray(np.sqrt(latency**2 + sum(demand**2.0 for demand in demands)) + ends + late)
