"""Attention for many queries, with a query in each lane.

The softmax then needs no sum across lanes, and keys and values are read where they lie, one number at a time. Keys are
taken in blocks, with an online softmax: what has been summed so far is rescaled whenever a block raises the maximum.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from strop.backends.cpu.attention.heads import Head, exponential, greater
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.codegen.tiling import exact_tiles
from strop.backends.cpu.codegen.vector import Vec, constant
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, within
from strop.ir.size import ceil_div, smaller, typical
from strop.ir.types import F32, I32, TensorType
from strop.kernel.fusion import Group
from strop.ops.attention import Extra


def emit_many_queries(phase: Phase, group: Group, vectors: int, block: int) -> Phase:
    """A task is `vectors` of queries of one head. `block` keys are taken at a time."""
    assert group.anchor is not None
    batch, heads, queries, _ = group.anchor.output.shape
    columns = vectors * phase.target.lanes
    count = ceil_div(queries, columns)
    with phase.loop_shared(batch * heads * count, phase.share) as task:
        number, per_head = phase.index(task), phase.index(count)
        rows = smaller(queries, columns)
        first = (number.binary("rem", per_head) * columns).min(phase.index(queries - rows))
        _Task(
            Head(phase, group, number // per_head), phase.bounded(first, queries - rows + 1), rows, vectors, block
        ).emit()
    return phase


class _Task:
    """`rows` queries from `first`. Scratch holds them, their scores and their results with the queries along a row."""

    def __init__(self, head: Head, first: Index, rows: int, vectors: int, block: int) -> None:
        self._head, self._phase, self._first, self._rows, self._block = head, head.phase, first, rows, block
        phase = head.phase
        self._lanes = phase.target.lanes
        self._columns = vectors * self._lanes
        self._starts = range(0, self._columns, self._lanes)
        self._height = min((phase.target.registers - 2) // vectors - 1, 8)
        self._queries = phase.scratch(F32, head.depth * self._columns)
        self._scores = phase.scratch(F32, (block + self._height) * self._columns)
        self._results = phase.scratch_tensor(TensorType(F32, (head.width, self._columns)))
        self._greatest, self._total, self._rescale = (phase.scratch(F32, self._columns) for _ in range(3))

    def emit(self) -> None:
        head, phase, columns = self._head, self._phase, self._columns
        often = typical(head.queries) >= 4 * columns
        keys, values, results = head.key_rows(often), head.value_rows(often), phase.pointer(self._results)
        sweep(
            phase, (head.depth, columns), lambda i: self._for_query(i[1], head.query, i[0]), self._queries, (columns, 1)
        )
        sweep(phase, (head.width * columns,), lambda _: expr.const(0, F32), results, (1,))
        for place, value in zip((self._greatest, self._total), head.start(), strict=True):
            place.store(value.splat(columns))
        first_query = phase.index(self._first)
        first, stop = head.seen_keys(first_query, first_query + phase.index(self._rows - 1))
        with phase.loop_between(0, (stop - first + (self._block - 1)) // self._block, head.keys) as number:
            start = first + phase.index(number * self._block)
            count = (stop - start).min(self._block)
            self._score(keys, start, count)
            self._weigh(start, count)
            self._add_values(values, start, count)
        factors = phase.scratch_tensor(TensorType(F32, (columns,)))
        phase.pointer(factors).store(head.reciprocal(self._total.load(columns)))
        head.store(
            self._first,
            self._rows,
            lambda i: expr.load(self._results, i[1] * columns + i[0]) * expr.load(factors, i[0]),
        )

    def _for_query(self, column: Index, read: Callable[..., Expr], along: Index, *guards: Index) -> Expr:
        """`read(query, along, guards)`, or zero in a column that has no query."""
        guards = (*within(column, self._rows), *guards)
        value = read(self._first + column, along, guards)
        return expr.where(expr.holds(guards), value, expr.const(0, value.dtype))

    def _multiply_add(self, sums: list[Vec], numbers: Sequence[Pointer], row: Pointer) -> None:
        """Add each of the numbers times a row of scratch."""
        vectors = [(row + start).load(self._lanes) for start in self._starts]
        for i, number in enumerate(numbers):
            factor = number.load()
            for j, vector in enumerate(vectors, i * len(vectors)):
                sums[j] = vector.multiply_add(factor, sums[j])

    def _score(self, keys: Callable[[Index], Pointer], start: Vec, count: Vec) -> None:
        """The last tile of keys repeats its last key."""
        head, phase, height = self._head, self._phase, self._height
        with phase.loop_between(0, (count + (height - 1)) // height, self._block) as tile:
            numbers = ((phase.index(tile * height + i)).min(count - 1) + start for i in range(height))
            rows = [keys(phase.bounded(number, head.keys)).pinned() for number in numbers]
            sums = [phase.constant(0, F32, self._lanes)] * (height * len(self._starts))
            unroll = math.gcd(head.depth, 2)
            with phase.loop(head.depth // unroll, sums) as step:
                for along in (step * unroll + i for i in range(unroll)):
                    self._multiply_add(sums, [row + along for row in rows], self._queries + along * self._columns)
            for total, (i, column) in zip(sums, itertools.product(range(height), self._starts), strict=True):
                (self._scores + (tile * height + i) * self._columns + column).store(total)

    def _staged(self, name: Extra, start: Vec, count: Vec) -> Pointer:
        """The bias or the mask for a block, as floats laid out like the scores."""
        head, phase, lanes = self._head, self._phase, self._lanes
        staged = phase.scratch(F32, (self._block + lanes) * self._columns)
        with phase.loop_between(0, (count + (lanes - 1)) // lanes, self._block) as chunk:
            left = phase.bounded(start + phase.index(chunk * lanes), head.keys)

            def element(i: Sequence[Index]) -> Expr:
                key = left + i[0]
                return self._for_query(i[1], functools.partial(head.extra, name), key, *within(key, head.keys)).cast(
                    F32
                )

            into = staged + chunk * (lanes * self._columns)
            sweep(phase, (lanes, self._columns), element, into, (self._columns, 1))
        return staged

    def _weigh(self, start: Vec, count: Vec) -> None:
        """Turn a block's scores into exponentials, and note by how much the sums so far must be rescaled."""
        head, phase, lanes, op = self._head, self._phase, self._lanes, self._head.op
        varying = [name for name, tensor in head.extras.items() if tensor.rank == 4 and tensor.shape[2] != 1]
        staged = {name: self._staged(name, start, count) for name in varying}
        score, arguments = expr.argument("score", F32), {name: expr.argument(name, F32) for name in staged}
        positions = head.position(phase.index(self._first)).cast(I32)
        before = [(self._greatest + column).load(lanes) for column in self._starts]
        greatest = list(before)
        with phase.loop_between(0, count, self._block, greatest) as row:
            key = phase.bounded(start + phase.index(row), head.keys)

            def extra(name: Extra) -> Expr:
                return (
                    arguments[name].cast(head.extras[name].dtype)
                    if name in staged
                    else head.extra(name, Index(), key, ())
                )

            formula = head.adjusted(score, extra)
            for i, column in enumerate(self._starts):
                at = row * self._columns + column
                given = {arguments[name]: (place + at).load(lanes) for name, place in staged.items()}
                raw = (self._scores + at).load(lanes)
                value = Lowering(phase, given=given | {score: raw}).value(formula)
                if op.ahead is not None or op.behind is not None:
                    distance = phase.index(key).cast(I32) - positions - constant(phase, np.arange(lanes) + column, I32)
                    for limit, sign in ((op.ahead, 1), (op.behind, -1)):
                        value = value if limit is None else (distance * sign <= limit).select(value, -math.inf)
                if value is not raw:
                    (self._scores + at).store(value)
                greatest[i] = greater(greatest[i], value)
        totals = [phase.constant(0, F32, lanes)] * len(before)
        with phase.loop_between(0, count, self._block, totals) as row:
            for i, column in enumerate(self._starts):
                place = self._scores + row * self._columns + column
                place.store(power := exponential(phase, place.load(lanes) - greatest[i]))
                totals[i] += power
        for old, new, total, column in zip(before, greatest, totals, self._starts, strict=True):
            (self._rescale + column).store(rescale := exponential(phase, old - new))
            (self._greatest + column).store(new)
            (self._total + column).store((self._total + column).load(lanes).multiply_add(rescale, total))

    def _add_values(self, values: Callable[[Index], Pointer], start: Vec, count: Vec) -> None:
        head, phase, lanes = self._head, self._phase, self._lanes
        for tiles in exact_tiles(head.width, self._height):
            with tiles.loop(phase) as along:
                sums = [phase.constant(0, F32, lanes)] * (tiles.length * len(self._starts))
                with phase.loop_between(0, count, self._block, sums) as row:
                    value = (values(phase.bounded(start + phase.index(row), head.keys)) + along).pinned()
                    self._multiply_add(
                        sums, [value + i for i in range(tiles.length)], self._scores + row * self._columns
                    )
                for total, (i, column) in zip(sums, itertools.product(range(tiles.length), self._starts), strict=True):
                    place = phase.pointer(self._results) + (along + i) * self._columns + column
                    place.store(place.load(lanes).multiply_add((self._rescale + column).load(lanes), total))
