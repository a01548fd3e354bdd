"""The lowerings of ONNX's operators, by family."""

from strop.importers.onnx.body import Lowering
from strop.importers.onnx.operators import (  # noqa: F401
    control,
    convolution,
    detection,
    einsum,
    elementwise,
    indexing,
    matrices,
    microsoft,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    scattering,
    selection,
    sequences,
    shapes,
    signal,
    sources,
)
from strop.importers.onnx.registry import LOWERINGS

UNOFFICIAL = {"LayerNormalization", "SimplifiedLayerNormalization"}
"""ONNX Runtime's tools write these in the default domain, in opsets that do not have them."""


def find(operator: str) -> Lowering | None:
    return LOWERINGS.get(operator)
