"""Attention on NVIDIA's tensor cores, in float16 with float32 sums.

A warp keeps its queries in registers. Keys and values pass through two slots of local memory, so one chunk arrives
while another is used. The scores come out of the first product in just the layout that the second one takes in.
"""

import itertools
from collections.abc import Sequence

from strop.backends.gpu.families.heads import AttentionSchedule, Heads, HeadsBlock, exponential, running_maximum
from strop.backends.gpu.render.kernel import Team
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Value
from strop.ir.index import Index, unflatten, within
from strop.ir.size import ceil_div, maybe
from strop.ir.types import F32, U32

Tile = list[Expr]
"""A lane's four sums of a 16 by 8 tile: two neighbours in its row, then the two that lie eight rows below."""


def _stride(length: int) -> int:
    """The words between two keys in local memory. The spare chunk puts any eight keys in different banks."""
    return ceil_div(length, 16) * 8 + 4


def _slots(heads: Heads, schedule: AttentionSchedule) -> int:
    return 2 if maybe(heads.keys > schedule.chunk) else 1


def registers(heads: Heads, schedule: AttentionSchedule) -> int:
    """Roughly how many a thread needs."""
    return 48 + schedule.rows * (ceil_div(heads.depth, 16) * 4 + ceil_div(heads.width, 16) * 8 + schedule.keys * 12)


def local_bytes(heads: Heads, schedule: AttentionSchedule, shuffles: bool) -> int:
    loop = _slots(heads, schedule) * schedule.chunk * (_stride(heads.depth) + _stride(heads.width))
    exchanged = schedule.rows * (ceil_div(heads.width, 16) * 8 + 4) * (schedule.split > 1)
    return 4 * (max(loop, schedule.threads * exchanged) + (not shuffles) * 4 * schedule.rows * schedule.threads)


def write(block: HeadsBlock) -> None:
    _Warp(block).write()


