"""Attention in one launch, with the transposes around it. The scores never reach global memory."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

from strop.artifact.schedule import Choice, Space
from strop.backends.gpu.families import scalar_attention, tensor_attention
from strop.backends.gpu.families.family import GpuFamily, GpuSettings, best_first, is_private
from strop.backends.gpu.families.heads import AttentionSchedule, Heads, HeadsBlock
from strop.backends.gpu.families.matrix_cost import UNIT
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir.size import ceil_div, typical
from strop.kernel.family import Context
from strop.kernel.fusion import Group
from strop.ops.attention import Attention
from strop.ops.movement import Reshape, Transpose

_OPTIONS = {
    # rows, keys, row_workers, split
    "scalar": ((1, 2, 4), (1, 2, 4), (1, 2, 4, 8, 16), (1, 2, 4, 8, 16, 32, 64, 128, 256)),
    "tensor": ((1, 2), (1, 2, 4), (1, 2, 3, 4, 5, 6, 7, 8), (1, 2, 4, 8)),
}
_SEEDS = 8


class GpuAttention(GpuFamily):
    """One attention, with the transpose after it if there is one."""

    name = "attention"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        return None if group.anchor and isinstance(group.anchor.op, Attention) else "it is no attention"

    @classmethod
    def claim(cls, group: Group, context: Context[GpuSettings]) -> "GpuAttention":
        """With the transpose that follows, if there is one: results are stored straight where it would put them."""
        match context.readers[group.output]:
            case [reader] if is_private(group, [reader], context) and reader not in context.taken:
                if all(isinstance(node.op, Reshape | Transpose) for node in reader.nodes):
                    return cls([group, reader], context.settings)
        return cls([group], context.settings)

    @cached_property
    def heads(self) -> Heads:
        return Heads(self.parts[0], [node for group in self.groups[1:] for node in group.nodes])

    def _allows(self, s: AttentionSchedule) -> bool:
        heads, target, fields = self.heads, self.target, (s.rows, s.keys, s.row_workers, s.split)
        if not all(n in values for n, values in zip(fields, _OPTIONS[s.algorithm], strict=True)):
            return False
        wasteful = s.tile_rows > max(2 * typical(heads.rows), s.unit) or s.chunk > max(2 * typical(heads.keys), s.unit)
        if wasteful or s.threads > min(target.max_threads, 512):
            return False
        if s.algorithm == "scalar":
            few_sums = s.rows == 1 or scalar_attention.sums_per_thread(heads, s) <= 32
            return few_sums and scalar_attention.local_bytes(heads, s) <= target.local_bytes
        fits = tensor_attention.registers(heads, s) <= min(255, UNIT.registers // s.threads)
        fits = fits and tensor_attention.local_bytes(heads, s, target.shuffles) <= target.local_bytes
        return fits and target.tensor_cores and self.rounds(self.groups[0].anchor)

    def _cycles(self, s: AttentionSchedule) -> float:
        """A rough time: the work of the busiest compute unit, and the path of one worker through its chunks."""
        heads, target = self.heads, self.target
        blocks = ceil_div(typical(math.prod(heads.grid(s))), target.compute_units)
        rounds, length = ceil_div(typical(heads.keys), s.chunk), heads.depth + heads.width
        if s.algorithm == "tensor":
            # Cycles for 128 elements of each key and value: to work through 16 by 16 scores, and to fetch 16 keys.
            tile, fetch, alone = 30 + 12 / s.rows, 100, 120
            work = s.keys * s.split * max(s.rows * s.row_workers * tile, fetch) * length / 128
            path = rounds * (200 + s.rows * s.keys * alone * length / 128) + 500 * s.rows * s.split * (s.split > 1)
            by_registers = UNIT.registers // (tensor_attention.registers(heads, s) * s.threads)
            resident = min(by_registers, target.local_bytes // tensor_attention.local_bytes(heads, s, target.shuffles))
        else:
            # A load of four elements touches a line for each key, or for each 32 values.
            sums = scalar_attention.sums_per_thread(heads, s)
            instructions = s.keys * (s.rows * (length + 30) + 2 * length) + 4 * sums + 100
            lines = s.keys * (heads.depth / 4 * (min(s.split, 32) + s.rows) + heads.width)
            work = ceil_div(s.threads, 32) * max(instructions / UNIT.instructions_per_cycle, lines)
            path, resident = rounds * (600 + 4 * instructions + 40 * s.keys * sums / s.rows), 512 // s.threads
        return blocks * rounds * work + ceil_div(blocks, max(resident, 1)) * (3 * UNIT.load_latency + path)

    def space(self) -> Space[AttentionSchedule]:
        ranked = self.identity.recall(self.settings.cache, self.circumstances, self._ranked)
        default, algorithms = ranked[0], tuple(dict.fromkeys(s.algorithm for s in ranked))
        options: dict[str, tuple[Choice, ...]] = {
            name: best_first(getattr(default, name), [n for algorithm in algorithms for n in _OPTIONS[algorithm][i]])
            for i, name in enumerate(("rows", "keys", "row_workers", "split"))
        }
        return Space(default, options | {"algorithm": algorithms}, self._allows, tuple(ranked[1:]))

    def _ranked(self) -> list[AttentionSchedule]:
        """The most promising schedules of each algorithm, the best first."""
        ranked = []
        for algorithm, options in _OPTIONS.items():
            every = (AttentionSchedule(algorithm, *fields) for fields in itertools.product(*options))
            ranked += sorted(filter(self._allows, every), key=self._cycles)[:_SEEDS]
        return sorted(ranked, key=self._cycles)

    def write(self, schedule: AttentionSchedule, packed: Sequence[Weights]) -> KernelSource:
        kernel = self.writer(schedule.threads, math.prod(self.heads.grid(schedule)))
        kernel.rough = schedule.algorithm == "tensor"
        (tensor_attention if kernel.rough else scalar_attention).write(HeadsBlock(self.heads, schedule, kernel))
        return kernel.source(self.name)
