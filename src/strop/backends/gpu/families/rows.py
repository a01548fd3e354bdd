"""Softmax, norms and their like in one launch: reductions along the last axes, and what uses their results.

A team of threads takes each row. A short row is read once and stays in registers; a long one is read for each pass.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from strop.artifact.gpu import WARP
from strop.artifact.schedule import Schedule, Space
from strop.backends.gpu.families.chain import GpuChain
from strop.backends.gpu.families.family import GpuFamily, GpuSettings, best_first, is_private, with_views
from strop.backends.gpu.grouping import argument_bound
from strop.backends.gpu.render import scalars
from strop.backends.gpu.render.kernel import KernelWriter, Team
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.backends.gpu.render.writer import known_factor
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Node, Value
from strop.ir.index import Guards, Index, unflatten, variable, within
from strop.ir.size import ceil_div, is_open, typical
from strop.ir.types import F16, F32
from strop.kernel.family import Context
from strop.kernel.fusion import MAX_NODES, Group
from strop.ops.base import Elementwise
from strop.ops.movement import Broadcast, Reshape
from strop.ops.reduction import Reduce

_MOST_IN_REGISTERS = 32
"""Elements of a row for each thread."""
_MOST_GROUPS = 8


@dataclass(frozen=True)
class RowsSchedule(Schedule):
    """`split` of the block's `threads` share a row, and each takes `lanes` neighbouring elements at a time."""

    lanes: int
    threads: int
    split: int


def _rows_of(anchor: Node | None) -> tuple[int, int] | None:
    """How many rows it reduces, and their length, if it is a reduction along the last axes."""
    match anchor:
        case Node(Reduce(_, axes), (x,)) if axes and all(n == 1 for n in anchor.output.shape[axes[0] :]):
            return anchor.output.type.size, math.prod(x.shape[axes[0] :])
    return None


