"""A product on a device's ordinary arithmetic units, from registers alone or staged through local memory."""

import itertools
from collections.abc import Callable, Sequence

from strop.backends.gpu.families.product import ONES
from strop.backends.gpu.families.tile import Block, Tiling
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Value
from strop.ir.index import Guards, Index, unflatten, within
from strop.ir.types import F32, U32, Array

Words = Sequence[Sequence[Expr]]


def pack(tiling: Tiling) -> Array:
    """[batch][panel][word][column]."""
    weights = tiling.product.packed_weights(tiling.grid[2] * tiling.columns, tiling.words * tiling.per_word)
    weights = (weights.view(U32) if tiling.product.bytes else weights).reshape(-1, tiling.columns, tiling.words)
    return weights.transpose(0, 2, 1)


def write(block: Block) -> None:
    kernel, schedule, tiling = block.kernel, block.schedule, block.tiling
    down, part, across = unflatten(kernel.thread, (schedule.row_workers, schedule.split, schedule.column_workers))
    rows, column = [down + i * schedule.row_workers for i in range(schedule.rows)], across * schedule.columns
    sums = [block.accumulators(schedule.columns) for _ in rows]
    row_sums = block.accumulators(len(rows)) if block.product.centre else []
    block.plan_results(
        [
            (row, column, [block.operands.centred(total, row_sums[i] if row_sums else None) for total in sums[i]])
            for i, row in enumerate(rows)
        ]
    )
    right = _right_operand(block)
    mine = [(step * schedule.split + part) * 4 for step in range(tiling.unroll)]

    def multiply(a: Words, b: Words) -> None:
        """`a` is [row][word] and `b` is [word][column]."""
        kernel.preload(itertools.chain(*a, *b))
        left = [kernel.values(words) for words in a]
        for word, weights in enumerate(map(kernel.values, b)):
            for i, words in enumerate(left):
                for total, weight in zip(sums[i], weights, strict=True):
                    kernel.assign(total, _multiply_add(block, words[word], weight, total.attribute))
                if row_sums:
                    kernel.assign(row_sums[i], _multiply_add(block, words[word], f"{ONES}u", row_sums[i].attribute))

    if schedule.algorithm == "registers":
        readable = [block.row(row) for row in rows]

        def words_of(turn: Index) -> list[Index]:
            return [turn * tiling.round_words + first + i for first in mine for i in range(4)]

        def weights_of(turn: Index) -> Words:
            return [[right(word, column + j) for j in range(schedule.columns)] for word in words_of(turn)]

        if tiling.rounds == 1:
            kernel.preload(itertools.chain(*weights_of(Index())))
        block.await_inputs()
        with block.rounds() as turn:
            multiply(
                [block.operands.left_words([(row, w) for w in words_of(turn)]) for row in readable], weights_of(turn)
            )
    else:
        dtype, stride = U32 if block.product.bytes else block.product.dtype, tiling.round_words + 4
        left_tile = kernel.local(dtype, tiling.rows * stride)
        right_tile = kernel.local(dtype, tiling.round_words * tiling.columns)

        def weight_copies(turn: Index) -> list[tuple[Value, Index, list[Expr], Guards]]:
            width, copies = min(schedule.columns, 4), []
            for word, chunk, guards in _shared_out(block, tiling.round_words, tiling.columns // width):
                words = [right(turn * tiling.round_words + word, chunk * width + j) for j in range(width)]
                copies.append((right_tile, word * tiling.columns + chunk * width, words, guards))
            return copies

        if tiling.rounds == 1:
            kernel.preload(word for copy in weight_copies(Index()) for word in copy[2])
        block.await_inputs()
        with block.rounds() as turn:
            copies = weight_copies(turn)
            for row, chunk, guards in _shared_out(block, tiling.rows, tiling.round_words // 4):
                readable_row, first = block.row(row), turn * tiling.round_words + chunk * 4
                words = block.operands.left_words([(readable_row, first + i) for i in range(4)])
                copies.append((left_tile, row * stride + chunk * 4, words, guards))
            kernel.preload(word for copy in copies for word in copy[2])
            if tiling.rounds != 1:
                kernel.barrier()
            for copy in copies:
                kernel.write(*copy)
            kernel.barrier()
            for at in mine:
                a = [kernel.read(left_tile, row * stride + at, 4) for row in rows]
                multiply(
                    a,
                    [kernel.read(right_tile, (at + i) * tiling.columns + column, schedule.columns) for i in range(4)],
                )
    block.finish(part, staged=schedule.algorithm == "local")


def _shared_out(block: Block, outer: int, inner: int) -> list[tuple[Index, Index, tuple[Index, ...]]]:
    """This thread's share of an [outer, inner] grid of copies, each with the guards for being a real one."""
    kernel, count = block.kernel, outer * inner
    tasks = [kernel.thread + first for first in range(0, count, kernel.threads)]
    places = [unflatten(task if task.high < count else kernel.clamped(task, count), (outer, inner)) for task in tasks]
    return [(a, b, within(task, count)) for task, (a, b) in zip(tasks, places, strict=True)]


def _right_operand(block: Block) -> Callable[[Index, Index], Expr]:
    """Gives the right operand at (word, column of the tile)."""
    product, tiling, packed = block.product, block.tiling, block.weights
    if packed is None:
        return lambda word, column: block.operands.right_element(word, block.left + column)
    block.kernel.prefetch(packed)
    start = (block.batch * tiling.grid[2] + block.panel) * (tiling.words * tiling.columns)
    dtype = U32 if product.bytes else product.dtype
    return lambda word, column: expr.load(packed, start + word * tiling.columns + column).cast(dtype)


def _multiply_add(block: Block, a: str, b: str, total: str) -> str:
    if block.product.bytes:
        return f"{'dot4' if block.schedule.dot_product else 'plain_dot4'}({a}, {b}, {total})"
    if block.product.dtype == F32:
        return f"MULTIPLY_ADD({a}, {b}, {total})"
    return f"(i32)((u32){total} + (u32){a} * (u32){b})"
