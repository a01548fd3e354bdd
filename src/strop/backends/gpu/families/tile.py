"""How a product is cut among blocks and threads, and how a block's sums become outputs."""

import functools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from strop.artifact.gpu import WARP
from strop.artifact.schedule import Schedule
from strop.backends.gpu.families.product import Operands, Product, Store
from strop.backends.gpu.render.kernel import KernelWriter
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Value
from strop.ir.index import Guards, Index, unflatten, within
from strop.ir.size import ceil_div, typical
from strop.ir.types import U32, TensorType


@dataclass(frozen=True)
class Worker:
    """What an algorithm gives a piece of the tile to. `rows` and `columns` are the units in which a piece is counted.

    In each step, it takes `words` words from every row.
    """

    threads: int
    rows: int
    columns: int
    words: int


_THREAD, _WARP = Worker(1, 1, 1, 4), Worker(WARP, 8, 16, 16)
WORKERS = {
    "registers": _THREAD,
    "local": _THREAD,
    "tensor": _WARP,
    "pipeline": _WARP,
    "warpgroup": Worker(4 * WARP, 64, 32, 32),
}
TENSOR_ALGORITHMS = ("tensor", "pipeline", "warpgroup")
STAGED_ALGORITHMS = ("local", "pipeline", "warpgroup")
STEP_WORDS = _WARP.words

_PRELOADED_RESULTS = 16


@dataclass(frozen=True)
class MatrixSchedule(Schedule):
    """How a product is tiled. Each of the algorithm's workers takes `rows` by `columns` of its units.

    A block has `row_workers * column_workers * split` workers; `split` of them share each sum. A worker takes up to
    `unroll` steps in a round of its loop. `stages` rounds are in flight in a pipeline. `images` says what is read
    through images: "none", "inputs", "weights" or "both".
    """

    algorithm: str
    rows: int
    columns: int
    row_workers: int
    column_workers: int
    split: int
    unroll: int
    stages: int = 1
    dot_product: bool = True
    images: str = "none"


class Tiling:
    """The sizes that follow from a schedule. The arithmetic has no branches on numbers, so that it takes arrays too."""

    def __init__(self, product: Product, schedule: MatrixSchedule) -> None:
        self.product, self.schedule = product, schedule
        tensor, worker = schedule.algorithm in TENSOR_ALGORITHMS, WORKERS[schedule.algorithm]
        self.per_word = 4 if product.bytes else 2 if tensor else 1
        self.step_words = worker.words
        self.threads = schedule.row_workers * schedule.column_workers * schedule.split * worker.threads
        self.rows = schedule.rows * schedule.row_workers * worker.rows
        self.columns = schedule.columns * schedule.column_workers * worker.columns
        self.grid = (product.batches, ceil_div(product.rows, self.rows), ceil_div(product.columns, self.columns))
        self.blocks = self.grid[0] * self.grid[1] * self.grid[2]
        steps = ceil_div(product.length, self.per_word * self.step_words * schedule.split)
        self.rounds = ceil_div(steps, schedule.unroll)
        self.unroll = schedule.unroll if product.open_length else ceil_div(steps, self.rounds)
        # To each sum in a round. A tensor core adds eight words at once, but truncates, which counts as four roundings.
        self.additions = self.unroll * self.step_words // (2 if tensor else 1)
        self.round_words = self.unroll * schedule.split * self.step_words
        self.words = self.rounds * self.round_words

    @property
    def slots(self) -> int:
        """The rounds that a pipeline has room for."""
        return self.rounds + (self.schedule.stages - self.rounds) * (self.schedule.stages < self.rounds)

    @property
    def packed_type(self) -> TensorType:
        """Of the constant weights, padded to whole tiles. Several numbers that share a word count as one."""
        dtype = U32 if self.per_word > 1 else self.product.packed_dtype
        return TensorType(dtype, (self.grid[0] * self.grid[2] * self.columns * self.words,))

    @property
    def sum_stride(self) -> int:
        """Between the rows of partial sums in local memory; the extra keeps rows apart from each other's banks."""
        return self.columns + 4 * (self.columns % 16 == 0)

    @property
    def local_bytes(self) -> int:
        sums = self.schedule.split * self.rows * self.sum_stride * (self.schedule.split > 1)
        staged = 0
        if self.schedule.algorithm == "local":
            staged = (self.round_words + 4) * self.rows + self.round_words * self.columns
        elif self.schedule.algorithm == "pipeline":
            staged = self.slots * self.round_words * (self.rows + 1 + self.columns)
        elif self.schedule.algorithm == "warpgroup":
            staged = self.slots * self.round_words * (self.rows + self.columns)
        return 4 * (sums + (staged - sums) * (staged > sums))


