"""The kernel families. Each takes what it can of what the earlier ones left; the last takes anything."""

from strop.backends.gpu.families.append import GpuAppend
from strop.backends.gpu.families.attention import GpuAttention
from strop.backends.gpu.families.chain import GpuChain
from strop.backends.gpu.families.depthwise import GpuDepthwise
from strop.backends.gpu.families.family import GpuFamily
from strop.backends.gpu.families.formula import GpuFormula
from strop.backends.gpu.families.matrix import GpuMatrix
from strop.backends.gpu.families.packed import GpuPacked
from strop.backends.gpu.families.parallel import GpuParallel
from strop.backends.gpu.families.patch import GpuPatch
from strop.backends.gpu.families.rows import GpuRows

FAMILIES: tuple[type[GpuFamily], ...] = (
    GpuAttention,
    GpuPacked,
    GpuPatch,
    GpuMatrix,
    GpuDepthwise,
    GpuRows,
    GpuChain,
    GpuAppend,
    GpuParallel,
    GpuFormula,
)
