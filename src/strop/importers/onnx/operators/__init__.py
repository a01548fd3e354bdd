"""The lowerings of ONNX's operators, by family."""

from strop.importers.onnx.body import Lowering
from strop.importers.onnx.operators import (  # noqa: F401
    activations,
    attention,
    blocks,
    casts,
    control,
    convolution,
    detection,
    einsum,
    elementwise,
    embeddings,
    fused,
    indexing,
    loops,
    matrices,
    microsoft,
    microsoft_attention,
    normalization,
    pooling,
    quantization,
    random_numbers,
    recurrent,
    reductions,
    resize,
    rotary,
    sampling,
    scattering,
    selection,
    sequences,
    shapes,
    signal,
    sources,
)
from strop.importers.onnx.registry import LOWERINGS

UNOFFICIAL = {
    *("LayerNormalization", "SimplifiedLayerNormalization"),
    *("Affine", "ParametricSoftplus", "ScaledTanh", "ThresholdedRelu"),
}
"""ONNX Runtime runs these in the default domain, in opsets that do not have them."""


def find(operator: str) -> Lowering | None:
    return LOWERINGS.get(operator)
