"""Convolutions, dense layers and matrix products, as tiled products. The tuner picks among four algorithms."""

from collections.abc import Sequence
from functools import cached_property

from strop.artifact.schedule import Space
from strop.backends.gpu.families import scalar_tile, tensor_tile
from strop.backends.gpu.families.family import Family
from strop.backends.gpu.families.matrix_space import matrix_space, rankings
from strop.backends.gpu.families.product import Product
from strop.backends.gpu.families.tile import TENSOR_ALGORITHMS, Block, MatrixSchedule, Tiling
from strop.backends.gpu.render.frame import Draft
from strop.ir.graph import Value
from strop.ir.types import F16, F32, I32
from strop.kernel.fusion import Group
from strop.ops.builder import constant
from strop.ops.contraction import Conv, MatMul


class Matrix(Family[MatrixSchedule]):
    name = "matrix"
    version = 1

    @staticmethod
    def declines(group: Group) -> str | None:
        anchor = group.anchor
        if anchor is None or not isinstance(anchor.op, Conv | MatMul):
            return "it is no product"
        if isinstance(anchor.op, Conv) and anchor.op.groups > 1 and anchor.inputs[1].shape[3] == 1:
            return "each group has one input channel"
        return None if anchor.output.dtype in (F16, F32, I32) else f"it sums in {anchor.output.dtype}"

    @cached_property
    def product(self) -> Product:
        return Product(self.group, self.storage, self.fp16)

    def space(self) -> Space[MatrixSchedule]:
        ranked = self.identity.recall(self.cache, self.circumstances, lambda: rankings(self.product, self.target))
        return matrix_space(self.product, self.target, ranked)

    def pack(self, schedule: MatrixSchedule) -> Sequence[Value]:
        if self.product.weights is None:
            return ()
        tile = tensor_tile if schedule.algorithm in TENSOR_ALGORITHMS else scalar_tile
        return [constant(tile.pack(Tiling(self.product, schedule)))]

    def emit(self, schedule: MatrixSchedule, packed: Sequence[Value]) -> Draft:
        block = Block(Tiling(self.product, schedule), self.target, self.storage, *packed)
        (tensor_tile if schedule.algorithm in TENSOR_ALGORITHMS else scalar_tile).emit(block)
        return block.kernel.draft(schedule.algorithm)
