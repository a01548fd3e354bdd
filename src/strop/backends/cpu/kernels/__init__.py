"""The kernel families. Listing one here enrols it in compilation, tuning and the conformance tests."""

from strop.backends.cpu.kernels.append import AppendFamily
from strop.backends.cpu.kernels.attention import AttentionFamily
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.block import BlockFamily
from strop.backends.cpu.kernels.conv import ConvFamily
from strop.backends.cpu.kernels.detections import DetectionsFamily
from strop.backends.cpu.kernels.formula import FormulaFamily
from strop.backends.cpu.kernels.matmul import MatMulFamily
from strop.backends.cpu.kernels.packed import PackedFamily
from strop.backends.cpu.kernels.rows import RowsFamily

FAMILIES: tuple[type[CpuFamily], ...] = (
    BlockFamily,
    ConvFamily,
    MatMulFamily,
    AttentionFamily,
    RowsFamily,
    PackedFamily,
    DetectionsFamily,
    AppendFamily,
    FormulaFamily,
)
"""Each takes the groups that it can from those that the families before it left."""
