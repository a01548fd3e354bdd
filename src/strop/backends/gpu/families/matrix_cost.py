"""Estimates a tiled product's time on a GPU, to pick the untuned schedule and to order the tuner's first tries."""

from typing import Any

import numpy as np

from strop.backends.gpu.families.family import ceil_div
from strop.backends.gpu.families.tile import TENSOR_ALGORITHMS, Tiling
from strop.backends.gpu.target import WARP, Target
from strop.ir.types import Array

_WEIGHTS = {
    "registers": (
        1400.0,
        0.1,
        0.0,
        0.0,
        0.19,
        0.0,
        18.0,
        0.085,
        0.79,
        190.0,
        0.0,
        710.0,
        180.0,
        0.73,
        0.0064,
        0.0,
        0.0,
        0.0,
        0.0,
    ),
    "local": (
        940.0,
        0.18,
        0.033,
        0.002,
        0.081,
        56.0,
        30.0,
        0.0,
        0.34,
        200.0,
        0.0,
        0.0,
        27.0,
        6.9,
        0.0086,
        0.57,
        0.0,
        0.092,
        110.0,
    ),
    "tensor": (
        800.0,
        0.2,
        0.023,
        0.0,
        0.36,
        0.0,
        18.0,
        0.18,
        1.0,
        450.0,
        0.0,
        490.0,
        150.0,
        3.2,
        0.0057,
        2.9,
        0.0,
        0.0,
        0.0,
    ),
    "pipeline": (
        0.0,
        0.0,
        0.25,
        0.0,
        0.0,
        0.0,
        0.0,
        0.74,
        0.086,
        1700.0,
        0.44,
        59.0,
        16.0,
        1.6,
        0.0094,
        0.3,
        11.0,
        0.22,
        26.0,
    ),
}


def registers(tiling: Tiling) -> Any:
    """Roughly how many registers a thread needs."""
    s = tiling.schedule
    live_steps = tiling.unroll if s.algorithm in ("registers", "tensor") else 1
    if s.algorithm in TENSOR_ALGORITHMS:
        return 24 + 4 * s.rows * s.columns + (4 * s.rows + 8 * s.columns) * live_steps
    staged = (tiling.rows + tiling.columns) * tiling.round_words // tiling.threads * (s.algorithm == "local")
    return 24 + s.rows * s.columns + 4 * (s.rows + s.columns) * live_steps + staged


def terms(tiling: Tiling, target: Target) -> list[Any]:
    """What the time is taken to be a weighted sum of."""
    s, product = tiling.schedule, tiling.product
    tensor, staged = s.algorithm in TENSOR_ALGORITHMS, s.algorithm in ("local", "pipeline")
    warps, steps = ceil_div(tiling.threads, WARP), tiling.rounds * tiling.unroll
    per_unit = ceil_div(tiling.blocks, target.compute_units)
    fitting = np.minimum((1 << 16) // (registers(tiling) * warps * WARP), np.minimum(2048 // (warps * WARP), 32))
    resident = np.maximum(np.minimum(fitting, max(target.local_bytes, 1 << 17) // (tiling.local_bytes + 1024)), 1)
    waves = ceil_div(per_unit, resident)

    whole_words = product.reads_words(tiling.per_word, 4) or (tiling.per_word == 1 and product.run % 4 == 0)
    fetch = (2 + 8 * product.padded) * (1 if whole_words else 4 * tiling.per_word) + 30 * (product.stored is None)
    if tensor:
        products, weight_loads, outputs = 2 * s.rows * s.columns, 2 * s.columns, 4 * s.rows * s.columns
        lines = 4 * weight_loads + s.rows * (4 if staged else 8 if whole_words else 16 * tiling.per_word)
    else:
        products, weight_loads, outputs = 4 * s.rows * s.columns, 4 * ceil_div(s.columns, 4), s.rows * s.columns
        across = np.minimum(s.column_workers, WARP)
        parts = np.minimum(s.split, WARP // across)
        down = np.minimum(s.row_workers, WARP // (across * parts))
        lines = weight_loads * parts * ceil_div(across * s.columns, 32)
        lines = lines + s.rows * (
            ceil_div(down * parts, 8) if staged else down * ceil_div(parts, 8) * (1 if whole_words else 4)
        )
    chunks = ceil_div(tiling.rows * tiling.round_words, 4 * tiling.threads)
    copies = chunks * (fetch + 2) + 3 * ceil_div(tiling.columns * tiling.round_words, 4 * tiling.threads)
    loop = steps * (products + weight_loads + s.rows * (1 if staged else fetch)) + tiling.rounds * (8 + copies * staged)
    finished = ceil_div(tiling.rows * tiling.columns, tiling.threads)
    epilogue = finished * (6 if product.dtype.kind == "f" else 22) + (s.split > 1) * (outputs + finished * s.split)
    instructions = 40 + loop + epilogue
    traffic = 4 * tiling.words * (tiling.rows + tiling.columns)
    in_flight = np.maximum(tiling.slots - 1, 1)
    store_pieces = tiling.rows * ceil_div(tiling.columns, np.where(s.split > 1, 32, 16 * s.columns if tensor else 32))
    return [
        np.ones_like(waves),
        per_unit * warps * instructions,
        per_unit * warps * steps * lines,
        per_unit * traffic,
        waves * instructions,
        waves * tiling.rounds / in_flight,
        per_unit,
        per_unit * warps * steps * products,
        per_unit * store_pieces,
        waves,
        (instructions - loop + loop / tiling.rounds),
        tiling.rounds > 1,
        s.split > 1,
        s.split * finished,
        tiling.blocks * traffic / target.compute_units,
        waves * steps * lines,
        per_unit * warps,
        per_unit * warps * epilogue,
        waves * tiling.rounds,
    ]


def estimate(tiling: Tiling, target: Target) -> Array:
    """The time of each schedule, given a schedule of arrays."""
    return np.asarray(np.array(_WEIGHTS[tiling.schedule.algorithm]) @ np.array(terms(tiling, target), np.float64))
