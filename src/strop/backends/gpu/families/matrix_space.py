"""The schedules of a product, ranked by an estimate of their time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from strop.artifact.gpu import WARP, GpuTarget
from strop.artifact.schedule import Choice, Space
from strop.backends.gpu.families.family import best_first
from strop.backends.gpu.families.matrix_cost import UNIT, estimate, registers
from strop.backends.gpu.families.product import Product
from strop.backends.gpu.families.tile import TENSOR_ALGORITHMS, WORKERS, MatrixSchedule, Tiling
from strop.ir.size import ceil_div
from strop.ir.types import I8

Ranking: TypeAlias = list[tuple[float, MatrixSchedule]]

_SEEDS = 12
MODEST_REGISTERS = 80
_LONGEST_WARPGROUP_SUM = 1 << 15
"""Truncation costs such a sum at most half of what rounding one operand to float16 may."""
_MOST_TAPS = 100
"""Of a fused depthwise convolution, in a round. This bounds the code's size."""
_SCALAR = {
    "rows": (1, 2, 4, 8),
    "columns": (1, 2, 4, 8),
    "row_workers": (1, 2, 4, 8, 16, 32, 64),
    "column_workers": (1, 2, 4, 8, 16, 32),
    "split": (1, 2, 4, 8, 16, 32, 64),
    "unroll": (1, 2, 4, 8),
    "stages": (1,),
}
_TENSOR = {
    "rows": (1, 2, 4, 7, 8),
    "columns": (1, 2, 4),
    "row_workers": (1, 2, 4, 8),
    "column_workers": (1, 2, 4),
    "split": (1, 2, 4, 8, 16),
    "unroll": (1, 2, 4, 8),
    "stages": (1,),
}
_WARPGROUP = {
    "rows": (1, 2),
    "columns": (1, 2, 3, 4, 6, 8),
    "row_workers": (1, 2),
    "column_workers": (1,),
    "split": (1,),
    "unroll": (1, 2),
    "stages": (2, 3, 4, 6),
}
_OPTIONS = {
    "registers": _SCALAR,
    "local": _SCALAR,
    "tensor": _TENSOR,
    "pipeline": {**_TENSOR, "stages": (2, 3, 4, 6)},
    "warpgroup": _WARPGROUP,
}


def algorithms(product: Product, target: GpuTarget) -> list[str]:
    found = ["registers", "local"]
    if target.tensor_cores and (product.halves or product.bytes):
        found.append("tensor")
        # An asynchronous copy moves whole chunks, and can pad only with zeros.
        zero_point, per_word = product.conv.zero_point if product.conv else 0, 4 if product.bytes else 2
        needs_padding = product.padded or product.centre
        if product.reads_words(per_word, 4) and not (zero_point and needs_padding):
            found.append("pipeline")
            # A warpgroup reads its tiles itself, so no sign can be flipped on the way, and no long sum set aside.
            as_stored = product.length <= _LONGEST_WARPGROUP_SUM if product.halves else product.left.dtype == I8
            found += ["warpgroup"] * (target.warpgroups and as_stored and not product.centre)
    return found


def possible(tiling: Tiling, target: GpuTarget) -> Any:
    """Whether a schedule works and wastes little; for a schedule of arrays, an array."""
    s, product = tiling.schedule, tiling.product
    worker = WORKERS[s.algorithm]
    steps = ceil_div(product.length, tiling.per_word * tiling.step_words)
    shared_out = ceil_div(tiling.rows * tiling.round_words, 4 * tiling.threads)
    fetches = shared_out if s.algorithm == "local" else s.rows * tiling.unroll
    return (
        (tiling.threads <= min(target.max_threads, 512))
        & (tiling.local_bytes <= target.local_bytes)
        & ((tiling.rows == worker.rows) | (tiling.rows < 2 * product.rows))
        & ((tiling.columns == worker.columns) | (tiling.columns < 2 * product.columns))
        & (s.split < 2 * steps)
        & ((s.unroll == 1) | (s.unroll * s.split < 2 * steps))
        & ((s.stages <= 2) | (s.stages <= tiling.rounds + 1))
        & (product.taps * fetches * tiling.per_word <= _MOST_TAPS)
        & (registers(tiling) <= 255)
        & (registers(tiling) * tiling.threads <= UNIT.registers)
        & ((s.split == 1) | (tiling.rows * tiling.columns <= 32 * tiling.threads))
    )


