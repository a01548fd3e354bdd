"""Several small groups in one launch of one block, with barriers between them. Softmax is the usual case."""

from collections.abc import Sequence

from strop.backends.gpu.families.formula import Formula, FormulaSchedule, reduction_length
from strop.backends.gpu.render.frame import Draft
from strop.backends.gpu.render.kernel import Kernel
from strop.backends.gpu.target import Target
from strop.ir.size import ceil_div

NAME = "chain"
_THREADS = 256
_TERMS_PER_THREAD = 16


def is_small(family: Formula) -> bool:
    """Whether one block does the group's work in less time than a launch of its own would take."""
    terms = family.group.output.type.size * reduction_length(family.group.anchor)
    return terms <= family.target.block_sizes(_THREADS)[0] * _TERMS_PER_THREAD


def longest(target: Target) -> int:
    """A CPU device's compiler takes seconds over a kernel with many barriers."""
    return 16 if target.is_gpu else 4


def emit(links: Sequence[Formula]) -> Draft:
    target = links[0].target
    (threads,) = target.block_sizes(_THREADS)
    kernel = Kernel(target, links[0].storage, threads, 1)
    kernel.await_inputs()
    for link in links:
        size, length = link.group.output.type.size, reduction_length(link.group.anchor)
        split = 1 << min(ceil_div(threads, size), length).bit_length() - 1
        schedule = FormulaSchedule(1, threads, split)
        with kernel.scope(), kernel.loop(link.blocks(schedule), 4 if split == 1 else 1) as block:
            link.emit_block(kernel, schedule, block)
        kernel.barrier(everything=True)
        kernel.reuse_local()
    return kernel.draft(NAME)