class GpuRows(GpuFamily):
    """Groups that all work on the same rows."""

    name = "rows"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        return None if _rows_of(group.anchor) else "it is no reduction along the last axes"

    @classmethod
    def claim(cls, group: Group, context: Context[GpuSettings]) -> "GpuRows | None":
        """The longest run of the group's readers that stays within a row and leaves one tensor to store."""
        shape, members, best = _rows_of(group.anchor), [group], [group]
        assert shape is not None
        for other in itertools.dropwhile(lambda other: other is not group, context.makers.values()):
            if other not in context.taken and any(member.output in other.inputs for member in members):
                if len(members) == _MOST_GROUPS or not _works_on(other, shape):
                    break
                members.append(other)
                if _are_one_kernel(members, shape, context):
                    best = list(members)
        if len(best) == 1:
            return None
        for maker in filter(None, map(context.makers.get, group.inputs)):
            if maker.anchor is None and _works_on(maker, shape) and _are_one_kernel([maker, *best], shape, context):
                best.insert(0, maker)
        return None if _continue_a_chain(best, context) else cls(best, context.settings)

    @property
    def _reductions(self) -> list[Node]:
        return [group.anchor for group in self.groups if group.anchor]

    @property
    def _shape(self) -> tuple[int, int]:
        shape = _rows_of(self._reductions[0])
        assert shape is not None
        return shape

    def space(self) -> Space[RowsSchedule]:
        target, (rows, length) = self.target, self._shape
        lanes = [n for n in (1, 2, 4, 8) if known_factor(length) % n == 0]
        rows, length = typical(rows), typical(length)
        sizes = target.block_sizes(32, 64, 128, 256, 512, 1024)
        splits = [1 << n for n in range(11) if 1 << n <= sizes[-1] and 1 << n < 2 * length]
        # A few rows finish soonest with many threads on each. Many rows need fewer exchanges with a warp on each.
        plenty = rows * WARP >= target.compute_units * 256
        lane = max(n for n in lanes if n <= (8 if plenty else 4))
        each = (_MOST_IN_REGISTERS if plenty else 2 * lane) if target.is_gpu else length
        least = min(WARP, length // (2 * lane)) if target.is_gpu else 1
        split = min((n for n in splits if n >= least and n * each >= length), default=splits[-1])
        threads = max(target.block_sizes(128)[0], split)
        options = {
            "split": best_first(split, splits),
            "lanes": best_first(lane, lanes),
            "threads": best_first(threads, sizes),
        }
        memory = 8 * len(self._reductions)
        return Space(
            RowsSchedule(lane, threads, split),
            options,
            lambda s: s.split <= s.threads and (s.split == 1 or s.threads * memory <= target.local_bytes),
        )

    def write(self, schedule: RowsSchedule, packed: Sequence[Weights]) -> KernelSource:
        (rows, length), output = self._shape, self.whole.output
        teams = schedule.threads // schedule.split
        kernel = self.writer(schedule.threads, ceil_div(rows, teams))
        slot, member = unflatten(kernel.thread, (teams, schedule.split))
        task, team = kernel.block * teams + slot, Team(schedule.split, member, 1)
        row = _Row(kernel, self.whole, kernel.clamped(task, rows), length, team, schedule.lanes)
        if row.in_registers and output.type.size != rows:  # constants are fetched while the kernel before still runs
            stand_ins = {node.output: expr.argument(node, node.output.dtype) for node in self._reductions}
            with row.share() as vectors:
                kernel.preload(x for first, _ in vectors for x in row.elements(output, first, stand_ins))
        kernel.await_inputs(release_next=True)

        results: dict[Value, Expr] = {}
        for node in self._reductions:
            results[node.output] = row.reduce(node, results)
        if output.type.size == rows:
            value = self.whole.read(output, unflatten(row.number, output.shape), given=results)
            kernel.write(output, row.number, [value], (*within(task, rows), *within(member, 1)))
        else:
            with row.share() as vectors:
                stores = [(first, row.elements(output, first, results), real) for first, real in vectors]
                kernel.preload(x for _, values, _ in stores for x in values)
                for first, values, real in stores:
                    kernel.write(output, first, values, (*within(task, rows), *real))
        return kernel.source(self.name)


class _Row:
    """Writes one team's passes over its row."""

    def __init__(self, kernel: KernelWriter, group: Group, number: Index, length: int, team: Team, lanes: int) -> None:
        self.kernel, self.group, self.number, self.team, self.lanes = kernel, group, number, team, lanes
        self.length, self.turns = length, ceil_div(length // lanes, team.size)
        self.in_registers = not is_open(length) and self.turns * lanes <= _MOST_IN_REGISTERS

    def _vector(self, turn: Index) -> tuple[Index, Guards]:
        vector, count = turn * self.team.size + self.team.member, self.length // self.lanes
        return self.number * self.length + self.kernel.clamped(vector, count) * self.lanes, within(vector, count)

    @contextmanager
    def share(self, sums: Sequence[Expr] = ()) -> Iterator[list[tuple[Index, Guards]]]:
        """This thread's vectors, each as its position and the guards for its being real: all at once, or in a loop."""
        if self.in_registers:
            yield [self._vector(Index((), turn)) for turn in range(self.turns)]
        else:
            with self.kernel.summing_loop(self.turns, 4, sums) as turn:
                yield [self._vector(turn)]

    def elements(self, value: Value, first: Index, results: Mapping[Value, Expr]) -> list[Expr]:
        places = (unflatten(first + lane, value.shape) for lane in range(self.lanes))
        return [self.group.read(value, place, given=results) for place in places]

    def reduce(self, node: Node, results: Mapping[Value, Expr]) -> Expr:
        assert isinstance(node.op, Reduce)
        kernel, combine, dtype = self.kernel, node.op.combine, F32 if node.output.dtype == F16 else node.output.dtype
        neutral, pair = expr.identity(combine, dtype), functools.partial(expr.apply, combine)
        total = kernel.variable(neutral)
        with self.share([total] if combine == "add" else ()) as vectors:
            parts = []
            for first, real in vectors:
                terms = (term.cast(dtype) for term in self.elements(node.inputs[0], first, results))
                parts.append(expr.where(expr.holds(real), functools.reduce(pair, terms), neutral))
            (part,) = kernel.values([functools.reduce(pair, parts)])
            kernel.assign(total, scalars.primitive(combine, dtype, [total.attribute, part]))
        kernel.combine(combine, [total], self.team)
        return total.cast(node.output.dtype)


def _continue_a_chain(groups: Sequence[Group], context: Context[GpuSettings]) -> bool:
    """Whether they are small, and so is a neighbour. One chain for all of those is fewer launches."""

    def is_small(group: Group) -> bool:
        return group not in context.taken and GpuChain.why_not(group, context.settings) is None

    if not all(map(is_small, groups)):
        return False
    order = list(context.makers.values())
    first, last = order.index(groups[0]), order.index(groups[-1])
    return any(map(is_small, order[max(first - 1, 0) : first] + order[last + 1 : last + 2]))


def _works_on(group: Group, shape: tuple[int, int]) -> bool:
    """Whether the group gives whole rows, or a value for each row, with nothing but such a reduction and arithmetic."""
    rows, length = shape
    plain = all(isinstance(n.op, Elementwise | Reshape | Broadcast) for n in group.nodes if n is not group.anchor)
    sized = _rows_of(group.anchor) == shape if group.anchor else group.output.type.size in (rows, rows * length)
    return plain and sized


def _are_one_kernel(groups: Sequence[Group], shape: tuple[int, int], context: Context[GpuSettings]) -> bool:
    if not all(is_private(group, groups, context) for group in groups[:-1]):
        return False
    nodes, (rows, length) = with_views(groups), shape
    whole = Group(nodes, None, groups[0].storage)
    if len(nodes) > 2 * MAX_NODES or argument_bound(whole) > context.settings.target.max_arguments:
        return False
    # Without the reductions' own nodes, each use of their results is a load. All must be of the present row's.
    reductions = [group.anchor for group in groups if group.anchor]
    rest, results = Group([n for n in nodes if n not in reductions], None, {}), {n.output for n in reductions}
    row, column = variable("row", rows), variable("column", length)
    for value in (whole.output, *(node.inputs[0] for node in reductions)):
        place = row if value.type.size == rows else row * length + column
        loads = (
            node.attribute for node in rest.read(value, unflatten(place, value.shape)).walk() if node.kind == "load"
        )
        if any(load.index != row for load in loads if load.tensor in results):
            return False
    return True
