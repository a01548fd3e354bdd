"""Several small groups in one launch of one block, with barriers between them. Each group's output is stored."""

import itertools
from collections.abc import Sequence

from strop.artifact.gpu import GpuTarget
from strop.artifact.schedule import Schedule, Space
from strop.backends.gpu.families import formula
from strop.backends.gpu.families.family import GpuFamily, GpuSettings
from strop.backends.gpu.families.formula import FormulaSchedule, reduction_length
from strop.backends.gpu.grouping import argument_bound
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir.size import ceil_div, is_open
from strop.kernel.family import Context
from strop.kernel.fusion import Group
from strop.ops.composite import Composite
from strop.ops.reduction import Pool, Reduce

_THREADS = 256
_TERMS_PER_THREAD = 16
_POOLED_PER_THREAD = 128
"""Where launches are slow. The threads of a pool read whole lines, and no load waits for another."""


def fits_one_block(group: Group, target: GpuTarget) -> bool:
    """Whether one block gets through the group in less time than a launch of its own would take."""
    if group.anchor and isinstance(group.anchor.op, Composite):
        return False
    (threads,), outputs = target.block_sizes(_THREADS), group.output.type.size
    if is_open(terms := outputs * reduction_length(group.anchor)):
        return False
    is_pool = group.anchor and isinstance(group.anchor.op, Pool | Reduce) and not formula.reduces_innermost(group)
    allowed = _POOLED_PER_THREAD if is_pool and target.slow_launches and 1 < outputs <= threads else _TERMS_PER_THREAD
    return terms <= threads * allowed


def is_better_chained(group: Group, context: Context[GpuSettings]) -> bool:
    """Whether a product is a small dense layer next to other small steps, as in squeeze-and-excite."""
    target = context.settings.target

    def is_link(other: Group) -> bool:
        has_no_family = not other.anchor or isinstance(other.anchor.op, Pool | Reduce) or formula.is_one_row(other)
        return has_no_family and other not in context.taken and fits_one_block(other, target)

    if not (target.slow_launches and is_link(group)):
        return False
    groups = list(context.makers.values())
    at = groups.index(group)
    return any(map(is_link, [*groups[max(at - 1, 0) : at], *groups[at + 1 : at + 2]]))


class GpuChain(GpuFamily):
    """A run of small groups, one after the other."""

    name = "chain"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        fits = fits_one_block(group, settings.target)
        return None if fits else "one block would take longer over it than a launch of its own"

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
