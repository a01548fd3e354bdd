"""The kernel families. Listing one here enrols it in compilation, tuning and the conformance tests."""

from strop.backends.cpu.kernels.append import AppendFamily
from strop.backends.cpu.kernels.attention import AttentionFamily
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.block import BlockFamily
from strop.backends.cpu.kernels.conv import ConvFamily
from strop.backends.cpu.kernels.cumulative import CumulativeFamily
from strop.backends.cpu.kernels.detections import DetectionsFamily
from strop.backends.cpu.kernels.formula import FormulaFamily
from strop.backends.cpu.kernels.fourier import FourierFamily
from strop.backends.cpu.kernels.matmul import MatMulFamily
from strop.backends.cpu.kernels.packed import PackedFamily
from strop.backends.cpu.kernels.positions import PositionsFamily
from strop.backends.cpu.kernels.random_words import RandomWordsFamily
from strop.backends.cpu.kernels.roi_align import RoiAlignFamily
from strop.backends.cpu.kernels.row_chain import RowChainFamily
from strop.backends.cpu.kernels.rows import RowsFamily
from strop.backends.cpu.kernels.scatter import ScatterFamily
from strop.backends.cpu.kernels.suppression import BoxesByClassFamily, SoftSuppressionFamily
from strop.backends.cpu.kernels.top_k import TopKFamily

FAMILIES: tuple[type[CpuFamily], ...] = (
    BlockFamily,
    ConvFamily,
    MatMulFamily,
    AttentionFamily,
    RowsFamily,
    PackedFamily,
    DetectionsFamily,
    AppendFamily,
    CumulativeFamily,
    FourierFamily,
    PositionsFamily,
    RoiAlignFamily,
    ScatterFamily,
    BoxesByClassFamily,
    SoftSuppressionFamily,
    TopKFamily,
    RandomWordsFamily,
    RowChainFamily,
    FormulaFamily,
)
"""Each takes the groups that it can from those that the families before it left."""