class _Warp:
    """Writes what one warp does. A lane has two rows of each sixteen, and lists here have an entry for each row."""

    def __init__(self, block: HeadsBlock) -> None:
        self.block, self.heads, self.schedule, self.kernel = block, block.heads, block.schedule, block.kernel
        kernel, schedule = self.kernel, self.schedule
        self.part, down, self.lane = unflatten(kernel.thread, (schedule.split, schedule.row_workers, 32))
        line, self.quarter = unflatten(self.lane, (8, 4))
        self.rows = [down * (schedule.rows * 16) + eighth * 8 + line for eighth in range(2 * schedule.rows)]
        self.places = [block.row(row) for row in self.rows]
        size = _slots(self.heads, schedule) * schedule.chunk
        self.staged = [(x, kernel.local(U32, size * _stride(x.shape[3]))) for x in (self.heads.k, self.heads.v)]

    def write(self) -> None:
        block, kernel, slots = self.block, self.kernel, _slots(self.heads, self.schedule)
        kernel.await_inputs(release_next=True)
        start, stop = block.seen_rounds()
        with kernel.scope():
            first = kernel.named(start, 1 << 26) if slots > 1 else Index()
            self._stage(first, first % slots)
        queries = self._queries()
        greatest = [kernel.variable(block.floor(place)) for place in self.places]
        totals = [kernel.variable(expr.const(0, F32)) for _ in self.rows]
        results = self._tiles(2 * ceil_div(self.heads.width, 16))
        with kernel.loop(block.rounds, 1, start, stop) as turn:
            kernel.line("AWAIT_COPIES(0);")
            kernel.barrier()
            if slots > 1:
                with kernel.scope(f"if ({kernel.index(turn)} + 1 < {stop})"):
                    later = kernel.named(kernel.let("i32", kernel.index(turn + 1)), block.rounds)
                    self._stage(later, later % slots)
            offset = self.part * (self.schedule.keys * 16)
            in_slot = turn % slots * self.schedule.chunk + offset
            products = self._products(queries, in_slot)
            powers = self._softmax(products, turn * self.schedule.chunk + offset, greatest, totals, results)
            self._weigh(powers, in_slot, results)
        kernel.line("AWAIT_COPIES(0);")
        self._finish(greatest, totals, results)

    def _tiles(self, count: int) -> list[list[Tile]]:
        zero, kernel = expr.const(0, F32), self.kernel
        return [[[kernel.variable(zero) for _ in range(4)] for _ in range(count)] for _ in range(self.schedule.rows)]

    def _stage(self, turn: Index, slot: Index) -> None:
        """Start a chunk on its way to local memory."""
        kernel, chunk = self.kernel, self.schedule.chunk
        copies = []
        for tensor, memory in self.staged:
            pieces = 2 * ceil_div(tensor.shape[3], 16)
            for task in (kernel.thread + first for first in range(0, chunk * pieces, kernel.threads)):
                offset, piece = unflatten(
                    task if task.high < chunk * pieces else kernel.clamped(task, chunk * pieces), (chunk, pieces)
                )
                key = turn * chunk + offset
                eight = [self.block.key(tensor, key, piece * 8 + i) for i in range(8)]
                place = (slot * chunk + offset) * _stride(tensor.shape[3]) + piece * 4
                copies.append((memory, place, eight, within(task, chunk * pieces)))
        kernel.preload(x for _, _, eight, _ in copies if not kernel.as_stored_halves(eight) for x in eight)
        for memory, place, eight, real in copies:
            if access := kernel.as_stored_halves(eight):
                with kernel.when(real):
                    kernel.copy_chunk(memory, place, access.tensor, access.index, access.guards)
            else:
                kernel.write(memory, place, [kernel.to_halves(*eight[i : i + 2]) for i in range(0, 8, 2)], real)
        kernel.line("COMMIT_COPIES();")

    def _queries(self) -> list[list[list[str]]]:
        """[sixteen rows][sixteen of the depth][register]."""
        pairs = [
            [
                [
                    [self.block.query(place, self.quarter * 2 + first + half * 8 + i) for i in range(2)]
                    for half in range(2)
                    for place in self.places[2 * tile : 2 * tile + 2]
                ]
                for first in range(0, self.heads.depth, 16)
            ]
            for tile in range(self.schedule.rows)
        ]
        self.kernel.preload(x for tile in pairs for step in tile for pair in step for x in pair)
        return [[[self.kernel.to_halves(*pair).attribute for pair in step] for step in tile] for tile in pairs]

    def _fragments(self, memory: Value, place: Index, transposed: bool) -> list[str]:
        """Two right operands of 16 by 8. Each lane gives the place of one row of eight halves."""
        names = [self.kernel.declare("u32", "0") for _ in range(4)]
        load = "LOAD_TRANSPOSED" if transposed else "LOAD_FRAGMENTS"
        self.kernel.line(f"{load}({', '.join(names)}, {self.kernel.address(memory, place)});")
        return names

    def _multiply(self, sums: Sequence[Tile], left: Sequence[str], right: Sequence[str]) -> None:
        for tile, operand in zip(sums, (right[:2], right[2:]), strict=True):
            self.kernel.line(f"MMA_HALVES({', '.join([*(x.attribute for x in tile), *left, *operand])});")

    def _products(self, queries: list[list[list[str]]], first_key: Index) -> list[list[Tile]]:
        (_, memory), products = self.staged[0], self._tiles(2 * self.schedule.keys)
        later, deeper, line = unflatten(self.lane, (2, 2, 8))
        mine = (first_key + later * 8 + line) * _stride(self.heads.depth) + deeper * 4
        for step, sixteen in itertools.product(range(len(queries[0])), range(self.schedule.keys)):
            right = self._fragments(memory, mine + sixteen * 16 * _stride(self.heads.depth) + step * 8, False)
            for sums, left in zip(products, queries, strict=True):
                self._multiply(sums[2 * sixteen : 2 * sixteen + 2], left[step], right)
        return products

    def _softmax(
        self, products: list[list[Tile]], first_key: Index, greatest: Tile, totals: Tile, results: list[list[Tile]]
    ) -> list[list[Expr]]:
        """Each row's exponentials. The running sums are rescaled to match."""
        kernel = self.kernel
        keys = [
            first_key + self.quarter * 2 + eighth * 8 + i for eighth in range(2 * self.schedule.keys) for i in (0, 1)
        ]
        scores = [
            [self.block.score(place, key, x) for key, x in zip(keys, _row(products, number), strict=True)]
            for number, place in enumerate(self.places)
        ]
        kernel.preload(itertools.chain(*scores))
        risen = [running_maximum(kernel, *pair) for pair in zip(greatest, scores, strict=True)]
        kernel.combine("max", risen, Team(4, self.quarter, 1))
        self._rescale(greatest, risen, totals, results)
        powers = [[exponential(kernel, x, top) for x in row] for row, top in zip(scores, risen, strict=True)]
        for total, row in zip(totals, powers, strict=True):
            kernel.assign(total, " + ".join(kernel.values([*row, total])))
        return powers

    def _rescale(self, greatest: Tile, risen: Tile, totals: Tile, results: list[list[Tile]]) -> None:
        for number, (old, new) in enumerate(zip(greatest, risen, strict=True)):
            shrink = exponential(self.kernel, old, new)
            for total in (totals[number], *_row(results, number)):
                self.kernel.assign(total, f"{total.attribute} * {shrink.attribute}")
            self.kernel.assign(old, new.attribute)

    def _weigh(self, powers: list[list[Expr]], first_key: Index, results: list[list[Tile]]) -> None:
        kernel, (_, memory), stride = self.kernel, self.staged[1], _stride(self.heads.width)
        wider, line = unflatten(self.lane, (2, 16))
        for sixteen in range(self.schedule.keys):
            pairs = [[kernel.values(row[at : at + 2]) for row in powers] for at in (4 * sixteen, 4 * sixteen + 2)]
            words = [[kernel.let("u32", "to_halves({}, {})".format(*pair)) for pair in half] for half in pairs]
            for step in range(len(results[0]) // 2):
                right = self._fragments(memory, (first_key + sixteen * 16 + line) * stride + wider * 4 + step * 8, True)
                for tile, sums in enumerate(results):
                    left = [word for half in words for word in half[2 * tile : 2 * tile + 2]]
                    self._multiply(sums[2 * step : 2 * step + 2], left, right)

    def _finish(self, greatest: Tile, totals: Tile, results: list[list[Tile]]) -> None:
        kernel, schedule = self.kernel, self.schedule
        kernel.combine("add", totals, Team(4, self.quarter, 1))
        if schedule.split > 1:
            kernel.barrier()
            kernel.reuse_local()
            warps, risen = Team(schedule.split, self.part, schedule.row_workers * 32), [*map(kernel.variable, greatest)]
            kernel.combine("max", risen, warps)
            self._rescale(greatest, risen, totals, results)
            kernel.combine("add", [*totals, *(x for tiles in results for tile in tiles for x in tile)], warps)
        for number, (row, place) in enumerate(zip(self.rows, self.places, strict=True)):
            factor, sums = self.block.factor(place, greatest[number], totals[number]), _row(results, number)
            for first in range(0, self.heads.width, 8):
                pair = [x * factor for x in sums[first // 4 : first // 4 + 2]]
                self.block.store(row, self.quarter * 2 + first, pair, within(self.part, 1))


def _row(tiles: list[list[Tile]], number: int) -> list[Expr]:
    """This lane's sums of one of its rows, from left to right."""
    return [x for tile in tiles[number // 2] for x in tile[number % 2 * 2 :][:2]]
