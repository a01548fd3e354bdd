"""Attention on a device's ordinary arithmetic units. Queries and one chunk's exponentials lie in local memory."""

import itertools
import math

from strop.backends.gpu.families.heads import AttentionSchedule, Heads, HeadsBlock, exponential, running_maximum
from strop.backends.gpu.render.kernel import Team
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import unflatten, within
from strop.ir.size import ceil_div
from strop.ir.types import F32

_LANES = 4


def _across(heads: Heads, schedule: AttentionSchedule) -> tuple[int, int]:
    """How many of a row's threads lie side by side across the values, and how many vectors each of them takes."""
    vectors = ceil_div(heads.width, _LANES)
    threads = min(schedule.split, 1 << (vectors - 1).bit_length())
    return threads, ceil_div(vectors, threads)


def sums_per_thread(heads: Heads, schedule: AttentionSchedule) -> int:
    return schedule.rows * _across(heads, schedule)[1] * _LANES


def local_bytes(heads: Heads, schedule: AttentionSchedule) -> int:
    """An upper bound. The threads' exchanges at the end reuse the memory of the loop."""
    loop = schedule.tile_rows * (heads.depth + schedule.chunk + 3 * _LANES) + (schedule.threads + 4) * schedule.rows
    return 4 * max(loop, (schedule.threads + 4) * (sums_per_thread(heads, schedule) + schedule.rows))


def write(block: HeadsBlock) -> None:
    heads, schedule, kernel = block.heads, block.schedule, block.kernel
    down, member = unflatten(kernel.thread, (schedule.row_workers, schedule.split))
    team, (side_by_side, vectors) = Team(schedule.split, member, 1), _across(heads, schedule)
    parts = schedule.split // side_by_side
    part, across = unflatten(member, (parts, side_by_side))
    rows = [down + i * schedule.row_workers for i in range(schedule.rows)]
    places = [block.row(row) for row in rows]
    columns = [(across + i * side_by_side) * _LANES + lane for i in range(vectors) for lane in range(_LANES)]
    steps = ceil_div(heads.depth, _LANES)
    query_stride, power_stride = (steps + 1) * _LANES, schedule.chunk + _LANES
    queries = kernel.local(F32, schedule.tile_rows * query_stride)
    powers = kernel.local(F32, schedule.tile_rows * power_stride)

    def zeros(count: int) -> list[list[Expr]]:
        return [[kernel.variable(expr.const(0, F32)) for _ in range(count)] for _ in rows]

    def multiply_add(sums: list[list[Expr]], left: list[list[Expr]], right: list[list[Expr]]) -> None:
        """`sums[i][j]` gains the dot product of `left[i]` and `right[j]`."""
        kernel.preload(itertools.chain(*right))
        for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right)):
            for pair in zip(a, b, strict=True):
                kernel.assign(sums[i][j], "MULTIPLY_ADD({}, {}, {})".format(*kernel.values([*pair, sums[i][j]])))

    kernel.await_inputs()
    with kernel.loop(ceil_div(schedule.tile_rows * steps, kernel.threads), 1) as turn:
        task = turn * kernel.threads + kernel.thread
        row, step = unflatten(kernel.clamped(task, schedule.tile_rows * steps), (schedule.tile_rows, steps))
        vector = [block.query(block.row(row), step * _LANES + lane) for lane in range(_LANES)]
        kernel.write(queries, row * query_stride + step * _LANES, vector, within(task, schedule.tile_rows * steps))
    greatest = [kernel.variable(block.floor(place)) for place in places]
    totals, results = [total for (total,) in zeros(1)], zeros(len(columns))

    with kernel.loop(block.rounds, 1, *block.seen_rounds()) as turn:
        kernel.barrier()
        offsets = [member + j * schedule.split for j in range(schedule.keys)]
        keys = [turn * schedule.chunk + offset for offset in offsets]
        products = zeros(len(keys))
        with kernel.loop(steps, 4) as step:
            left = [kernel.read(queries, row * query_stride + step * _LANES, _LANES) for row in rows]
            right = [[block.key(heads.k, key, step * _LANES + lane) for lane in range(_LANES)] for key in keys]
            multiply_add(products, left, right)
        scores = [
            [*map(block.score, itertools.repeat(place), keys, sums)]
            for place, sums in zip(places, products, strict=True)
        ]
        risen = [running_maximum(kernel, *pair) for pair in zip(greatest, scores, strict=True)]
        kernel.combine("max", risen, team)
        shrink = [exponential(kernel, *pair) for pair in zip(greatest, risen, strict=True)]
        for i, row in enumerate(rows):
            mine = [exponential(kernel, score, risen[i]) for score in scores[i]]
            for offset, power in zip(offsets, mine, strict=True):
                kernel.write(powers, row * power_stride + offset, [power])
            kernel.assign(totals[i], kernel.value(sum(mine, totals[i] * shrink[i])))
            kernel.assign(greatest[i], kernel.value(risen[i]))
        kernel.barrier()

        at_once = math.gcd(_LANES, schedule.chunk // parts)
        partial = zeros(len(columns))
        with kernel.loop(schedule.chunk // parts // at_once, 2) as step:
            first = (step * parts + part) * at_once
            keys = [turn * schedule.chunk + first + j for j in range(at_once)]
            left = [kernel.read(powers, row * power_stride + first, at_once) for row in rows]
            multiply_add(partial, left, [[block.key(heads.v, key, column) for key in keys] for column in columns])
        for i in range(len(rows)):
            for result, more in zip(results[i], partial[i], strict=True):
                kernel.assign(result, kernel.value(expr.apply("fma", result, shrink[i], more)))

    with kernel.scope():
        kernel.barrier()
        kernel.reuse_local()
        kernel.combine("add", totals, team)
        kernel.combine("add", [*itertools.chain(*results)], Team(parts, part, side_by_side))
    for i, row in enumerate(rows):
        factor = block.factor(places[i], greatest[i], totals[i])
        for at in range(0, len(columns), _LANES):
            block.store(row, columns[at], [x * factor for x in results[i][at : at + _LANES]], within(part, 1))
