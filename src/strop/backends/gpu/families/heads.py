"""Attention as a kernel sees it: for each batch entry and group of heads, rows of queries against keys and values.

The heads that share keys and values are stacked, so a row is one head of one query. The softmax is taken online: a
kernel goes through the keys in chunks, and keeps for each row the greatest score so far, the sum of the exponentials
and the weighted sum of the values. Both sums are scaled down whenever the greatest score rises.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from strop.artifact.schedule import Schedule
from strop.backends.gpu.render.kernel import KernelWriter
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Node, Value
from strop.ir.index import Guards, Index, flatten, unflatten, within
from strop.ir.size import ceil_div
from strop.ir.types import F32
from strop.kernel.fusion import Group
from strop.ops.attention import Attention
from strop.ops.movement import Transpose


@dataclass(frozen=True)
class AttentionSchedule(Schedule):
    """How attention is tiled. A block has `row_workers * split` workers: threads, or warps on tensor cores.

    Each takes `rows` rows and, from every chunk, `keys` keys. On tensor cores both are counted in sixteens.
    """

    algorithm: str
    rows: int
    keys: int
    row_workers: int
    split: int

    @property
    def unit(self) -> int:
        return 16 if self.algorithm == "tensor" else 1

    @property
    def threads(self) -> int:
        return self.row_workers * self.split * (32 if self.algorithm == "tensor" else 1)

    @property
    def tile_rows(self) -> int:
        return self.rows * self.row_workers * self.unit

    @property
    def chunk(self) -> int:
        return self.keys * self.split * self.unit


class Heads:
    """The sizes of an attention, whose output then goes through `moves`: reshapes and transposes."""

    def __init__(self, group: Group, moves: Sequence[Node]) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, Attention)
        self.group, self.op, self.moves = group, group.anchor.op, moves
        self.q, self.k, self.v = group.anchor.inputs[:3]
        self.extras = self.op.named(group.anchor.inputs)
        self.batch, heads, self.queries, self.depth = self.q.shape
        _, self.groups, self.keys, self.width = self.v.shape
        self.stacked = heads // self.groups
        self.rows = self.queries * self.stacked

    def grid(self, schedule: AttentionSchedule) -> tuple[int, int, int]:
        return self.batch, self.groups, ceil_div(self.rows, schedule.tile_rows)


class HeadsBlock:
    """One block's operands and results. Rows count from the top of its tile, and keys from the first of all."""

    def __init__(self, heads: Heads, schedule: AttentionSchedule, kernel: KernelWriter) -> None:
        self.heads, self.schedule, self.kernel = heads, schedule, kernel
        self.entry, self.group, tile = map(kernel.opaque, unflatten(kernel.block, heads.grid(schedule)))
        self.top = tile * schedule.tile_rows
        self.rounds = ceil_div(heads.keys, schedule.chunk)
        self._read = heads.group.read

    def row(self, row: Index) -> tuple[Index, Index]:
        """The head and the query of a row, or of the last one if it lies past the end."""
        query, head = unflatten(
            self.kernel.clamped(self.top + row, self.heads.rows), (self.heads.queries, self.heads.stacked)
        )
        return self.group * self.heads.stacked + self.kernel.opaque(head), self.kernel.opaque(query)

    def _element(self, tensor: Value, head: Index, position: Index, along: Index) -> Expr:
        """Zero past the end of the last two axes."""
        guards = (*within(position, tensor.shape[2]), *within(along, tensor.shape[3]))
        value = self._read(tensor, (self.entry, head, position, along), guards)
        return value if value.kind == "load" else expr.where(expr.holds(guards), value, 0)

    def query(self, row: tuple[Index, Index], along: Index) -> Expr:
        return self._element(self.heads.q, *row, along)

    def key(self, tensor: Value, key: Index, along: Index) -> Expr:
        """An element of the keys or of the values."""
        return self._element(tensor, self.group, key, along)

    def _first_position(self) -> Expr:
        """Where the first query stands among the keys."""
        if starts := self.heads.extras.get("starts"):
            return self._read(starts, (self.entry,))
        return expr.position(Index() + (self.heads.keys - self.heads.queries))

    def seen_rounds(self) -> tuple[str, str]:
        """The first chunk in which a row of this tile sees a key, and the one after the last, as C expressions."""
        heads, op, chunk = self.heads, self.heads.op, self.schedule.chunk
        start, stop = expr.position(Index()), expr.position(Index() + heads.keys)
        if lengths := heads.extras.get("lengths"):
            stop = expr.minimum(stop, self._read(lengths, (self.entry,)))
        if op.behind is not None:
            start = expr.maximum(self._first_position() + expr.position(self.top // heads.stacked) - op.behind, 0)
        if op.ahead is not None:
            last = expr.position((self.top + self.schedule.tile_rows - 1) // heads.stacked)
            stop = expr.minimum(stop, self._first_position() + last + (op.ahead + 1))
        first, end = self.kernel.values([start, stop])
        return self.kernel.let("i32", f"{first} / {chunk}"), self.kernel.let("i32", f"({end} + {chunk - 1}) / {chunk}")

    def score(self, row: tuple[Index, Index], key: Index, product: Expr) -> Expr:
        """What the softmax is taken of; minus infinity for a key that is not seen or that lies past the end."""
        heads, op, real = self.heads, self.heads.op, within(key, self.heads.keys)

        def extra(tensor: Value) -> Expr:
            index = [i if size != 1 else Index() for i, size in zip((self.entry, *row, key), tensor.shape, strict=True)]
            return self._read(tensor, index, real if tensor.shape[3] != 1 else ())

        score, seen = product * op.scale, [expr.holds(real)]
        if op.softcap:
            score = expr.apply("tanh", score / op.softcap) * op.softcap
        if bias := heads.extras.get("bias"):
            score = score + extra(bias)
        if mask := heads.extras.get("mask"):
            score = expr.where(extra(mask), score, op.fill)
        if lengths := heads.extras.get("lengths"):
            seen.append(expr.position(key) < self._read(lengths, (self.entry,)))
        distance = expr.position(key - row[1]) - self._first_position()
        seen += [] if op.behind is None else [distance >= -op.behind]
        seen += [] if op.ahead is None else [distance <= op.ahead]
        for condition in seen:
            score = expr.where(condition, score, -math.inf)
        return score

    def floor(self, row: tuple[Index, Index]) -> Expr:
        """What the greatest score starts from."""
        sinks = self.heads.extras.get("sinks")
        return self._read(sinks, row[:1]) if sinks else expr.const(np.finfo(F32).min, F32)

    def factor(self, row: tuple[Index, Index], greatest: Expr, total: Expr) -> Expr:
        """What a row's weighted sum is multiplied by in the end."""
        if "sinks" in self.heads.extras:
            total = total + expr.apply("exp", self.floor(row) - greatest)
        return expr.where(total.equals(0), 0, 1 / total) if self.heads.op.safe else 1 / total

    def store(self, row: Index, column: Index, results: Sequence[Expr], guards: Guards) -> None:
        """Store consecutive results of a row; `column` is a multiple of their number."""
        heads, kernel, place = self.heads, self.kernel, (self.entry, *self.row(row))
        output, lanes = (heads.moves[-1] if heads.moves else heads.group).output, math.gcd(len(results), heads.width)
        for at in range(0, len(results), lanes):
            first = kernel.clamped((column + at) // lanes, heads.width // lanes) * lanes
            values = [heads.group.epilogue((*place, first + i), results[at + i]) for i in range(lanes)]
            positions = [self._moved((*place, first + i)) for i in range(lanes)]
            real = (*guards, *within(self.top + row, heads.rows), *within(column + at, heads.width))
            if all(position == positions[0] + i for i, position in enumerate(positions)):
                kernel.write(output, positions[0], values, real)
            else:
                for position, value in zip(positions, values, strict=True):
                    kernel.write(output, position, [value], real)

    def _moved(self, index: Sequence[Index]) -> Index:
        position = flatten(index, (*self.heads.q.shape[:3], self.heads.width))
        for node in self.heads.moves:
            if isinstance(node.op, Transpose):
                before = unflatten(position, node.inputs[0].shape)
                position = flatten([before[axis] for axis in node.op.axes], node.output.shape)
        return position


def running_maximum(kernel: KernelWriter, greatest: Expr, scores: Sequence[Expr]) -> Expr:
    """A new variable for the greatest of `greatest` and `scores`. A NaN is passed over: its exponential keeps it."""
    result = kernel.variable(greatest)
    for code in kernel.values(scores):
        kernel.assign(result, f"fmax({result.attribute}, {code})")
    return result


def exponential(kernel: KernelWriter, x: Expr, greatest: Expr) -> Expr:
    """`exp(x - greatest)`, as the two are now."""
    function = "rough_exp" if kernel.rough else "exp"
    return expr.argument(kernel.declare("float", f"{function}({kernel.value(x)} - {kernel.value(greatest)})"), F32)
