"""A product on Hopper's tensor cores, where four warps multiply tiles that lie in local memory.

Asynchronous copies keep several rounds of both operands on their way. A tile has rows of 128 bytes, whose 16-byte
chunks are swizzled: chunk `c` of row `r` lies at `c ^ r % 8`. The weights are packed so already. Their rows are also
reordered, so that a thread's results are runs of eight consecutive channels.
"""

import itertools

import numpy as np

from strop.backends.gpu.families.tile import Block, Tiling
from strop.backends.gpu.render import dialect
from strop.ir.index import Index, unflatten, within
from strop.ir.types import U32, Array

_ROW_WORDS = 32
_TILE_ROWS = 64


def pack(tiling: Tiling) -> Array:
    """[panel][step][row][swizzled chunk]. Row `8 * g + 2 * q + e` of each 32 is the channel `8 * q + 2 * g + e`."""
    words = tiling.product.packed_weights(tiling.grid[2] * tiling.columns, tiling.words * tiling.per_word).view(U32)
    chunks = words.reshape(-1, tiling.columns // 32, 4, 4, 2, tiling.words // _ROW_WORDS, 8, 4)
    chunks = chunks.transpose(0, 5, 1, 3, 2, 4, 6, 7).reshape(-1, 64, 4)
    row, chunk = np.divmod(np.arange(64), 8)
    return np.asarray(chunks.take(row * 8 + (chunk ^ row), axis=1))


def write(block: Block) -> None:
    kernel, schedule, tiling, operands = block.kernel, block.schedule, block.tiling, block.operands
    assert block.weights is not None and operands.words is not None
    source, packed, is_bytes = operands.words, block.weights, block.product.bytes
    group, warp, line, quarter = unflatten(kernel.thread, (schedule.row_workers, 4, 8, 4))
    tops = [(group * schedule.rows + i) * _TILE_ROWS for i in range(schedule.rows)]
    sums = [block.accumulators(tiling.columns // 2) for _ in tops]
    shares = []
    for run, (top, totals), half in itertools.product(
        range(tiling.columns // 32), zip(tops, sums, strict=True), (0, 1)
    ):
        eight = [totals[16 * run + 4 * g + 2 * half + e] for g in range(4) for e in range(2)]
        shares.append((top + warp * 16 + half * 8 + line, quarter * 8 + run * 32, eight))
    block.plan_results(shares)

    pixel_step, weight_step = tiling.rows * _ROW_WORDS, tiling.columns * _ROW_WORDS
    pixels = kernel.local(U32, tiling.slots * tiling.unroll * pixel_step)
    weights = kernel.local(U32, tiling.slots * tiling.unroll * weight_step)
    kernel.prefetch(packed)
    panel = (block.batch * tiling.grid[2] + block.panel) * (tiling.words * tiling.columns)
    first_row, chunk = unflatten(kernel.thread, (kernel.threads // 8, 8))
    swizzled = kernel.named(kernel.let("i32", f"{kernel.index(chunk)} ^ {kernel.index(first_row % 8)}"), 8)
    rows = [first_row + down for down in range(0, tiling.rows, kernel.threads // 8)]
    readable = [block.row(row) for row in rows]

    def copy_weights(turn: Index, slot: Index) -> None:
        size = tiling.unroll * weight_step
        for at in (kernel.thread * 4 + first for first in range(0, size, kernel.threads * 4)):
            kernel.copy_chunk(weights, slot * size + at, packed, panel + turn * size + at)

    def copy_pixels(turn: Index, slot: Index) -> None:
        for step, (row, inside) in itertools.product(range(tiling.unroll), zip(rows, readable, strict=True)):
            word = turn * tiling.round_words + step * _ROW_WORDS + chunk * 4
            place = (slot * tiling.unroll + step) * pixel_step + row * _ROW_WORDS + swizzled * 4
            position, guards = operands.position(inside, word, tiling.per_word)
            kernel.copy_chunk(pixels, place, source, position, (*guards, *block.has_row(row)))

    # With enough slots, one round's products still run while the next round waits for its copies.
    running = int(schedule.stages > 3)
    ahead = tiling.rounds if tiling.slots == tiling.rounds else schedule.stages - 1 - running
    for early in range(ahead):
        copy_weights(Index((), early), Index((), early))
    block.await_inputs()
    for early in range(ahead):
        copy_pixels(Index((), early), Index((), early))
        kernel.line("COMMIT_COPIES();")
    pin = " ".join(f"PIN_{'BYTES' if is_bytes else 'HALVES'}({t.attribute});" for totals in sums for t in totals)
    kernel.line(pin)
    with block.rounds() as turn:
        kernel.line(f"AWAIT_COPIES({ahead - 1}); PUBLISH_COPIES();")
        kernel.barrier()
        first_step = turn % tiling.slots * tiling.unroll
        left = kernel.address(pixels, first_step * pixel_step + tops[0] * _ROW_WORDS)
        right = kernel.address(weights, first_step * weight_step)
        left, right = (kernel.let("u64", f"DESCRIPTOR({tile})") for tile in (left, right))
        kernel.line("BEGIN_PRODUCTS();")
        for step, word, (i, totals) in itertools.product(range(tiling.unroll), range(0, 32, 8), enumerate(sums)):
            a = f"{left} + {(step * pixel_step + i * _TILE_ROWS * _ROW_WORDS + word) // 4}"
            b = f"{right} + {(step * weight_step + word) // 4}"
            kernel.line(dialect.warpgroup_product([total.attribute for total in totals], a, b, is_bytes))
        kernel.line("COMMIT_PRODUCTS();")
        if ahead < tiling.rounds:
            with kernel.when(within(turn + ahead, tiling.rounds)):
                later = kernel.named(kernel.let("i32", kernel.index(turn + ahead)), tiling.rounds)
                copy_pixels(later, later % tiling.slots)
                copy_weights(later, later % tiling.slots)
        kernel.line(f"COMMIT_COPIES(); AWAIT_PRODUCTS({running});")
    kernel.line("AWAIT_PRODUCTS(0);")
    kernel.line(pin)  # keeps the compiler from reading the sums before that wait
    block.finish(Index(), staged=True)
