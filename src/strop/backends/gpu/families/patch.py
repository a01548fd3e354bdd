"""A convolution and the depthwise convolution or pool after it, without the tensor between them."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

from strop.artifact.schedule import Space
from strop.backends.gpu.families.depthwise import MOST_TAPS, GpuDepthwise, Taps, packed_filters
from strop.backends.gpu.families.family import GpuFamily, GpuSettings, is_private
from strop.backends.gpu.families.matrix import WRITERS, GpuMatrix
from strop.backends.gpu.families.matrix_space import algorithms, ranked
from strop.backends.gpu.families.patch_space import Patches, Ranking
from strop.backends.gpu.families.patch_tile import PatchBlock, PatchSchedule, PatchTiling, window_of
from strop.backends.gpu.families.product import Product
from strop.backends.gpu.grouping import argument_bound
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir.graph import Node
from strop.ir.size import is_open, typical
from strop.ir.types import F32, I8, I16, I32, U8
from strop.kernel.family import Context
from strop.kernel.fusion import Group
from strop.ops.contraction import Conv

_LAUNCH_CYCLES = 2000
_SLOW_LAUNCH_CYCLES = 6000
"""What one more kernel costs before it does any work: within a CUDA graph, and where the host launches each."""
_TAPS_PER_CYCLE = 32
"""What a compute unit gets through in a window's own kernel."""


class GpuPatch(GpuFamily):
    """A block computes a patch of the convolution's output for a few channels, and slides the window over it."""

    name = "patch"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        """It applies to the group with the window."""
        if (window := window_of(group.anchor)) is None or group.anchor is None:
            return "it slides no window over an image"
        if isinstance(group.anchor.op, Conv) and (reason := GpuDepthwise.why_not(group, settings)):
            return reason
        x, padding = group.anchor.inputs[0], [amount for pad in window.pads for amount in pad]
        if is_open(*x.shape[1:], *padding) or 0 in (*x.shape, *group.anchor.output.shape):
            return "its images are empty, or not of a fixed size"
        if math.prod(window.size) > MOST_TAPS or x.dtype not in (F32, I32, I16, I8, U8):
            return f"its window is too large to unroll, or it reads {x.dtype}"
        return "local memory is not on the chip" if settings.target.is_gpu and not settings.target.fast_local else None

    @classmethod
    def claim(cls, group: Group, context: Context[GpuSettings]) -> "GpuPatch | None":
        assert group.anchor is not None
        x, settings = group.anchor.inputs[0], context.settings
        before = context.makers.get(x)
        if not before or not is_private(before, [group], context) or GpuMatrix.why_not(before, settings):
            return None
        if sum(group.storage.get(value, value) is x for node in group.nodes for value in node.inputs) > 1:
            return None
        match before.anchor:
            case Node(Conv(groups=1), (_, weights), (sums,)) if weights.data is not None and sums.shape == x.shape:
                fits = argument_bound(before) + argument_bound(group) <= settings.target.max_arguments
                return kernel if fits and (kernel := cls([before, group], settings)).ranking else None
        return None

    @cached_property
    def patches(self) -> Patches:
        assert self.groups[1].anchor is not None
        return Patches(self.product.typical, self.groups[1].anchor, self.target)

    @cached_property
    def product(self) -> Product:
        return Product(self.parts[0], self.storage, self.rounds(self.groups[0].anchor))

    @cached_property
    def ranking(self) -> Ranking:
        """The best schedules, or none if two kernels would be faster."""

        def worthwhile() -> Ranking:
            ranking = self.patches.ranked()
            return ranking if ranking and self._beats_two_kernels(ranking[0][0]) else []

        return self.identity.recall(self.settings.cache, self.circumstances, worthwhile)

    def _beats_two_kernels(self, cycles: float) -> bool:
        product, follower, target = self.patches.product, self.patches.follower, self.target
        window = window_of(follower)
        assert window is not None
        taps = typical(follower.output.type.size) * math.prod(window.size)
        cycles -= _SLOW_LAUNCH_CYCLES if target.slow_launches else _LAUNCH_CYCLES
        cycles -= taps / (_TAPS_PER_CYCLE * target.compute_units)
        usable = algorithms(product, target)
        alone = (time for each in usable[2:] or usable for time, _ in ranked(product, target, each, 1))
        return cycles <= 0 or all(cycles <= time for time in alone)

    def space(self) -> Space[PatchSchedule]:
        return self.patches.space(self.ranking)

    def _tiling(self, schedule: PatchSchedule) -> PatchTiling:
        return PatchTiling(self.product, schedule, self.patches.follower)

    def pack(self, schedule: PatchSchedule) -> Sequence[Weights]:
        tiling = self._tiling(schedule)
        weights = Weights(tiling.packed_type, partial(WRITERS[schedule.algorithm].pack, tiling))
        return [weights, packed_filters(self.groups[1])] if isinstance(tiling.follower.op, Conv) else [weights]

    def write(self, schedule: PatchSchedule, packed: Sequence[Weights]) -> KernelSource:
        tiling, follower = self._tiling(schedule), self.parts[1]
        kernel = self.writer(tiling.threads, tiling.blocks)
        kernel.rough = self.product.halves and follower.output in self.storage.halves
        taps = Taps(follower, packed[1]) if len(packed) > 1 else None
        WRITERS[schedule.algorithm].write(PatchBlock(tiling, kernel, packed[0], follower, taps))
        return kernel.source(self.name)
