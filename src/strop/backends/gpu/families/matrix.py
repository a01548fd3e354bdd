"""Convolutions, dense layers and matrix products, as tiled products. The tuner picks among five algorithms."""

from collections.abc import Sequence
from functools import cached_property, partial

from strop.artifact.schedule import Space
from strop.backends.gpu.families import scalar_tile, tensor_tile, warpgroup_tile
from strop.backends.gpu.families.family import GpuFamily, GpuSettings
from strop.backends.gpu.families.matrix_space import matrix_space, rankings
from strop.backends.gpu.families.product import Product
from strop.backends.gpu.families.tile import Block, MatrixSchedule, Tiling
from strop.backends.gpu.render.source import KernelSource, Weights
from strop.ir.types import F16, F32, I32
from strop.kernel.fusion import Group
from strop.ops.contraction import Conv, MatMul

_WRITERS = {
    "registers": scalar_tile,
    "local": scalar_tile,
    "tensor": tensor_tile,
    "pipeline": tensor_tile,
    "warpgroup": warpgroup_tile,
}


class GpuMatrix(GpuFamily):
    name = "matrix"

    @classmethod
    def why_not(cls, group: Group, settings: GpuSettings) -> str | None:
        anchor = group.anchor
        if anchor is None or not isinstance(anchor.op, Conv | MatMul):
            return "it is no product"
        if isinstance(anchor.op, Conv) and anchor.op.groups > 1 and anchor.inputs[1].shape[3] == 1:
            return "each group has one input channel"
        return None if anchor.output.dtype in (F16, F32, I32) else f"it sums in {anchor.output.dtype}"

    @cached_property
    def product(self) -> Product:
        return Product(self.whole, self.storage, self.rounds(self.whole.anchor))

    def space(self) -> Space[MatrixSchedule]:
        ranked = self.identity.recall(
            self.settings.cache, self.circumstances, lambda: rankings(self.product, self.target)
        )
        return matrix_space(self.product, self.target, ranked)

    def pack(self, schedule: MatrixSchedule) -> Sequence[Weights]:
        if self.product.weights is None:
            return ()
        tiling = Tiling(self.product, schedule)
        return [Weights(tiling.packed_type, partial(_WRITERS[schedule.algorithm].pack, tiling))]

    def write(self, schedule: MatrixSchedule, packed: Sequence[Weights]) -> KernelSource:
        tiling = Tiling(self.product, schedule)
        block = Block(tiling, self.writer(tiling.threads, tiling.blocks), *packed)
        block.kernel.rough = self.product.halves and self.whole.output in self.storage.halves
        _WRITERS[schedule.algorithm].write(block)
        return block.kernel.source(schedule.algorithm)