class Block:
    """One block's tile of a product. Constant `weights` come packed."""

    def __init__(self, tiling: Tiling, kernel: KernelWriter, weights: Value | None = None) -> None:
        self.tiling, self.product, self.schedule, self.weights = tiling, tiling.product, tiling.schedule, weights
        self.kernel = kernel
        self.batch, down, self.panel = map(self.kernel.opaque, unflatten(self.kernel.block, tiling.grid))
        self.top, self.left = down * tiling.rows, self.panel * tiling.columns
        self.operands = Operands(self.product, self.kernel, self.batch, tiling.per_word, tiling.words)
        self._accumulators: list[Expr] = []
        self._stores: list[Store] = []
        self._shares: list[tuple[Index, Index, list[Expr]]] = []
        self._gathers: list[tuple[Index, Index, list[Expr]]] = []

    def row(self, row: Index) -> Index:
        """The row of the left operand that a row of the tile reads."""
        return self.operands.row(self.top + row)

    def results(self, row: Index, column: Index, sums: Sequence[Expr], guards: Guards = ()) -> list[Store]:
        """What becomes of the sums that start at this place in the tile."""
        return self.operands.stores(self.top + row, self.left + column, sums, guards)

    def has_row(self, row: Index) -> Guards:
        """Asynchronous copies skip the tile's rows past the end: many copies of one row would queue up in the cache."""
        return within(self.top + row, self.product.rows)

    def accumulators(self, count: int) -> list[Expr]:
        """New sums, for the loop of `rounds` to add to."""
        sums = self._zeros(count)
        self._accumulators += sums
        return sums

    def _zeros(self, count: int) -> list[Expr]:
        return [self.kernel.variable(expr.const(0, self.product.dtype)) for _ in range(count)]

    def plan_results(self, shares: Sequence[tuple[Index, Index, list[Expr]]]) -> None:
        """Say where this thread's sums lie in the tile, as (row, first column, sums), ahead of the loop."""
        tiling, kernel = self.tiling, self.kernel
        self._shares = list(shares)
        if self.schedule.split == 1:
            for row, column, sums in shares:
                self._stores += self.results(row, column, sums)
            return
        # Partial sums meet in local memory, and every thread finishes a few outputs.
        size = tiling.rows * tiling.columns
        width = max(n for n in (1, 2, 4) if n == 1 or (size >= n * tiling.threads and tiling.columns % n == 0))
        for first in range(0, size // width, tiling.threads):
            task = kernel.thread + first
            row, vector = unflatten(kernel.clamped(task, size // width), (tiling.rows, tiling.columns // width))
            self._gathers.append((row, vector * width, self._zeros(width)))
            self._stores += self.results(*self._gathers[-1], within(task, size // width))

    def rounds(self) -> AbstractContextManager[Index]:
        """The loop along the sums."""
        if self.schedule.algorithm == "warpgroup":  # its sums cannot be set aside while products are under way
            return self.kernel.loop(self.tiling.rounds, 1)
        return self.kernel.summing_loop(self.tiling.rounds, 1, self._accumulators, self.tiling.additions)

    def await_inputs(self) -> None:
        """What a small epilogue reads is asked for now, so that it arrives while the loop runs."""
        results = [value for store in self._stores for value in store.values]
        early = results if len(results) <= _PRELOADED_RESULTS else []
        self.kernel.preload(early)
        leaves_room = typical(self.tiling.blocks) <= 2 * self.kernel.target.compute_units
        self.kernel.await_inputs(release_next=leaves_room and self.schedule.algorithm in TENSOR_ALGORITHMS)
        self.kernel.preload(early)

    def finish(self, part: Index, staged: bool) -> None:
        """Store the results. `part` is this thread's place in the split; `staged` says that local memory is in use."""
        kernel, tiling = self.kernel, self.tiling
        if self._gathers:
            if staged:
                kernel.barrier()
                kernel.reuse_local()
            plane = tiling.rows * tiling.sum_stride
            partial = kernel.local(self.product.dtype, self.schedule.split * plane)
            for row, column, sums in self._shares:
                kernel.write(partial, part * plane + row * tiling.sum_stride + column, sums)
            kernel.barrier()
            for row, column, sums in self._gathers:
                start = row * tiling.sum_stride + column
                terms = [kernel.read(partial, start + i * plane, len(sums)) for i in range(self.schedule.split)]
                for lane, total in enumerate(sums):
                    kernel.assign(total, kernel.value(_tree_sum([term[lane] for term in terms])))
        self.store(self.product.group.output)

    def store(self, tensor: Value) -> None:
        for at in range(0, len(self._stores), 4):
            batch = self._stores[at : at + 4]
            self.kernel.preload(value for store in batch for value in store.values)
            for store in batch:
                self.kernel.write(tensor, store.position, store.values, store.guards)


def _tree_sum(terms: Sequence[Expr]) -> Expr:
    if len(terms) <= 4:
        return functools.reduce(operator.add, terms)
    return _tree_sum(terms[: len(terms) // 2]) + _tree_sum(terms[len(terms) // 2 :])
