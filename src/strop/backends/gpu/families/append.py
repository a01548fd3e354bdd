"""Adds rows to caches where they lie. A cache's input and output share one buffer, so its old rows are not touched."""

import math
from collections.abc import Sequence
from functools import partial

from strop.backends.gpu.families.family import GpuSettings
from strop.backends.gpu.families.parallel import GpuParallel, Share
from strop.backends.gpu.render.kernel import KernelWriter
from strop.backends.gpu.render.writer import known_factor
from strop.ir import expr
from strop.ir.index import Index, flatten, unflatten, within
from strop.ir.size import ceil_div, larger
from strop.kernel.family import Context
from strop.kernel.fusion import Group
from strop.ops.append import Append
from strop.ops.base import Reader
from strop.ops.sequence import AppendToCache


def _appends(group: Group) -> bool:
    return group.anchor is not None and isinstance(group.anchor.op, Append)


class GpuAppend(GpuParallel):
    """One `Append` or more, beside modest groups that do not depend on them: a layer's keys, values and queries."""

    name = "append"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        return None if _appends(group) else super().why_not(group, settings)

    @classmethod
    def claim(cls, group: Group, context: Context[GpuSettings]) -> "GpuAppend | None":
        members = cls.partners(group, context)
        return cls(members, context.settings) if any(map(_appends, members)) else None

    def share(self, number: int) -> Share:
        if not _appends(self.parts[number]):
            return super().share(number)
        addition, threads = _Addition(self.parts[number]), self.threads
        blocks = ceil_div(math.prod(addition.tasks), threads)
        return blocks, lambda kernel, block: addition.write(kernel, block * threads + kernel.thread)


class _Addition:
    """The new rows of one buffer. A task is a few neighbouring elements of one of them."""

    def __init__(self, group: Group) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, Append)
        self.op, self.output, (buffer, *others) = group.anchor.op, group.output, group.anchor.inputs
        # Only rows that change are computed, and none of those is an old one.
        held = Reader(self.op.held(buffer.type), None, lambda *_: expr.const(0, buffer.dtype))
        self.readers = [held, *(Reader(value.type, value.data, partial(group.read, value)) for value in others)]
        self.length = self.op.joining.infer(*(reader.type for reader in self.readers)).shape[self.op.axis]
        self.outer, self.inner = buffer.shape[: self.op.axis], buffer.shape[self.op.axis + 1 :]
        self.lanes = math.gcd(known_factor(math.prod(self.inner)), 4)
        self.moves_start = isinstance(self.op.joining, AppendToCache)
        self.count = larger(others[0].shape[self.op.axis], 1) if self.moves_start else self.length - self.op.rows
        self.tasks = (*self.outer, self.count, math.prod(self.inner) // self.lanes)

    def write(self, kernel: KernelWriter, task: Index) -> None:
        total, rows = math.prod(self.tasks), self.op.rows
        with kernel.when(within(task, total)):
            *before, row, vector = map(kernel.opaque, unflatten(kernel.clamped(task, total), self.tasks))
            if not self.moves_start:
                self._store(kernel, before, row + rows, vector)
                return
            # A batch entry's new rows may start before the end, and zeros follow them. A bad start harms no old row.
            start, end = self.readers[2].at(before[:1]), expr.position(Index() + rows)
            limit = self.length - self.readers[1].shape[self.op.axis] + 1
            kernel.index(expr.checked(start, limit))  # it is reported even if there is no row to write
            fits = (start >= 0) & (start < expr.position(Index() + limit))
            first = expr.where(fits, expr.minimum(start, end), end) + expr.position(row)
            with kernel.loop(self.length, 1, kernel.value(first), step=self.count) as each:
                self._store(kernel, before, each, vector)

    def _store(self, kernel: KernelWriter, before: Sequence[Index], row: Index, vector: Index) -> None:
        places = [(*before, row, *unflatten(vector * self.lanes + lane, self.inner)) for lane in range(self.lanes)]
        values = [self.op.joining.element(place, *self.readers) for place in places]
        kernel.write(self.output, flatten(places[0], self.output.shape), values)
