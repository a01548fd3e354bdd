"""Any group: each thread computes a few neighbouring output elements by the group's own formula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from strop.artifact.schedule import Schedule, Space
from strop.backends.gpu.families.family import GpuFamily, best_first
from strop.backends.gpu.render.kernel import KernelWriter, Team
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.backends.gpu.render.storage import CHUNK
from strop.backends.gpu.render.writer import known_factor
from strop.ir.graph import Node
from strop.ir.index import Index, unflatten, variable, within
from strop.ir.size import ceil_div, typical
from strop.kernel.fusion import Group
from strop.ops.contraction import Conv
from strop.ops.reduction import Reduce
from strop.ops.window import Window


@dataclass(frozen=True)
class FormulaSchedule(Schedule):
    """A thread takes `lanes` neighbouring outputs, and `split` of the block's `threads` share each reduction."""

    lanes: int
    threads: int
    split: int


def reduction_length(anchor: Node | None) -> int:
    """How many terms go into each of the anchor's elements."""
    if anchor is None:
        return 1
    index = [variable(f"i{axis}", size) for axis, size in enumerate(anchor.output.shape)]
    folds = [node.attribute for node in Group([anchor], anchor, {}).element(index).walk() if node.kind == "reduce"]
    return math.prod(v.extent for v in folds[-1].variables) if folds else 1


class GpuFormula(GpuFamily):
    """One group that no other family takes."""

    name = "formula"

    def space(self) -> Space[FormulaSchedule]:
        target, group, output = self.target, self.whole, self.whole.output
        size, length = typical(output.type.size), typical(reduction_length(group.anchor))
        innermost = known_factor(next((extent for extent in reversed(output.shape) if extent != 1), 1))
        widest = min(CHUNK // self.storage.dtype(output).itemsize, 8)
        lanes = [n for n in (1, 2, 4, 8) if n <= widest and known_factor(output.type.size) % n == 0]
        busy = target.compute_units * 256 if target.is_gpu else 1
        lane = max(n for n in lanes if n == 1 or (innermost % n == 0 and size // n >= busy))
        if reduces_innermost(group):
            lane = 1
        sizes = target.block_sizes(32, 64, 128, 256, 512, 1024)
        splits = [1 << n for n in range(11) if 1 << n <= min(length, sizes[-1])]
        least = min(32, length // 2) if reduces_innermost(group) and target.is_gpu else 1
        enough = [n for n in splits if n >= least and (size // lane * n >= busy or length <= n * 4 + 5)]
        split = min(enough, default=splits[-1])
        threads = max(target.block_sizes(128)[0], split)
        return Space(
            FormulaSchedule(lane, threads, split),
            {
                "split": best_first(split, splits),
                "lanes": best_first(lane, lanes),
                "threads": best_first(threads, sizes),
            },
            lambda s: s.split <= s.threads and (s.split == 1 or s.threads * s.lanes * 8 <= target.local_bytes),
        )

    def write(self, schedule: FormulaSchedule, packed: Sequence[Weights]) -> KernelSource:
        kernel = self.writer(schedule.threads, blocks(self.whole, schedule))
        write_block(kernel, self.whole, schedule, kernel.block)
        return kernel.source(self.name)


def reduces_innermost(group: Group) -> bool:
    """Whether the terms of one sum are neighbours in memory, so that neighbouring threads should share it."""
    match group.anchor:
        case Node(Reduce(_, axes), (x,)):
            return max((axis for axis, size in enumerate(x.shape) if size != 1), default=-1) in axes
    return is_one_row(group)


def is_one_row(group: Group) -> bool:
    """Whether it is a dense layer of one input vector."""
    match group.anchor:
        case Node(Conv(window, groups=1), (x, _)):
            return window == Window.valid((1, 1)) and x.shape[:3] == (1, 1, 1)
    return False


def blocks(group: Group, schedule: FormulaSchedule) -> int:
    return ceil_div(group.output.type.size // schedule.lanes, schedule.threads // schedule.split)


def write_block(kernel: KernelWriter, group: Group, schedule: FormulaSchedule, block: Index) -> None:
    """Compute and store one block's share of the group's output."""
    output, lanes, split = group.output, schedule.lanes, schedule.split
    slots, tasks = schedule.threads // split, output.type.size // lanes
    if reduces_innermost(group):
        slot, member = unflatten(kernel.thread, (slots, split))
    else:
        member, slot = unflatten(kernel.thread, (split, slots))
    kernel.team = Team(split, member, 1 if reduces_innermost(group) else slots) if split > 1 else None
    task = block * slots + slot
    first = kernel.clamped(task, tasks) * lanes
    results = [group.element(unflatten(first + lane, output.shape)) for lane in range(lanes)]
    kernel.preload(results)
    kernel.await_inputs()
    kernel.write(output, first, results, (*within(task, tasks), *within(member, 1)))
    kernel.team = None
