"""A product on NVIDIA's tensor cores, fed straight from global memory or through a pipeline of local copies.

The weights are the instruction's 16-row operand, and the pixels its 8-column one. The order of a sum's terms is free,
and so is that of the weights' rows. They are chosen so that a lane's operands are 16 consecutive bytes of memory, and
its results are consecutive channels of two pixels: no transposition is needed on the way in or out.
"""

import itertools
from collections.abc import Sequence

from strop.artifact.gpu import WARP
from strop.backends.gpu.families.product import ONES
from strop.backends.gpu.families.tile import STEP_WORDS, Block, Tiling
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, unflatten, within
from strop.ir.types import U32, Array

Fragments = Sequence[Sequence[Expr]]
_FRAGMENT_WORDS = WARP * 4


def pack(tiling: Tiling) -> Array:
    """[panel][step][warp][tile][instruction][line][quarter][word][half]: each lane's four registers in turn."""
    schedule = tiling.schedule
    words = tiling.product.packed_weights(tiling.grid[2] * tiling.columns, tiling.words * tiling.per_word)
    shape = (-1, schedule.column_workers, 8, schedule.columns, 2, tiling.words // STEP_WORDS, 4, 2, 2)
    return words.view(U32).reshape(shape).transpose(0, 5, 1, 3, 7, 2, 6, 8, 4)


def write(block: Block) -> None:
    _Warp(block).write()


class _Warp:
    """Writes what one warp does."""

    def __init__(self, block: Block) -> None:
        self.block, self.kernel, self.schedule, self.tiling = block, block.kernel, block.schedule, block.tiling
        schedule = block.schedule
        shape = (schedule.split, schedule.row_workers, schedule.column_workers, WARP)
        self.part, down, across, lane = map(self.kernel.opaque, unflatten(self.kernel.thread, shape))
        line, self.quarter = unflatten(lane, (8, 4))
        tops = [(down * schedule.rows + i) * 8 for i in range(schedule.rows)]
        self.rows = [top + line for top in tops]
        self.sums = [[block.accumulators(4) for _ in range(schedule.columns)] for _ in tops]
        self.row_sums = [block.accumulators(4) for _ in tops] if block.product.centre else []
        shares = []
        for (i, top), pixel in itertools.product(enumerate(tops), range(2)):
            row_sum = self.row_sums[i][pixel] if self.row_sums else None
            sums = [
                block.operands.centred(tile[2 * half + pixel], row_sum) for tile in self.sums[i] for half in range(2)
            ]
            shares.append((top + self.quarter * 2 + pixel, (across * 8 + line) * len(sums), sums))
        block.plan_results(shares)
        assert block.weights is not None
        self.weights = block.weights
        self.kernel.prefetch(self.weights)
        self.step_size = self.tiling.columns * STEP_WORDS
        self.panel = (block.batch * self.tiling.grid[2] + block.panel) * (self.tiling.words * self.tiling.columns)
        self.fragments = [
            (across * 2 * schedule.columns + i) * _FRAGMENT_WORDS + lane * 4 for i in range(2 * schedule.columns)
        ]
        self.steps = [self.part + step * schedule.split for step in range(self.tiling.unroll)]

    def write(self) -> None:
        staged = self.schedule.algorithm == "pipeline"
        if staged:
            self._pipelined()
        else:
            self._direct()
        self.block.finish(self.part, staged)

    def _multiply(self, pixels: Fragments, weights: Fragments) -> None:
        """One step, of two instructions: four words for each tile of rows, and twice four for each tile of columns."""
        kernel, instruction = self.kernel, "MMA_BYTES" if self.block.product.bytes else "MMA_HALVES"
        left, right = [kernel.values(words) for words in pixels], [kernel.values(words) for words in weights]
        for half, (i, words) in itertools.product(range(2), enumerate(left)):
            pairs = [(sums, right[2 * j + half]) for j, sums in enumerate(self.sums[i])]
            for sums, registers in pairs + ([(self.row_sums[i], [f"{ONES}u"] * 4)] if self.row_sums else []):
                operands = [*(total.attribute for total in sums), *registers, *words[2 * half : 2 * half + 2]]
                kernel.line(f"{instruction}({', '.join(operands)});")

    def _direct(self) -> None:
        block, kernel, tiling = self.block, self.kernel, self.tiling
        rows = [block.row(row) for row in self.rows]

        def steps_of(turn: Index) -> list[Index]:
            return [turn * (tiling.round_words // STEP_WORDS) + step for step in self.steps]

        def weights_of(step: Index) -> Fragments:
            start = self.panel + step * self.step_size
            return [[expr.load(self.weights, start + at + i) for i in range(4)] for at in self.fragments]

        if tiling.rounds == 1:
            kernel.preload(word for step in steps_of(Index()) for words in weights_of(step) for word in words)
        block.await_inputs()
        with block.rounds() as turn:
            work = []
            for step in steps_of(turn):
                words = [step * STEP_WORDS + self.quarter * 4 + i for i in range(4)]
                work.append(([block.operands.left_words([(row, w) for w in words]) for row in rows], weights_of(step)))
            kernel.preload(word for both in work for fragments in both for words in fragments for word in words)
            for pixels, weights in work:
                self._multiply(pixels, weights)

    def _pipelined(self) -> None:
        block, kernel, tiling, operands = self.block, self.kernel, self.tiling, self.block.operands
        assert operands.words is not None
        source, steps = operands.words, tiling.round_words // STEP_WORDS
        plane = (tiling.rows + 1) * STEP_WORDS  # the spare row puts the steps of one pixel in different banks
        pixels = kernel.local(U32, tiling.slots * steps * plane)
        weights = kernel.local(U32, tiling.slots * steps * self.step_size)
        pixel_copies = []
        for first in range(0, tiling.rows * steps * 4, kernel.threads):
            row, step, quarter = unflatten(kernel.thread + first, (tiling.rows, steps, 4))
            place = step * plane + row * STEP_WORDS + quarter * 4
            pixel_copies.append((block.row(row), step * STEP_WORDS + quarter * 4, place, row))

        def copy_weights(turn: Index, slot: Index) -> None:
            size = steps * self.step_size
            for first in range(0, size // 4, kernel.threads):
                at = (kernel.thread + first) * 4
                with kernel.when(within(at, size)):
                    kernel.copy_chunk(weights, slot * size + at, self.weights, self.panel + turn * size + at)

        def copy_pixels(turn: Index, slot: Index) -> None:
            for inside, word, place, row in pixel_copies:
                with kernel.when(within(row, tiling.rows)):
                    position, guards = operands.position(inside, turn * tiling.round_words + word, tiling.per_word)
                    kernel.copy_chunk(
                        pixels, slot * (steps * plane) + place, source, position, (*guards, *block.has_row(row))
                    )

        ahead = min(self.schedule.stages - 1, tiling.rounds)
        for early in range(ahead):
            copy_weights(Index((), early), Index((), early))
        block.await_inputs()
        for early in range(ahead):
            copy_pixels(Index((), early), Index((), early))
            kernel.line("COMMIT_COPIES();")
        with block.rounds() as turn:
            kernel.line(f"AWAIT_COPIES({ahead - 1});")
            kernel.barrier()
            if ahead < tiling.rounds:
                with kernel.when(within(turn + ahead, tiling.rounds)):
                    later = kernel.named(kernel.let("i32", kernel.index(turn + ahead)), tiling.rounds)
                    copy_pixels(later, later % tiling.slots)
                    copy_weights(later, later % tiling.slots)
            kernel.line("COMMIT_COPIES();")
            for step in self.steps:
                at = turn % tiling.slots * steps + step
                words = [kernel.read(pixels, at * plane + row * STEP_WORDS + self.quarter * 4, 4) for row in self.rows]
                self._multiply(
                    [list(map(operands.signed, row)) for row in words],
                    [kernel.read(weights, at * self.step_size + fragment, 4) for fragment in self.fragments],
                )