def ranked(product: Product, target: GpuTarget, algorithm: str, count: int) -> Ranking:
    """The `count` schedules of one algorithm with the least estimated times."""
    options = _OPTIONS[algorithm]
    grid: dict[str, Any] = dict(zip(options, (a.ravel() for a in np.meshgrid(*options.values())), strict=True))
    tiling = Tiling(product, MatrixSchedule(algorithm, **grid))
    # Other makers' GPUs are not known to give a thread as many registers as NVIDIA's. The tuner may still try more.
    usable = possible(tiling, target) & ((registers(tiling) <= MODEST_REGISTERS) | bool(target.capability))
    whole_warps = usable & (tiling.threads >= min(WARP, target.max_threads))
    grid = {name: values[whole_warps if whole_warps.any() else usable] for name, values in grid.items()}
    times = estimate(Tiling(product, MatrixSchedule(algorithm, **grid)), target)
    chosen: list[tuple[float, dict[str, Any]]] = [
        (float(times[i]), {name: int(values[i]) for name, values in grid.items()})
        for i in np.argsort(times, kind="stable")[:count]
    ]
    return [(time, MatrixSchedule(algorithm, **fields)) for time, fields in chosen]


def rankings(product: Product, target: GpuTarget) -> list[Ranking]:
    return [ranked(product, target, algorithm, _SEEDS) for algorithm in algorithms(product, target)]


def matrix_space(product: Product, target: GpuTarget, each: Sequence[Ranking]) -> Space[MatrixSchedule]:
    """`each` is the product's `rankings`."""
    usable = algorithms(product, target)

    def allows(s: MatrixSchedule) -> bool:
        offered = s.algorithm in usable and all(getattr(s, k) in values for k, values in _OPTIONS[s.algorithm].items())
        plain_dot = s.dot_product or s.algorithm not in TENSOR_ALGORITHMS
        return offered and plain_dot and bool(possible(Tiling(product, s), target))

    by_time = [schedule for _, schedule in sorted((pair for pairs in each for pair in pairs), key=lambda pair: pair[0])]
    if target.is_gpu:
        default = next(s for s in by_time if target.fast_local or s.algorithm == "registers")
    else:
        default = _for_cpu(product, target)
    seeds = dict.fromkeys([default, *by_time[:2], *(pairs[0][1] for pairs in each if pairs), *by_time])
    options: dict[str, tuple[Choice, ...]] = {
        name: best_first(getattr(default, name), [n for algorithm in usable for n in _OPTIONS[algorithm][name]])
        for name in ("split", "rows", "columns", "unroll", "row_workers", "column_workers", "stages")
    }
    options["algorithm"] = tuple(dict.fromkeys([default.algorithm, *usable]))
    if product.bytes and target.dot != "plain":
        options["dot_product"] = (True, False)
    return Space(default, _varied(options), allows, tuple(seeds)[1 : _SEEDS + 1])


def _varied(options: Mapping[str, tuple[Choice, ...]]) -> dict[str, tuple[Choice, ...]]:
    return {name: values for name, values in options.items() if len(values) > 1}


def _for_cpu(product: Product, target: GpuTarget) -> MatrixSchedule:
    """A CPU device runs a block as a loop: it gains nothing from more threads, and compiles large kernels slowly."""
    schedule = MatrixSchedule("registers", 1, 1, 1, 1, 1, 1)
    for name, value in [(name, n) for n in (2, 4) for name in ("columns", "rows", "column_workers", "row_workers")]:
        changes: dict[str, Any] = {name: value}
        if possible(Tiling(product, replace(schedule, **changes)), target):
            schedule = replace(schedule, **changes)
    return schedule
