"""What both ways to compute attention share: where a head's tensors are, and what happens to a score."""

from collections.abc import Callable, Sequence

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.stages.convolution import strided
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Value
from strop.ir.index import Guards, Index
from strop.ir.size import typical
from strop.ir.types import F32, I64
from strop.kernel.approximations import exp_of_negative
from strop.kernel.fusion import Group
from strop.ops.attention import Attention, Extra

LOWEST = float(np.finfo(F32).min)
_FAR_APART = 256


class Head:
    """One head of one batch entry, at the present place in a phase."""

    def __init__(self, phase: Phase, group: Group, number: Vec) -> None:
        """`number` counts the heads of all batch entries."""
        assert group.anchor is not None and isinstance(group.anchor.op, Attention)
        self.phase, self.group, self.op = phase, group, group.anchor.op
        self._q, self._k, self._v = group.anchor.inputs[:3]
        self.extras = self.op.named(group.anchor.inputs)
        batch, heads, self.queries, self.depth = self._q.shape
        _, groups, self.keys, self.width = self._v.shape
        self.entry = phase.bounded(number // heads, batch)
        self.head = phase.bounded(number.binary("rem", heads), heads)
        self._shared_head = phase.bounded(phase.index(self.head) // (heads // groups), groups)

    def query(self, row: Index, along: Index, guards: Guards = ()) -> Expr:
        """An element of a query, scaled."""
        return self.group.read(self._q, (self.entry, self.head, row, along), guards) * self.op.scale

    def key_rows(self, read_often: bool = False) -> Callable[[Index], Pointer]:
        return self._rows(self._k, read_often)

    def value_rows(self, read_often: bool = False) -> Callable[[Index], Pointer]:
        return self._rows(self._v, read_often)

    def _rows(self, tensor: Value, read_often: bool) -> Callable[[Index], Pointer]:
        """Where each row starts. Rows that are not contiguous in memory are copied, once for each run of one group.

        So are rows that are `read_often` and lie far apart, since they would share a few sets of the cache.
        """
        phase, (_, groups, count, length) = self.phase, tensor.shape
        stored = strided(self.group, tensor, tensor.shape)
        if stored and not (read_often and typical(stored.strides[2]) >= _FAR_APART):
            start = phase.pointer(stored.tensor) + stored.offset + self.entry * stored.strides[0]
            start = (start + self._shared_head * stored.strides[1]).pinned()
            return lambda row: start + row * stored.strides[2]
        copy, latest = phase.scratch(F32, count * length), phase.variable(-1)
        number = phase.index(self.entry * groups + self._shared_head)
        with phase.when(latest.load().binary("ne", number)):
            latest.store(number)
            at = self.entry, self._shared_head
            sweep(phase, (count, length), lambda i: self.group.read(tensor, (*at, *i)), copy, (length, 1))
        return lambda row: copy + row * length

    def _number(self, name: Extra, index: Index) -> Vec:
        return Lowering(self.phase).value(self.group.read(self.extras[name], (index,)))

    def position(self, query: Vec) -> Vec:
        """Where a query stands among the keys."""
        if "starts" in self.extras:
            return query + self._number("starts", self.entry).cast(I64)
        return query + self.phase.index(self.keys - self.queries)

    def seen_keys(self, first_query: Vec, last_query: Vec) -> tuple[Vec, Vec]:
        """The range of keys that any of these queries may see."""
        first, stop = self.phase.constant(0), self.phase.index(self.keys)
        if "lengths" in self.extras:
            stop = stop.min(self._number("lengths", self.entry).cast(I64))
        if self.op.ahead is not None:
            stop = stop.min(self.position(last_query) + (self.op.ahead + 1))
        if self.op.behind is not None:
            first = first.max(self.position(first_query) - self.op.behind)
        return first, stop

    def start(self) -> tuple[Vec, Vec]:
        """The greatest score and the sum of the exponentials, before any key."""
        if "sinks" in self.extras:
            return self._number("sinks", self.head), self.phase.constant(1, F32)
        return self.phase.constant(LOWEST, F32), self.phase.constant(0, F32)

    def extra(self, name: Extra, query: Index, key: Index, guards: Guards) -> Expr:
        """An element of the bias or the mask."""
        tensor = self.extras[name]
        index = zip((self.entry, self.head, query, key), tensor.shape, strict=True)
        return self.group.read(tensor, [i if size != 1 else Index() for i, size in index], guards)

    def adjusted(self, score: Expr, extra: Callable[[Extra], Expr]) -> Expr:
        """The score after the cap, the bias and the mask."""
        op = self.op
        score = expr.apply("tanh", score / op.softcap) * op.softcap if op.softcap else score
        score = score + extra("bias") if "bias" in self.extras else score
        return expr.where(extra("mask"), score, op.fill) if "mask" in self.extras else score

    def reciprocal(self, total: Vec) -> Vec:
        inverse = total.matched(1)[1] // total
        return total.equals(0).select(total, inverse) if self.op.safe else inverse

    def store(self, first: Index, rows: int, element: Callable[[Sequence[Index]], Expr]) -> None:
        """Apply the epilogue to the results for some queries, and store them."""
        group, heads = self.group, self._q.shape[1]
        into = self.phase.pointer(group.output) + ((self.entry * heads + self.head) * self.queries + first) * self.width

        def finished(i: Sequence[Index]) -> Expr:
            return group.epilogue((self.entry, self.head, first + i[0], i[1]), element(i))

        sweep(self.phase, (rows, self.width), finished, into, (self.width, 1))


def exponential(phase: Phase, x: Vec) -> Vec:
    argument = expr.argument("exponent", F32)
    return Lowering(phase, given={argument: x}).value(exp_of_negative(argument))


def greater(greatest: Vec, score: Vec) -> Vec:
    """It passes over a NaN, which then spoils the sum of the exponentials."""
    return (greatest < score).select(score, greatest)
