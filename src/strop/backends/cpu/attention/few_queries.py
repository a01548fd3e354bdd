"""Attention for a few queries, as when a language model makes one token. Vectors go along each key and value."""

import math
from collections.abc import Sequence

import numpy as np

from strop.backends.cpu.attention.heads import Head, exponential, greater
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.codegen.tiling import exact_tiles
from strop.backends.cpu.codegen.vector import Vec, constant
from strop.ir import expr
from strop.ir.index import Index, Var, within
from strop.ir.types import F32, F64, I32, TensorType
from strop.kernel.fusion import Group

_KEYS_PER_SUM = 1024
"""Longer sums are made of partial sums, which bounds their rounding error."""


def emit_few_queries(phase: Phase, group: Group) -> Phase:
    """A task is one query of one head. Its row of scores lies in scratch."""
    assert group.anchor is not None
    batch, heads, queries, _ = group.anchor.output.shape
    with phase.loop_shared(batch * heads * queries, phase.share) as task:
        number, per_head = phase.index(task), phase.index(queries)
        head, row = Head(phase, group, number // per_head), phase.bounded(number.binary("rem", per_head), queries)
        first, stop = head.seen_keys(phase.index(row), phase.index(row))
        scores = phase.scratch(F32, head.keys + phase.target.lanes)
        greatest = _score(head, row, scores, first, stop)
        factor = head.reciprocal(_weigh(head, scores, greatest, stop - first))
        results = phase.scratch_tensor(TensorType(F32, (head.width,)))
        _add_values(head, scores, first, stop, factor, phase.pointer(results))
        head.store(row, 1, lambda i: expr.load(results, i[1]))
    return phase


def _score(head: Head, row: Index, scores: Pointer, first: Vec, stop: Vec) -> Vec:
    """Store the scores of these keys, followed by minus infinity up to a whole vector. Returns the greatest."""
    phase, lanes, keys = head.phase, head.phase.target.lanes, head.key_rows()
    query = phase.scratch(F32, head.depth)
    sweep(phase, (head.depth,), lambda i: head.query(row, i[0]), query, (1,))
    greatest = [head.start()[0].splat(lanes)]
    with phase.loop_between(0, (stop - first + (lanes - 1)) // lanes, head.keys, greatest) as chunk:
        left = first + phase.index(chunk * lanes)
        rows = [keys(phase.bounded((left + i).min(stop - 1), head.keys)).pinned() for i in range(lanes)]
        score, key = expr.argument("score", F32), Var("key", head.keys + lanes)
        formula = head.adjusted(
            score, lambda name: head.extra(name, row, Index.of(key), within(Index.of(key), head.keys))
        )
        products = _sums_of([_products(query, each, head.depth, lanes) for each in rows])
        value = Lowering(phase, {key: phase.bounded(left, head.keys) + lane(lanes)}, {score: products}).value(formula)
        value = (constant(phase, np.arange(lanes), I32) < (stop - left).cast(I32)).select(value, -math.inf)
        (scores + chunk * lanes).store(value)
        greatest[0] = greater(greatest[0], value)
    return greatest[0].across(greater)


def _products(query: Pointer, key: Pointer, depth: int, lanes: int) -> Vec:
    """A vector whose lanes add up to the dot product."""
    total = None
    for start in range(0, depth, lanes):
        count = min(lanes, depth - start)
        a, b = ((each + start).load(count) for each in (query, key))
        if count < lanes:
            zeros = query.function.constant(0, F32, count)
            a, b = (each.shuffle([min(i, count) for i in range(lanes)], zeros) for each in (a, b))
        total = a * b if total is None else a.multiply_add(b, total)
    assert total is not None
    return total


def _sums_of(vectors: Sequence[Vec]) -> Vec:
    """Lane i is the sum of the lanes of vector i. There are as many vectors as lanes."""
    lanes = len(vectors)
    while len(vectors) > 1:  # each round halves the lanes that belong to one sum
        even, odd = ([2 * i + parity for i in range(lanes)] for parity in (0, 1))
        vectors = [a.shuffle(even, b) + a.shuffle(odd, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def _weigh(head: Head, scores: Pointer, greatest: Vec, count: Vec) -> Vec:
    """Replace the scores by exponentials, and return their sum."""
    phase, lanes = head.phase, head.phase.target.lanes
    total = [phase.constant(0, F64, lanes)]
    with phase.loop_between(0, (count + (lanes - 1)) // lanes, head.keys, total) as chunk:
        place = scores + chunk * lanes
        place.store(powers := exponential(phase, place.load(lanes) - greatest))
        total[0] += powers.cast(F64)
    sink, has_sink = head.start()
    return total[0].across(Vec.__add__).cast(F32) + has_sink * exponential(phase, sink - greatest)


def _add_values(head: Head, powers: Pointer, first: Vec, stop: Vec, factor: Vec, into: Pointer) -> None:
    phase, lanes, values = head.phase, head.phase.target.lanes, head.value_rows()
    for tiles in exact_tiles(head.width, 8 * lanes):
        widths = [min(lanes, tiles.length - start) for start in range(0, tiles.length, lanes)]
        with tiles.loop(phase) as along:
            totals = [phase.constant(0, F32, width) for width in widths]
            with phase.loop_between(
                0, (stop - first + (_KEYS_PER_SUM - 1)) // _KEYS_PER_SUM, head.keys, totals
            ) as block:
                start, sums = phase.index(block * _KEYS_PER_SUM), [phase.constant(0, F32, width) for width in widths]
                with phase.loop_between(start, (start + _KEYS_PER_SUM).min(stop - first), head.keys, sums) as row:
                    value, power = (
                        (values(phase.bounded(first + phase.index(row), head.keys)) + along).pinned(),
                        (powers + row).load(),
                    )
                    for i, width in enumerate(widths):
                        sums[i] = (value + i * lanes).load(width).multiply_add(power, sums[i])
                totals[:] = map(Vec.__add__, totals, sums)
            for i, total in enumerate(totals):
                (into + along + i * lanes).store(total * factor)
