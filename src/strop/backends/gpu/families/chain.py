"""Several small groups in one launch of one block, with barriers between them. Each group's output is stored."""

import itertools
from collections.abc import Sequence

from strop.artifact.schedule import Schedule, Space
from strop.backends.gpu.families import formula
from strop.backends.gpu.families.family import GpuFamily, GpuSettings
from strop.backends.gpu.families.formula import FormulaSchedule, reduction_length
from strop.backends.gpu.grouping import argument_bound
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir.size import ceil_div, is_open
from strop.kernel.family import Context
from strop.kernel.fusion import Group

_THREADS = 256
_TERMS_PER_THREAD = 16


class GpuChain(GpuFamily):
    """A run of small groups, one after the other."""

    name = "chain"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        terms = group.output.type.size * reduction_length(group.anchor)
        if is_open(terms) or terms > settings.target.block_sizes(_THREADS)[0] * _TERMS_PER_THREAD:
            return "one block would take longer over it than a launch of its own"
        return None

    @classmethod
    def claim(cls, group: Group, context: Context[GpuSettings]) -> "GpuChain | None":
        """The run of small groups that starts here."""
        settings, links = context.settings, [group]
        longest = 16 if settings.target.is_gpu else 4  # a CPU device's compiler takes seconds over many barriers
        following = itertools.dropwhile(lambda other: other is not group, context.makers.values())
        for other in itertools.islice(following, 1, longest):
            fits = sum(map(argument_bound, (*links, other))) <= settings.target.max_arguments
            if other in context.taken or not fits or cls.why_not(other, settings):
                break
            links.append(other)
        return cls(links, settings) if len(links) > 1 else None

    def space(self) -> Space[Schedule]:
        return Space(Schedule())

    def write(self, schedule: Schedule, packed: Sequence[Weights]) -> KernelSource:
        (threads,) = self.target.block_sizes(_THREADS)
        kernel = self.writer(threads, 1)
        kernel.await_inputs()
        for group in self.parts:
            size, length = group.output.type.size, reduction_length(group.anchor)
            split = 1 << min(ceil_div(threads, size), length).bit_length() - 1
            link = FormulaSchedule(1, threads, split)
            with kernel.scope(), kernel.loop(formula.blocks(group, link), 4 if split == 1 else 1) as block:
                formula.write_block(kernel, group, link, block)
            kernel.barrier(everything=True)
            kernel.reuse_local()
        return kernel.source(self.name)
