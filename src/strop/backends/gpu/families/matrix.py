"""Convolutions, dense layers and matrix products, as tiled products. The tuner picks among five algorithms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from strop.artifact.schedule import Space
from strop.backends.gpu.families import scalar_tile, tensor_tile, warpgroup_tile
from strop.backends.gpu.families.chain import is_better_chained
from strop.backends.gpu.families.depthwise import GpuDepthwise, Taps, packed_filters
from strop.backends.gpu.families.family import GpuFamily, GpuSettings, is_private
from strop.backends.gpu.families.matrix_space import matrix_space, rankings
from strop.backends.gpu.families.product import Product
from strop.backends.gpu.families.rows import GpuRows
from strop.backends.gpu.families.tile import Block, MatrixSchedule, Tiling
from strop.backends.gpu.grouping import argument_bound, is_cheap
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir.size import ceil_div, typical
from strop.ir.types import F16, F32, I32
from strop.kernel.family import Context
from strop.kernel.fusion import Group
from strop.ops.contraction import Conv, MatMul
from strop.ops.movement import Reshape
from strop.ops.window import Window

WRITERS = {
    "registers": scalar_tile,
    "local": scalar_tile,
    "tensor": tensor_tile,
    "pipeline": tensor_tile,
    "warpgroup": warpgroup_tile,
}
_MACS_OF_A_LAUNCH = 100_000
"""The depthwise products that a compute unit gets through in the time that the host takes over an OpenCL launch."""


class GpuMatrix(GpuFamily):
    """One product, with its epilogue, and perhaps a depthwise convolution or a cheap formula before it."""

    name = "matrix"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        anchor = group.anchor
        if anchor is None or not isinstance(anchor.op, Conv | MatMul):
            return "it is no product"
        if isinstance(anchor.op, Conv) and anchor.op.groups > 1 and anchor.inputs[1].shape[3] == 1:
            return "each group has one input channel"
        return None if anchor.output.dtype in (F16, F32, I32) else f"it sums in {anchor.output.dtype}"

    @classmethod
    def claim(cls, group: Group, context: Context[GpuSettings]) -> "GpuMatrix | None":
        """Where launches are slow, a 1x1 convolution takes in a small step before it."""
        if is_better_chained(group, context):
            return None
        before = _step_before(group, context) if context.settings.target.slow_launches else None
        return cls([before, group] if before else [group], context.settings)

    @cached_property
    def product(self) -> Product:
        return Product(self.whole, self.storage, self.rounds(self.whole.anchor))

    def space(self) -> Space[MatrixSchedule]:
        ranked = self.identity.recall(
            self.settings.cache, self.circumstances, lambda: rankings(self.product.typical, self.target)
        )
        space = matrix_space(self.product.typical, self.target, ranked)
        # The estimate knows nothing of images, so the tuner tries them early, on the default's tile.
        with_images = (replace(space.default, images="both"),) if self.image_options else ()
        return replace(space, options={**space.options, **self.image_options}, seeds=with_images + space.seeds)

    def pack(self, schedule: MatrixSchedule) -> Sequence[Weights]:
        if self.product.weights is None:
            return ()
        tiling = Tiling(self.product, schedule)
        weights = Weights(tiling.packed_type, partial(WRITERS[schedule.algorithm].pack, tiling))
        return [weights, *(packed_filters(group) for group in self.groups[:-1] if group.anchor)]

    def write(self, schedule: MatrixSchedule, packed: Sequence[Weights]) -> KernelSource:
        tiling = Tiling(self.product, schedule)
        block = Block(tiling, self.writer(tiling.threads, tiling.blocks), *packed[:1])
        block.kernel.images.wanted = self.read_as_images(schedule.images, packed)
        if len(packed) > 1:
            block.operands.depthwise = Taps(self.parts[0], packed[1])
        block.kernel.rough = self.product.halves and self.whole.output in self.storage.halves
        WRITERS[schedule.algorithm].write(block)
        return block.kernel.source(schedule.algorithm)


def _step_before(group: Group, context: Context[GpuSettings]) -> Group | None:
    """The group that makes a 1x1 convolution's input, if computing it for each panel costs less than its launch."""
    assert group.anchor is not None
    (x, weights), op, target = group.anchor.inputs, group.anchor.op, context.settings.target
    pointwise = isinstance(op, Conv) and op.groups == 1 and op.window == Window.valid((1, 1))
    before = context.makers.get(stored := group.storage.get(x, x))
    if not (pointwise and weights.data is not None and before and is_private(before, [group], context)):
        return None
    if sum(group.storage.get(value, value) is stored for node in group.nodes for value in node.inputs) > 1:
        return None
    sources = (context.makers.get(value) for value in before.inputs)
    if any(source and GpuRows.why_not(source, context.settings) is None for source in sources):
        return None  # it ends a norm, which is one launch only if it stays whole
    if before.anchor:
        if GpuDepthwise.why_not(before, context.settings) or x is not stored or x.shape != before.anchor.output.shape:
            return None
        suits, work = x.shape[3] % 8 == 0 and math.prod(before.anchor.inputs[1].shape[1:]) <= 25, before.anchor.macs
    else:
        suits, work = is_cheap(before), x.type.size * sum(not isinstance(node.op, Reshape) for node in before.nodes)
    pays = typical(work) * ceil_div(group.anchor.output.shape[-1], 32) <= _MACS_OF_A_LAUNCH * target.compute_units
    fits = argument_bound(before) + argument_bound(group) <= target.max_arguments
    return before if suits and pays and fits else None
