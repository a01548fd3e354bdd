"""Several modest groups that do not depend on each other, in one launch. Each has a range of the blocks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from strop.artifact.schedule import Schedule, Space
from strop.backends.gpu.families import formula
from strop.backends.gpu.families.family import GpuFamily, GpuSettings
from strop.backends.gpu.families.formula import GpuFormula
from strop.backends.gpu.grouping import argument_bound
from strop.backends.gpu.render.kernel import KernelWriter
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir.index import Index, within
from strop.ir.size import typical
from strop.kernel.family import Context
from strop.kernel.fusion import Group

Share: TypeAlias = tuple[int, Callable[[KernelWriter, Index], None]]
"""A group's share of a launch: its number of blocks, and what writes the code of one of them."""

_ELEMENTS_PER_UNIT = 2048
"""With more than this for each compute unit, a launch is a small part of a kernel's time, and tuning is worth more."""
_MOST_GROUPS = 4
_REACH = 16
"""How far ahead partners are looked for. A group that runs later keeps its inputs alive for longer."""


class GpuParallel(GpuFamily):
    """A few independent groups, side by side."""

    name = "parallel"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        if group.anchor:
            return "it has a reduction"
        modest = typical(group.output.type.size) <= max(settings.target.compute_units, 8) * _ELEMENTS_PER_UNIT
        return None if modest else "it is large enough for a launch of its own"

    @classmethod
    def claim(cls, group: Group, context: Context[GpuSettings]) -> "GpuParallel | None":
        members = cls.partners(group, context)
        return cls(members, context.settings) if len(members) > 1 else None

    @classmethod
    def partners(cls, group: Group, context: Context[GpuSettings]) -> list[Group]:
        """The group and like ones that follow, up to the first that needs one of them."""
        settings, members = context.settings, [group]
        following = itertools.dropwhile(lambda other: other is not group, context.makers.values())
        for other in itertools.islice(following, 1, _REACH):
            if len(members) == _MOST_GROUPS or any(member.output in other.inputs for member in members):
                break
            fits = sum(map(argument_bound, (*members, other))) <= settings.target.max_arguments
            if fits and other not in context.taken and not cls.why_not(other, settings):
                members.append(other)
        return members

    def space(self) -> Space[Schedule]:
        return Space(Schedule())

    @property
    def threads(self) -> int:
        return self.target.block_sizes(128)[0]

    def share(self, number: int) -> Share:
        """Of the group with this number."""
        own = replace(GpuFormula([self.groups[number]], self.settings).space().default, threads=self.threads)
        group = self.parts[number]
        return formula.blocks(group, own), lambda kernel, block: formula.write_block(kernel, group, own, block)

    def write(self, schedule: Schedule, packed: Sequence[Weights]) -> KernelSource:
        counts, writers = zip(*map(self.share, range(len(self.groups))), strict=True)
        kernel = self.writer(self.threads, sum(counts))
        kernel.await_inputs(release_next=True)
        for write_block, count, first in zip(writers, counts, itertools.accumulate([0, *counts]), strict=False):
            with kernel.when(within(kernel.block - first, count)):
                write_block(kernel, kernel.named(kernel.let("i32", kernel.index(kernel.block - first)), count))
        return kernel.source(self.name)
