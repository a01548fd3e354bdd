"""A reduction along the last axis and the formulas that follow it row by row, such as a quantised softmax or norm.

A few rows at a time go through the whole chain, so what lies between its links stays in scratch.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from strop.artifact.schedule import Space
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.sweep import sweep
from strop.backends.cpu.codegen.tiling import overlapping_tiles
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.formula import FormulaFamily, FormulaSchedule
from strop.ir.expr import Expr
from strop.ir.index import Index, unflatten, variable
from strop.ir.size import bounds, exact_quotient, is_open, surely, typical
from strop.kernel.family import Context
from strop.kernel.fusion import Group
from strop.ops.reduction import Reduce

_MOST_LINKS = 8
_LONGEST_ROW = 1 << 15
"""A longer one would not stay in the cache, and is better divided among the threads."""
_TILE_ELEMENTS = 1 << 13


class RowChainFamily(CpuFamily):
    name = "row_chain"

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        anchor = group.anchor
        if not (anchor and isinstance(anchor.op, Reduce) and anchor.op.axes == (anchor.inputs[0].rank - 1,)):
            return "it is not a reduction along the last axis"
        return "its rows are too long" if typical(anchor.inputs[0].shape[-1]) > _LONGEST_ROW else None

    @classmethod
    def claim(cls, group: Group, context: Context[Machine]) -> CpuFamily:  # type: ignore[override]
        """The longest chain that leaves one tensor to store. A reduction by itself is an ordinary formula."""
        order = {each: number for number, each in enumerate(context.makers.values())}
        chain, best, waiting = [group], 1, set(context.readers[group.output])
        while waiting and len(chain) < _MOST_LINKS and chain[-1].output not in context.outputs:
            link = min(waiting, key=order.__getitem__)
            if link in context.taken or not _follows(link, chain, context.settings):
                break
            waiting.remove(link)
            chain.append(link)
            best = best if waiting else len(chain)
            waiting.update(context.readers[link.output])
        return (cls if best > 1 else FormulaFamily)(chain[:best], context.settings)

    @cached_property
    def cycles(self) -> int:
        return sum(FormulaFamily([group], self.machine).cycles for group in self.groups)

    def space(self) -> Space[FormulaSchedule]:
        return Space(FormulaSchedule(4, self.default_threads), {"vectors": (4, 2, 1), "threads": self.thread_options})

    def emit(self, schedule: FormulaSchedule) -> list[Phase]:
        phase, (rows, length) = Phase(self.machine), _rows_of(self.groups[0])
        height = phase.target.lanes * (4 if typical(length) < phase.target.lanes else 1)
        height = min(height, bounds(rows)[1]) if typical(length) * height <= _TILE_ELEMENTS else 1
        for tiles in overlapping_tiles(rows, height if not is_open(rows) or typical(rows) >= height else 1):
            with tiles.loop(phase, phase.share) as top:
                for group in self.groups:
                    self._emit_link(phase, group, top, tiles.length, schedule.vectors)
        return [phase]

    def _emit_link(self, phase: Phase, group: Group, top: Index, height: int, vectors: int) -> None:
        width = _width(group, self.groups[0])
        assert width is not None
        if group is not self.groups[-1]:
            phase.scratch_window(group.output, top * width, height * width)

        def element(index: Sequence[Index]) -> Expr:
            return _element(group, (top + index[0]) * width + index[1])

        into = phase.pointer(group.output) + top * width
        sweep(phase, (height, width), element, into, (width, 1), vectors if group.anchor else 1)


def _rows_of(first: Group) -> tuple[int, int]:
    """How many rows the chain has, and their length."""
    assert first.anchor is not None
    *leading, length = first.anchor.inputs[0].shape
    return math.prod(leading), length


def _width(group: Group, first: Group) -> int | None:
    """How many elements a group gives for each row, if that is one or a whole row."""
    rows, length = _rows_of(first)
    width = exact_quotient(group.output.type.size, rows)
    return width if width in (1, length) else None


def _element(group: Group, position: Index) -> Expr:
    return group.element(unflatten(position, group.output.shape))


def _follows(link: Group, chain: Sequence[Group], machine: Machine) -> bool:
    """Whether a group is a formula each of whose rows reads only the same row of the chain's tensors."""
    if FormulaFamily.why_not(link, machine) or (link.anchor and RowChainFamily.why_not(link, machine)):
        return False
    if (width := _width(link, chain[0])) is None:
        return False
    row, widths = variable("row", _rows_of(chain[0])[0]), {group.output: _width(group, chain[0]) for group in chain}
    for node in _element(link, row * width + variable("column", width)).walk():
        if node.kind == "load" and (read := widths.get(node.attribute.tensor)) is not None:
            column = node.attribute.index - row * read
            if not (surely(column.low >= 0) and surely(column.high < read)):
                return False
    return True
